"""Google Cloud Storage."""

import contextlib
from collections.abc import Iterator
from typing import IO, Any

import requests
from google.api_core import exceptions
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError
from google.cloud import storage
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY

from evenshard.storage.base import Info
from evenshard.storage.buckets import (
    CONNECT_SECONDS,
    CONNECTIONS,
    READ_SECONDS,
    RETRY_SECONDS,
    failure,
    gcs_internals,
)

_PATIENCE = {"timeout": (CONNECT_SECONDS, READ_SECONDS), "retry": DEFAULT_RETRY.with_timeout(RETRY_SECONDS)}
_FAILURES = (
    exceptions.GoogleAPIError,
    GoogleAuthError,
    DataCorruption,
    InvalidResponse,
    requests.RequestException,
    ValueError,
)


class GcsBucket:
    def __init__(self, name: str) -> None:
        self._name = name
        self._remedy = "check the account behind the application default credentials"
        with self._asking(""):
            try:
                self._client = storage.Client(project=None)
            except DefaultCredentialsError:  # a public bucket needs none
                self._client = storage.Client.create_anonymous_client()
                self._remedy = "no credentials were found: run `gcloud auth application-default login`"
            self._bucket = self._client.bucket(name)
        gcs_internals.widen_pool(self._client, CONNECTIONS)

    def _url(self, key: str) -> str:
        return f"gs://{self._name}/{key}"

    @contextlib.contextmanager
    def _asking(self, key: str) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            reason = type(getattr(error, "cause", None) or error).__name__
            raise failure(self._url(key), getattr(error, "code", None), reason, self._remedy) from None

    def _info(self, blob: Any) -> Info:
        return Info(self._url(blob.name), blob.size or 0, blob.generation)

    def head(self, key: str) -> Info:
        with self._asking(key):
            blob = self._bucket.blob(key)
            blob.reload(**_PATIENCE)
        return self._info(blob)

    def list(self, prefix: str, deep: bool, page: int = 1000) -> Iterator[Info]:
        with self._asking(prefix):
            listing = self._bucket.list_blobs(
                prefix=prefix,
                delimiter=None if deep else "/",
                page_size=page,
                fields="items(name,size,generation),prefixes,nextPageToken",
                **_PATIENCE,
            )
            for found in listing.pages:
                yield from map(self._info, found)
                yield from (Info(self._url(folder[:-1]), 0, 0, True) for folder in found.prefixes)

    def get(self, key: str, offset: int = 0, size: int | None = None) -> tuple[bytes, int]:
        part = {} if size is None else {"start": offset, "end": offset + size - 1, "checksum": None}
        with self._asking(key), contextlib.suppress(exceptions.RequestRangeNotSatisfiable):
            # Raw: the bytes as stored and listed, also where the object is marked as gzipped.
            blob = self._bucket.blob(key)
            return blob.download_as_bytes(raw_download=True, **part, **_PATIENCE), blob.generation or 0
        return b"", 0

    def put(self, key: str, file: IO[bytes], size: int) -> None:
        with self._asking(key):
            self._bucket.blob(key, chunk_size=1 << 25).upload_from_file(file, size=size, **_PATIENCE)

    def copy(self, key: str, target_bucket: str, target_key: str) -> None:
        source, target = self._bucket.blob(key), self._client.bucket(target_bucket).blob(target_key)
        with self._asking(key):
            token = target.rewrite(source, **_PATIENCE)[0]
            while token:
                token = target.rewrite(source, token, **_PATIENCE)[0]

    def delete(self, key: str) -> None:
        with self._asking(key):
            self._bucket.delete_blob(key, **_PATIENCE)

    def peek(self, key: str) -> tuple[bytes, str]:
        with self._asking(key):
            blob = self._bucket.blob(key)
            return blob.download_as_bytes(**_PATIENCE), str(blob.generation)

    def swap(self, key: str, data: bytes, version: str | None) -> bool:
        with self._asking(key), contextlib.suppress(exceptions.PreconditionFailed):
            self._bucket.blob(key).upload_from_string(
                data, if_generation_match=int(version or 0), **_PATIENCE
            )
            return True
        return False

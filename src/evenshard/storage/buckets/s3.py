"""Amazon S3, and the servers that speak its protocol."""

import contextlib
import itertools
import os
import random
import time
import urllib.parse
from collections.abc import Iterator
from typing import IO, Any

import boto3
import botocore.session
from boto3.s3.transfer import TransferConfig
from botocore import exceptions
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config

from evenshard.common.hashing import digest
from evenshard.storage.base import Info
from evenshard.storage.buckets import (
    CONNECT_SECONDS,
    CONNECTIONS,
    READ_SECONDS,
    RETRY_SECONDS,
    failure,
    s3_internals,
)

_LONGEST_PAUSE = 5.0
_NO_ANSWER = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)
_PASSING_STATUS = (408, 429, 500, 502, 503, 504)
_PASSING_CODES = ("RequestTimeout", "SlowDown", "InternalError")
# One request for anything of a shard's size: an upload in parts leaves billed parts behind when killed.
_TRANSFER = TransferConfig(
    multipart_threshold=1 << 30,
    multipart_chunksize=1 << 26,
    use_threads=False,
    preferred_transfer_client="classic",
)
_BROKEN_BODY = (
    exceptions.IncompleteReadError,
    exceptions.ResponseStreamingError,
    exceptions.ReadTimeoutError,
)


class S3Bucket:
    def __init__(self, name: str) -> None:
        self._name = name
        self._remedy = "check the AWS_ variables or the profile in ~/.aws"
        with self._asking(""):
            core = botocore.session.get_session()
            s3_internals.parse_times_quickly(core)
            # Every other AWS tool reads AWS_REGION, and boto3 only AWS_DEFAULT_REGION.
            session = boto3.Session(botocore_session=core, region_name=os.environ.get("AWS_REGION") or None)
            config = Config(
                max_pool_connections=CONNECTIONS,
                connect_timeout=CONNECT_SECONDS,
                read_timeout=READ_SECONDS,
                retries={"mode": "standard", "total_max_attempts": 1},  # see _retry_after
            )
            self._credentials = session.get_credentials()
            if self._credentials is None:  # a public bucket needs none
                config = config.merge(Config(signature_version=botocore.UNSIGNED))
                self._remedy = "no credentials were found: set AWS_PROFILE or run `aws configure`"
            self._client = session.client("s3", config=config)
            self._client.meta.events.register("needs-retry.s3", _retry_after)
        self._send = s3_internals.sender(self._client)
        # For direct reads: the bucket's address and region, as the client's last sound read used them.
        self._route: tuple[str, str] | None = None
        self._client.meta.events.register("after-call.s3.GetObject", self._note_route)

    def _note_route(self, http_response: Any, context: dict[str, Any], **_: Any) -> None:
        key = urllib.parse.quote(context.get("input_params", {}).get("Key", ""))
        if http_response.status_code == 206 and key and http_response.url.endswith("/" + key):
            region = context.get("signing", {}).get("region") or self._client.meta.region_name
            self._route = http_response.url.removesuffix(key), region

    def _url(self, key: str) -> str:
        return f"s3://{self._name}/{key}"

    @contextlib.contextmanager
    def _asking(self, key: str) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            reason = error.response.get("Error", {}).get("Code", "")
            raise failure(self._url(key), _status(error), reason, self._remedy) from None
        except (exceptions.BotoCoreError, ValueError) as error:
            raise failure(self._url(key), None, type(error).__name__, self._remedy) from None

    def _info(self, key: str, size: int, etag: str) -> Info:
        return Info(self._url(key), size, _changed(etag))

    def head(self, key: str) -> Info:
        with self._asking(key):
            found = self._client.head_object(Bucket=self._name, Key=key)
        return self._info(key, found["ContentLength"], found.get("ETag", ""))

    def list(self, prefix: str, deep: bool, page: int = 1000) -> Iterator[Info]:
        pages = self._client.get_paginator("list_objects_v2").paginate(
            Bucket=self._name,
            Prefix=prefix,
            PaginationConfig={"PageSize": page},
            **({} if deep else {"Delimiter": "/"}),
        )
        with self._asking(prefix):
            for found in pages:
                for each in found.get("Contents", ()):
                    yield self._info(each["Key"], each["Size"], each.get("ETag", ""))
                for each in found.get("CommonPrefixes", ()):
                    yield Info(self._url(each["Prefix"][:-1]), 0, 0, True)

    def get(self, key: str, offset: int = 0, size: int | None = None) -> tuple[bytes, int]:
        part = {} if size is None else {"Range": f"bytes={offset}-{offset + size - 1}"}
        deadline = time.monotonic() + RETRY_SECONDS
        with self._asking(key):
            if part and (direct := self._get_directly(key, part)):
                return direct
            for attempt in itertools.count(1):
                try:
                    answer = self._client.get_object(Bucket=self._name, Key=key, **part)
                except exceptions.ClientError as error:
                    if _status(error) == 416:
                        break
                    raise
                try:
                    return answer["Body"].read(), _changed(answer.get("ETag"))
                except _BROKEN_BODY:  # the client's own retries end with the headers
                    if attempt > 1 and time.monotonic() > deadline:
                        raise
                    time.sleep(_pause(attempt))
        return b"", 0

    def _get_directly(self, key: str, headers: dict[str, str]) -> tuple[bytes, int] | None:
        """The client's signer and connections alone, at half the CPU. All that goes wrong is left to the client."""
        if not (route := self._route) or not (send := self._send):
            return None
        request = AWSRequest("GET", route[0] + urllib.parse.quote(key), headers)
        if self._credentials:
            S3SigV4Auth(self._credentials.get_frozen_credentials(), "s3", route[1]).add_auth(request)
        with contextlib.suppress(exceptions.BotoCoreError):
            answer = send(request.prepare())
            if answer.status_code == 206 and str(len(answer.content)) == answer.headers.get("Content-Length"):
                return answer.content, _changed(answer.headers.get("ETag"))
            if 300 <= answer.status_code < 404:  # a kind of signature, say, that only the client can make
                self._send = None
        return None

    def put(self, key: str, file: IO[bytes], size: int) -> None:
        with self._asking(key):
            self._client.upload_fileobj(file, self._name, key, Config=_TRANSFER)

    def copy(self, key: str, target_bucket: str, target_key: str) -> None:
        with self._asking(key):
            self._client.copy({"Bucket": self._name, "Key": key}, target_bucket, target_key, Config=_TRANSFER)

    def delete(self, key: str) -> None:
        with self._asking(key):
            self._client.delete_object(Bucket=self._name, Key=key)

    def peek(self, key: str) -> tuple[bytes, str]:
        with self._asking(key):
            found = self._client.get_object(Bucket=self._name, Key=key)
            return found["Body"].read(), found["ETag"]

    def swap(self, key: str, data: bytes, version: str | None) -> bool:
        condition = {"IfNoneMatch": "*"} if version is None else {"IfMatch": version}
        with self._asking(key):
            try:
                self._client.put_object(Bucket=self._name, Key=key, Body=data, **condition)
            except exceptions.ClientError as error:
                if _status(error) in (409, 412) or (_status(error) == 404 and version):
                    return False
                raise
        return True


def _status(error: exceptions.ClientError) -> int | None:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")


def _changed(etag: str | None) -> int:
    return int(digest(etag.strip('"').encode())[:15], 16) if etag else 0


def _pause(attempt: int) -> float:
    """Random, so that threads that were throttled together do not come back together."""
    return random.uniform(0.5, 1) * min(0.1 * 2 ** min(attempt, 10), _LONGEST_PAUSE)


def _retry_after(
    attempts: int, response: Any, caught_exception: Exception | None, request_dict: dict[str, Any], **_: Any
) -> float | None:
    """The seconds until a request's next try, or None for none.

    The client's own retries come out of one quota, which 64 threads spend in a second.
    """
    if caught_exception:
        passing = isinstance(caught_exception, _NO_ANSWER) and not isinstance(
            caught_exception, exceptions.SSLError
        )
    else:
        code = response[1].get("Error", {}).get("Code")
        passing = response[0].status_code in _PASSING_STATUS or code in _PASSING_CODES
    if not passing:
        return None
    deadline = request_dict["context"].setdefault("evenshard_deadline", time.monotonic() + RETRY_SECONDS)
    return _pause(attempts) if time.monotonic() < deadline else None

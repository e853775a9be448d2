"""Amazon S3, and the servers that speak its protocol."""

import contextlib
import datetime
import itertools
import urllib.parse
from collections.abc import Iterator
from typing import IO

import boto3
import botocore.session
import botocore.utils
from boto3.s3.transfer import TransferConfig
from botocore import exceptions
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config

from evenshard.common.hashing import digest
from evenshard.storage.base import Info
from evenshard.storage.buckets import CONNECT_SECONDS, CONNECTIONS, READ_SECONDS, failure

ATTEMPTS = 5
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
            core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_time)
            session = boto3.Session(botocore_session=core)
            config = Config(
                max_pool_connections=CONNECTIONS,
                connect_timeout=CONNECT_SECONDS,
                read_timeout=READ_SECONDS,
                retries={"mode": "standard", "total_max_attempts": ATTEMPTS},
            )
            self._credentials = session.get_credentials()
            if self._credentials is None:  # a public bucket needs none
                config = config.merge(Config(signature_version=botocore.UNSIGNED))
                self._remedy = "no credentials were found: set AWS_PROFILE or run `aws configure`"
            self._client = session.client("s3", config=config)
            link = self._client.generate_presigned_url("get_object", {"Bucket": name, "Key": "k"})
            self._address: str | None = link.partition("?")[0].removesuffix("k")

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
        return Info(self._url(key), size, int(digest(etag.strip('"').encode())[:15], 16))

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

    def get(self, key: str, offset: int = 0, size: int | None = None) -> bytes:
        part = {} if size is None else {"Range": f"bytes={offset}-{offset + size - 1}"}
        with self._asking(key):
            if part and (data := self._get_directly(key, part)) is not None:
                return data
            for attempt in itertools.count(1):
                try:
                    body = self._client.get_object(Bucket=self._name, Key=key, **part)["Body"]
                except exceptions.ClientError as error:
                    if _status(error) == 416:
                        break
                    raise
                try:
                    return body.read()
                except _BROKEN_BODY:  # the client's own retries end with the headers
                    if attempt == ATTEMPTS:
                        raise
        return b""

    def _get_directly(self, key: str, headers: dict[str, str]) -> bytes | None:
        """The client's signer and connections alone, at half the CPU. All that goes wrong is left to the client."""
        if (address := self._address) is None:
            return None
        request = AWSRequest("GET", address + urllib.parse.quote(key), headers)
        if self._credentials:
            keys = self._credentials.get_frozen_credentials()
            S3SigV4Auth(keys, "s3", self._client.meta.region_name).add_auth(request)
        with contextlib.suppress(exceptions.BotoCoreError):
            answer = self._client._endpoint.http_session.send(request.prepare())
            if answer.status_code == 206 and str(len(answer.content)) == answer.headers.get("Content-Length"):
                return answer.content
            if (
                300 <= answer.status_code < 404
            ):  # the bucket is in another region, say, which only the client can follow
                self._address = None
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


def _time(text: str) -> datetime.datetime:
    """The client's own parser takes most of the time of a listing."""
    try:
        return datetime.datetime.fromisoformat(text)
    except (TypeError, ValueError):
        return botocore.utils.parse_timestamp(text)

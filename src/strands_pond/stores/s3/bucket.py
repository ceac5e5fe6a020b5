"""The few S3 requests that the store makes, with their failures explained."""

import random
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError

from ...errors import InvalidInputError, NotFoundError, PondError, UnavailableError, UnsupportedError
from ...system.threads import PARALLEL_REQUESTS, in_parallel
from .. import Options

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_RACE_TRIES = 10
_DELETE_TRIES = 3
_DELETE_BATCH = 1000

# Making a client from a session is not safe across threads.
_client_lock = threading.Lock()


class Stored(NamedTuple):
    name: str
    size: int
    etag: str
    age: float
    """Seconds since it was written, by the store's own clock, which counts whole seconds."""


class Version(NamedTuple):
    name: str
    id: str | None
    size: int
    """0 for a delete marker."""
    is_current: bool


class Bucket:
    """A prefix in a bucket. Names are relative to it."""

    def __init__(self, url: str, options: Options) -> None:
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        if not self._bucket or "@" in self._bucket:
            raise InvalidInputError("An S3 URL is s3://bucket/prefix. Credentials go in the usual AWS settings.")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        self.url = f"s3://{self._bucket}/{self._prefix}".rstrip("/")
        config = Config(
            retries={"mode": "standard", "max_attempts": 5},
            max_pool_connections=4 * PARALLEL_REQUESTS,
            connect_timeout=min(options.timeout, 10),
            read_timeout=options.timeout,
        )
        with self._explained("connect"), _client_lock:
            self._client: S3Client = options.s3_client or (options.boto_session or boto3.Session()).client(
                "s3", config=config
            )
        self.endpoint = self._client.meta.endpoint_url

    def drop_connections(self) -> None:
        self._client.close()

    def create(self, name: str, body: bytes) -> bool:
        """Write an object unless it exists. False can also mean that this very write was retried after it landed."""
        with self._explained("PutObject"):
            for attempt in range(_RACE_TRIES):
                try:
                    self._client.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=body, IfNoneMatch="*")
                    return True
                except ClientError as error:
                    if _status(error) == 412:
                        return False
                    # A race that S3 could not decide, which botocore does not retry.
                    if _status(error) != 409 or attempt == _RACE_TRIES - 1:
                        raise
                    time.sleep(random.uniform(0, 0.01 * 2**attempt))
        raise AssertionError

    def put(self, name: str, body: bytes) -> str:
        """Write an object, and return its version."""
        with self._explained("PutObject"):
            return (
                self._client.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=body).get("VersionId")
                or "null"
            )

    def get(self, name: str) -> bytes | None:
        with self._explained("GetObject"):
            try:
                return self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)["Body"].read()
            except ClientError as error:
                # S3 says "denied" of a missing key, unless the caller may list the bucket.
                if _code(error) == "NoSuchKey" or (_code(error) == "AccessDenied" and not self.objects(name)):
                    return None
                raise

    def get_many(self, names: Sequence[str]) -> list[bytes | None]:
        return in_parallel(self.get, names)

    def objects(self, prefix: str, after: str = "", recursive: bool = True) -> list[Stored]:
        found = []
        for page in self._pages(prefix, after, recursive):
            now = _server_time(page)
            for item in page.get("Contents", ()):
                age = (now - item["LastModified"]).total_seconds() if now else 0.0
                found.append(Stored(item["Key"].removeprefix(self._prefix), item["Size"], item.get("ETag", ""), age))
        return found

    def folders(self, prefix: str) -> list[str]:
        pages = self._pages(prefix, "", recursive=False)
        return [item["Prefix"].removeprefix(self._prefix) for page in pages for item in page.get("CommonPrefixes", ())]

    def versions(self, prefix: str) -> list[Version]:
        """Every version and delete marker. In a bucket without versioning, that is every object."""
        with self._explained("ListBucketVersions"):
            try:
                pages = list(
                    self._client.get_paginator("list_object_versions").paginate(
                        Bucket=self._bucket, Prefix=self._prefix + prefix
                    )
                )
            except ClientError as error:
                if _status(error) != 501:
                    raise
                return [Version(item.name, None, item.size, True) for item in self.objects(prefix)]
        items: list[Any] = [
            item for page in pages for item in (*page.get("Versions", ()), *page.get("DeleteMarkers", ()))
        ]
        return [
            Version(
                i["Key"].removeprefix(self._prefix), i.get("VersionId"), i.get("Size", 0), i["IsLatest"] and "Size" in i
            )
            for i in items
        ]

    def delete(self, doomed: Sequence[Version]) -> None:
        for start in range(0, len(doomed), _DELETE_BATCH):
            batch: list[Any] = [
                {"Key": self._prefix + version.name, **({"VersionId": version.id} if version.id else {})}
                for version in doomed[start : start + _DELETE_BATCH]
            ]
            # A failure comes for each key, in a response that says 200.
            for _ in range(_DELETE_TRIES):
                with self._explained("DeleteObject and s3:DeleteObjectVersion"):
                    response = self._client.delete_objects(
                        Bucket=self._bucket, Delete={"Objects": batch, "Quiet": True}
                    )
                if not (
                    failures := [
                        f for f in response.get("Errors", ()) if f.get("Code") not in ("NoSuchKey", "NoSuchVersion")
                    ]
                ):
                    break
                batch = [item for item in batch if item["Key"] in {failure["Key"] for failure in failures}]
            else:
                first = failures[0]
                raise self._explain("DeleteObjectVersion", first.get("Code", ""), first.get("Message") or "")

    def _pages(self, prefix: str, after: str, recursive: bool) -> list[Any]:
        request: dict[str, Any] = {"Bucket": self._bucket, "Prefix": self._prefix + prefix}
        request.update({"StartAfter": self._prefix + after} if after else {})
        request.update({} if recursive else {"Delimiter": "/"})
        with self._explained("ListBucket"):
            return list(self._client.get_paginator("list_objects_v2").paginate(**request))

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            raise self._explain(action, _code(error), error.response.get("Error", {}).get("Message") or "") from error
        except NoCredentialsError as error:
            raise UnavailableError(
                f"No AWS credentials were found for {self.url}. Set them up, or pass a session."
            ) from error
        except ParamValidationError as error:
            raise InvalidInputError(f"{self.url} is not a valid place in S3: {error}") from error
        except BotoCoreError as error:
            raise UnavailableError(f"Cannot reach {self.url}: {error}. Check the endpoint, then try again.") from error

    def _explain(self, action: str, code: str, message: str) -> PondError:
        if code == "NoSuchBucket":
            return NotFoundError(f"The bucket {self._bucket!r} does not exist. Create it, or check the URL and region.")
        is_lock = any(word in message.lower() for word in ("object lock", "worm", "retention", "legal hold"))
        if is_lock or (code == "AccessDenied" and action.startswith("Delete") and self._has_object_lock()):
            return UnavailableError(
                f"Object lock keeps {self.url} from deleting ({message}). Run this again once the lock has expired."
            )
        if code in ("AccessDenied", "403", "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken"):
            return UnavailableError(f"Access denied on {self.url} ({code}). The credentials must allow s3:{action}.")
        if code == "NotImplemented" and action == "PutObject":
            return self.unsafe()
        return UnavailableError(f"{action} failed on {self.url}: {code} {message}. Try again.")

    def unsafe(self) -> UnsupportedError:
        return UnsupportedError(
            f"The store at {self.url} does not honour create-only writes (If-None-Match), so it could lose messages. "
            "Use one that does, such as Amazon S3 or a current MinIO."
        )

    def _has_object_lock(self) -> bool:
        try:
            lock = self._client.get_object_lock_configuration(Bucket=self._bucket)["ObjectLockConfiguration"]
        except (BotoCoreError, ClientError, KeyError):
            return False
        return lock.get("ObjectLockEnabled") == "Enabled"


def _code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def _status(error: ClientError) -> int | None:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")


def _server_time(response: Any) -> datetime | None:
    date = response.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("date")
    # Some test servers send the header twice, and the two are joined.
    return parsedate_to_datetime(date[:29]) if date else None

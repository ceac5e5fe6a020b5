"""The few S3 requests that the store makes, with their failures explained."""

import logging
import random
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError

from ...errors import InvalidInputError, NotFoundError, PondError, UnavailableError, UnsupportedError, worded
from ...system.threads import in_parallel
from .. import Options
from . import encryption
from .connection import Connection

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

logger = logging.getLogger(__name__)

LATEST_ARRIVAL = 900
"""S3 refuses a request that was signed more seconds ago than this, so nothing of a killed writer's comes later."""

_RACE_TRIES = 10
_DELETE_TRIES = 3
_DELETE_BATCH = 1000
_LARGE_BODY = 64 * 1024
_MANY_KEYS = 100


class Stored(NamedTuple):
    name: str
    size: int
    etag: str
    age: float
    """Seconds since it was written, by the store's own clock, which counts whole seconds."""


class Version(NamedTuple):
    name: str
    id: str | None = None
    size: int = 0
    """0 for a delete marker."""
    is_current: bool = True
    age: float = 0


class Bucket:
    """A prefix in a bucket. Names are relative to it."""

    def __init__(self, url: str, options: Options) -> None:
        url, self._encryption = encryption.split_url(url)
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        if not self._bucket or "@" in self._bucket:
            raise InvalidInputError("An S3 URL is s3://bucket/prefix. Credentials go in the usual AWS settings.")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        self.url = f"s3://{self._bucket}/{self._prefix}".rstrip("/")
        with self._explained("connect"):
            self._connection = Connection(options)
            self._client: S3Client = self._connection.client
        self.endpoint = self._client.meta.endpoint_url

    def require_general_purpose(self) -> None:
        if self._bucket.endswith(("--x-s3", "--xa-s3")):
            raise UnsupportedError(
                f"{self._bucket} is a directory bucket (S3 Express), which does not list its keys in order, so it "
                "could lose messages. Use a general purpose bucket."
            )

    def drop_connections(self) -> None:
        self._connection.drop()

    def create(self, name: str, body: bytes) -> bool:
        """Write an object unless it exists. False can also mean that this very write was retried after it landed."""
        with self._explained("PutObject"):
            for attempt in range(_RACE_TRIES):
                try:
                    self._put(name, body, IfNoneMatch="*")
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
            return self._put(name, body).get("VersionId") or "null"

    def get(self, name: str, part: range | None = None) -> bytes | None:
        """None if there is no such object, or it ends before the part."""
        request: dict[str, Any] = {"Range": f"bytes={part.start}-{part.stop - 1}"} if part else {}
        with self._explained("GetObject"):
            try:
                return self._client.get_object(Bucket=self._bucket, Key=self._prefix + name, **request)["Body"].read()
            except ClientError as error:
                # S3 says "denied" of a missing key, unless the caller may list the bucket.
                is_hidden = _code(error) == "AccessDenied" and not self.objects(name)
                if is_hidden or _code(error) == "NoSuchKey" or _status(error) == 416:
                    return None
                raise

    def get_many(self, names: Sequence[str]) -> list[bytes | None]:
        return in_parallel(self.get, names)

    def objects(self, prefix: str, after: str = "", recursive: bool = True) -> list[Stored]:
        return [stored for page in self._pages(prefix, after, recursive) for stored in self._stored_in(page)]

    def first_objects(self, prefix: str) -> tuple[list[Stored], bool]:
        """What one request lists, and whether that is all."""
        page = next(self._pages(prefix, "", recursive=True))
        return self._stored_in(page), not page.get("IsTruncated")

    def folders(self, prefix: str) -> list[str]:
        pages = self._pages(prefix, "", recursive=False)
        return [item["Prefix"].removeprefix(self._prefix) for page in pages for item in page.get("CommonPrefixes", ())]

    def versions(self, prefix: str, after: str = "") -> list[Version]:
        """Every version and delete marker. In a bucket without versioning, that is every object."""
        request: dict[str, Any] = {"KeyMarker": self._prefix + after} if after else {}
        with self._explained("ListBucketVersions"):
            try:
                pages = list(
                    self._client.get_paginator("list_object_versions").paginate(
                        Bucket=self._bucket, Prefix=self._prefix + prefix, **request
                    )
                )
            except ClientError as error:
                if _status(error) != 501:
                    raise
                return [Version(item.name, None, item.size, True, item.age) for item in self.objects(prefix, after)]
        return [version for page in pages for version in self._versions_in(page)]

    def tidy(self, work: Callable[[], None]) -> None:
        """Delete what a write can leave for later. After a stall this is not tried, or every write would wait too."""
        if self._connection.has_stalled:
            return
        try:
            work()
        except PondError as error:
            logger.warning("The write goes on, but what it replaces was not deleted: %s", error)

    def delete(self, doomed: Sequence[Version]) -> None:
        for start in range(0, len(doomed), _DELETE_BATCH):
            batch: list[Any] = [
                {"Key": self._prefix + version.name, **({"VersionId": version.id} if version.id else {})}
                for version in doomed[start : start + _DELETE_BATCH]
            ]
            # A failure comes for each key, in a response that says 200.
            for _ in range(_DELETE_TRIES):
                with self._explained("DeleteObject and s3:DeleteObjectVersion"):
                    response = self._client_for(is_large=len(batch) > _MANY_KEYS).delete_objects(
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

    def _client_for(self, is_large: bool) -> "S3Client":
        return self._connection.patient_client if is_large else self._client

    def _put(self, name: str, body: bytes, **conditions: str) -> Any:
        def put(headers: encryption.Headers) -> Any:
            request: dict[str, Any] = {"Bucket": self._bucket, "Key": self._prefix + name, **conditions, **headers}
            return self._client_for(is_large=len(body) > _LARGE_BODY).put_object(Body=body, **request)

        headers = self._encryption
        try:
            return put(headers)
        except ClientError as error:
            # Where the key is what is denied, other headers would only get round that.
            if headers or _code(error) != "AccessDenied" or _is_about_kms(_message(error)):
                raise
            denial = error
        for headers in encryption.candidates(self._client, self._bucket):
            try:
                response = put(headers)
            except ClientError as error:
                if _status(error) in (409, 412):
                    self._encryption = headers
                    raise
                denial = error if _is_about_kms(_message(error)) and _status(error) == 403 else denial
            else:
                self._encryption = headers
                return response
        raise denial

    def _pages(self, prefix: str, after: str, recursive: bool) -> Iterator[Any]:
        request: dict[str, Any] = {"Bucket": self._bucket, "Prefix": self._prefix + prefix}
        request.update({"StartAfter": self._prefix + after} if after else {})
        request.update({} if recursive else {"Delimiter": "/"})
        with self._explained("ListBucket"):
            yield from self._client.get_paginator("list_objects_v2").paginate(**request)

    def _stored_in(self, page: Any) -> list[Stored]:
        now = _server_time(page)
        return [
            Stored(item["Key"].removeprefix(self._prefix), item["Size"], item.get("ETag", ""), _age(item, now))
            for item in page.get("Contents", ())
        ]

    def _versions_in(self, page: Any) -> Iterator[Version]:
        now = _server_time(page)
        for item in (*page.get("Versions", ()), *page.get("DeleteMarkers", ())):
            name, is_current = item["Key"].removeprefix(self._prefix), item["IsLatest"] and "Size" in item
            yield Version(name, item.get("VersionId"), item.get("Size", 0), is_current, _age(item, now))

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            raise self._explain(action, _code(error), _message(error)) from error
        except NoCredentialsError as error:
            remedy = worded("Set them up, or pass a session", "Set them up, or name a profile in AWS_PROFILE")
            raise UnavailableError(f"No AWS credentials were found for {self.url}. {remedy}.") from error
        except ParamValidationError as error:
            raise InvalidInputError(f"{self.url} is not a valid place in S3: {error}") from error
        except BotoCoreError as error:
            raise UnavailableError(f"Cannot reach {self.url}: {error}. Check the endpoint, then try again.") from error

    def _explain(self, action: str, code: str, message: str) -> PondError:
        said = f"{code}: {message}" if message else code
        if code == "NoSuchBucket":
            return NotFoundError(
                f"The bucket {self._bucket!r} does not exist ({said}). Create it, or check the URL and region."
            )
        is_lock = any(word in message.lower() for word in ("object lock", "worm protected", "legal hold"))
        if is_lock or (code == "AccessDenied" and action.startswith("Delete") and self._has_object_lock()):
            return UnavailableError(
                f"Object lock keeps {self.url} from deleting ({said}). Run this again once the lock has expired."
            )
        if code in ("AccessDenied", "403", "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken"):
            return UnavailableError(f"Access denied on {self.url} ({said}). {self._remedy(action, code, message)}")
        if code == "NotImplemented" and action == "PutObject" and not self._encryption:
            return self.unsafe(f" ({said})")
        return UnavailableError(f"{action} failed on {self.url} ({said}). Try again.")

    def _remedy(self, action: str, code: str, message: str) -> str:
        if _is_about_kms(message):
            return "The credentials must allow kms:GenerateDataKey and kms:Decrypt on the bucket's key."
        if code not in ("AccessDenied", "403"):
            return f"Check the credentials, which s3:{action} was refused with."
        if action == "PutObject" and not self._encryption:
            return (
                "The credentials must allow s3:PutObject. If the bucket demands encryption headers, end the URL with "
                "?sse=AES256 or ?sse=aws:kms&sse_kms_key_id=KEY."
            )
        return f"The credentials must allow s3:{action}."

    def unsafe(self, said: str = "") -> UnsupportedError:
        return UnsupportedError(
            f"The store at {self.url} does not honour create-only writes (If-None-Match), so it could lose messages"
            f"{said}. Use one that does, such as Amazon S3 or a current MinIO."
        )

    def _has_object_lock(self) -> bool:
        try:
            lock = self._client.get_object_lock_configuration(Bucket=self._bucket)["ObjectLockConfiguration"]
        except (BotoCoreError, ClientError, KeyError):
            return False
        return lock.get("ObjectLockEnabled") == "Enabled"


def _code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def _message(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Message") or ""


def _is_about_kms(message: str) -> bool:
    return re.search(r"\bkms:[A-Z]|\bKMS\b", message) is not None


def _status(error: ClientError) -> int | None:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")


def _age(item: Any, now: datetime | None) -> float:
    return (now - item["LastModified"]).total_seconds() if now else 0.0


def _server_time(response: Any) -> datetime | None:
    date = response.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("date")
    # Some test servers send the header twice, and the two are joined.
    return parsedate_to_datetime(date[:29]) if date else None

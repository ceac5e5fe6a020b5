"""The boto3 clients that a bucket is reached through, and how long they wait."""

import math
import time
from typing import TYPE_CHECKING, Any

import boto3
from botocore.config import Config
from botocore.exceptions import ConnectionClosedError, ConnectTimeoutError, ReadTimeoutError

from ...system import forks
from ...system.threads import PARALLEL_REQUESTS
from .. import Options

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_WAIT_SECONDS = 6.0
"""A call waits at most four times: twice for a delete that it can do without, then for a commit and its check."""
_PATIENT_SECONDS = 60.0
_OUTAGE_SECONDS = 30.0

# Making a client from a session is not safe across threads.
_client_lock = forks.new_lock()


class Connection:
    def __init__(self, options: Options) -> None:
        self._gave_up_at = -math.inf
        self.client: S3Client = options.s3_client
        self.patient_client: S3Client = options.s3_client
        """For a large request, which may still be in the network's buffers long after it was sent."""
        if options.s3_client is None:
            session, seconds = options.boto_session or boto3.Session(), options.timeout or _WAIT_SECONDS
            self.client = self._new_client(session, seconds)
            self.patient_client = self._new_client(session, max(seconds, _PATIENT_SECONDS))

    @property
    def has_stalled(self) -> bool:
        """Whether a request has lately been given up for want of an answer."""
        return time.monotonic() < self._gave_up_at + _OUTAGE_SECONDS

    def drop(self) -> None:
        self.client.close()
        self.patient_client.close()

    def _new_client(self, session: boto3.Session, seconds: float) -> "S3Client":
        config = Config(
            retries={"mode": "standard", "max_attempts": 5},
            max_pool_connections=4 * PARALLEL_REQUESTS,
            connect_timeout=seconds,
            read_timeout=seconds,
        )
        with _client_lock:
            client = session.client("s3", config=config)
        client.meta.events.register_first("needs-retry.s3", self._limit_stalls)  # type: ignore[arg-type]
        return client

    def _limit_stalls(self, caught_exception: Exception | None, request_dict: Any, **_: Any) -> bool | None:
        """A request that timed out is sent once more, and not even that just after another has failed so.

        None leaves the decision to botocore, which goes on trying where an answer is quick, as throttling is.
        """
        if not _is_stall(caught_exception):
            return None
        context = request_dict["context"]
        if context.get("has_stalled") or self.has_stalled:
            self._gave_up_at = time.monotonic()
            return False
        context["has_stalled"] = True
        return None


def _is_stall(error: Exception | None) -> bool:
    if isinstance(error, ConnectionClosedError):
        # This is how a time-out while sending is reported.
        return any(isinstance(cause, TimeoutError) for cause in getattr(error.kwargs.get("error"), "args", ()))
    return isinstance(error, ConnectTimeoutError | ReadTimeoutError)

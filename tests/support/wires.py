"""Watching and breaking the requests that a backend makes."""

import io

import boto3
import httpx
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.httpsession import URLLib3Session


class _Body(io.BytesIO):
    def stream(self):
        yield self.read()


def s3_response(request, status, body):
    return AWSResponse(request.url, status, {}, _Body(body.encode()))


def s3_error(request, status, code, message=""):
    return s3_response(request, status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>")


class S3Wire:
    """A boto3 client whose requests are recorded, and first offered to `fault`, which may answer or raise."""

    def __init__(self, attempts=3):
        self.client = boto3.client("s3", config=Config(retries={"mode": "standard", "total_max_attempts": attempts}))
        self.requests = []
        self.fault = None
        self._sizes = []
        self.client.meta.events.register("before-send.s3", self._intercept)
        self.client.meta.events.register("after-call.s3", self._weigh)

    @property
    def downloaded(self):
        return sum(self._sizes)

    def send(self, request):
        return URLLib3Session().send(request)

    def _intercept(self, request, event_name, **_):
        operation = event_name.rpartition(".")[2]
        self.requests.append((operation, request.url))
        return self.fault(operation, request) if self.fault else None

    def _weigh(self, http_response, parsed, **_):
        self._sizes.append(parsed["ContentLength"] if "Body" in parsed else len(http_response.content))


class HttpWire(httpx.MockTransport):
    """The same for httpx."""

    def __init__(self, fault=None):
        super().__init__(self._intercept)
        self.requests = []
        self.fault = fault
        self.send = httpx.HTTPTransport().handle_request

    def paths(self):
        return [request.url.path.removeprefix("/v1/") for request in self.requests]

    def _intercept(self, request):
        self.requests.append(request)
        return (self.fault and self.fault(request)) or self.send(request)

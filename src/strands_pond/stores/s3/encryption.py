"""The encryption headers of a PUT, for a bucket whose policy refuses one without them."""

from typing import TYPE_CHECKING
from urllib.parse import parse_qsl

from botocore.exceptions import ClientError

from ...errors import InvalidInputError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

Headers = dict[str, str]

_ALGORITHM, _KEY = "ServerSideEncryption", "SSEKMSKeyId"
_URL_PARAMETERS = {"sse": _ALGORITHM, "sse_kms_key_id": _KEY}
_ALGORITHMS = ("AES256", "aws:kms", "aws:kms:dsse")


def split_url(url: str) -> tuple[str, Headers]:
    """The URL without its parameters, and the headers that they ask for. Any other `?` is part of the prefix."""
    place, _, query = url.rpartition("?")
    if not (place and query.startswith("sse")):
        return url, {}
    given = dict(parse_qsl(query, keep_blank_values=True))
    algorithm = given.setdefault("sse", "aws:kms")
    has_stray_key = algorithm == "AES256" and len(given) > 1
    if given.keys() - _URL_PARAMETERS.keys() or algorithm not in _ALGORITHMS or has_stray_key or "" in given.values():
        raise InvalidInputError("An S3 URL may end with ?sse=AES256, ?sse=aws:kms, or ?sse=aws:kms&sse_kms_key_id=KEY.")
    return place, {_URL_PARAMETERS[name]: value for name, value in given.items()}


def candidates(client: "S3Client", bucket: str) -> list[Headers]:
    """What to try once a plain PUT has been denied. None is weaker than the bucket's default, so that must be known."""
    try:
        rules = (
            client.get_bucket_encryption(Bucket=bucket).get("ServerSideEncryptionConfiguration", {}).get("Rules", [])
        )
    except ClientError as error:
        if error.response.get("ResponseMetadata", {}).get("HTTPStatusCode") not in (404, 501):
            return []
        rules = []
    for default in filter(None, (rule.get("ApplyServerSideEncryptionByDefault") for rule in rules)):
        if (algorithm := default["SSEAlgorithm"]) != "AES256":
            key = default.get("KMSMasterKeyID")
            return [{_ALGORITHM: algorithm, **({_KEY: key} if key else {})}]
    return [{_ALGORITHM: "AES256"}, {_ALGORITHM: "aws:kms"}]

"""Reading fields from JSON of any shape. A field that is missing, or of another type, reads as empty."""

import base64
import binascii
from typing import Any

from ...log import Record, codec
from ...model import Part

Json = dict[str, Any]

IMAGE_TYPES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def object_in(record: Record) -> Json:
    return as_object(codec.decode(record.body))


def obj(holder: Json, name: str) -> Json:
    value = holder.get(name)
    return value if isinstance(value, dict) else {}


def objects(holder: Json, name: str) -> list[Json]:
    value = holder.get(name)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def items(holder: Json, name: str) -> list[Any]:
    """All of a list, so that an item of an odd shape is reported rather than passed over."""
    value = holder.get(name)
    return value if isinstance(value, list) else [value] if value else []


def text(holder: Json, name: str) -> str:
    value = holder.get(name)
    return value if isinstance(value, str) else ""


def texts(holder: Json, name: str) -> list[str]:
    value = holder.get(name)
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def kind_of(holder: Json, field: str = "type") -> str:
    """What to report it as, if it is not understood."""
    return text(holder, field) or f"no {field}"


def count(holder: Json, name: str) -> int:
    value = holder.get(name)
    return int(value) if value and isinstance(value, (int, float)) and 0 <= value < 2**53 else 0


def base64_file(media_type: str, encoded: str, name: str = "") -> Part:
    try:
        data = base64.b64decode(encoded) or None
    except (binascii.Error, ValueError):
        data = None
    return Part("file", media_type=media_type, data=data, name=name)


def url_file(url: str, name: str = "", media_type: str = "") -> Part:
    """A file part from a `data:` URL. Any other URL gives one with no data."""
    header, _, encoded = url.partition(";base64,")
    if encoded and header.startswith("data:"):
        return base64_file(header.removeprefix("data:"), encoded, name)
    return Part("file", media_type=media_type, name=name or url)


def to_base64(file: Part) -> str:
    return base64.b64encode(file.data or b"").decode()


def to_url(file: Part) -> str:
    return f"data:{file.media_type};base64,{to_base64(file)}"


def tool_result(call_id: str, content: list[Part], is_failure: bool) -> Part:
    said = "\n".join(part.text for part in content if part.type == "text")
    files = [part for part in content if part.type == "file"]
    return Part("tool_result", said, call_id=call_id, is_failure=is_failure, files=files)

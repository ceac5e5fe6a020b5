"""Attachments. Only plain images are shown, since any other type, SVG too, could be a page with a script in it."""

from ..clients.shared.fields import IMAGE_TYPES, to_base64
from ..model import Part


def is_image(file: Part) -> bool:
    return file.data is not None and file.media_type in IMAGE_TYPES


def safe_type(file: Part) -> str:
    return file.media_type if is_image(file) else "application/octet-stream"


def data_url(file: Part) -> str:
    return f"data:{safe_type(file)};base64,{to_base64(file)}"

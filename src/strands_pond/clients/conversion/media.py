"""Images and documents as model APIs take them. One that an API refuses would fail every later request too.

The limits are Bedrock's, which are the tightest, since any client may be pointed at it.
"""

import logging
import warnings
from io import BytesIO

from msgspec.structs import replace

from ...log import codec
from ...model import Part

PDF = "application/pdf"
MAX_IMAGES, MAX_DOCUMENTS = 20, 5
"""In one message."""

_MAX_IMAGE_BYTES, _MAX_DOCUMENT_BYTES = 3_750_000, 4_500_000
_MAX_PIXELS_A_SIDE = 8000
_IMAGE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")


def acceptable(file: Part, file_types: frozenset[str]) -> Part | None:
    """The file, labelled as what its bytes are. None if it is none of those types, or is too large."""
    data = file.data or b""
    if data.startswith(b"%PDF"):
        media_type = PDF if len(data) <= _MAX_DOCUMENT_BYTES else None
    else:
        media_type = _image_type(data) if 0 < len(data) <= _MAX_IMAGE_BYTES else None
    if media_type is None or media_type not in file_types:
        return None
    return replace(file, media_type=media_type, name=codec.well_formed(file.name))


def pages_in(file: Part) -> int:
    """An image is one page, and so is a document whose pages cannot be counted."""
    if file.media_type != PDF:
        return 1
    from pypdf import PdfReader

    # With no handler, its remarks on a flawed file would go to stderr.
    if not (logger := logging.getLogger("pypdf")).handlers:
        logger.addHandler(logging.NullHandler())
    try:
        return len(PdfReader(BytesIO(file.data or b"")).pages) or 1
    except Exception:  # A flawed file raises errors of many kinds.
        return 1


def _image_type(data: bytes) -> str | None:
    from PIL import Image

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(BytesIO(data), formats=_IMAGE_FORMATS)
        if max(image.size) > _MAX_PIXELS_A_SIDE:
            return None
        image.load()
    except Exception:  # A flawed file raises errors of many kinds.
        return None
    # A camera's JPEG with a second picture inside is still a JPEG.
    return "image/jpeg" if image.format == "MPO" else image.get_format_mimetype()

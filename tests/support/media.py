"""Real files, as small as can be."""

from io import BytesIO

from PIL import Image


def picture(kind="PNG", width=1):
    Image.new("RGB", (width, 1)).save(buffer := BytesIO(), kind)
    return buffer.getvalue()


def pdf(pages=1):
    first, *rest = [Image.new("1", (1, 1))] * pages
    first.save(buffer := BytesIO(), "PDF", save_all=True, append_images=rest)
    return buffer.getvalue()

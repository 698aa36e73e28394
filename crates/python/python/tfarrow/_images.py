"""PIL's images as files. Nothing here imports PIL."""

import io
import sys
from typing import Any

_PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


def is_image(value: object) -> bool:
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def image_file(image: Any) -> bytes:
    """The JPEG or PNG file that `image` was opened from, if it cannot have changed. Otherwise a lossless one."""
    # PIL empties `tile` when it decodes the pixels, which any change needs but `draft`, which sets `decoderconfig`.
    is_untouched = getattr(image, "tile", None) and not image.decoderconfig and image.tell() == 0
    if is_untouched and image.format in ("JPEG", "PNG"):
        if image.fp is not None and not image.fp.closed:
            image.fp.seek(0)
            return bytes(image.fp.read())
        if image.filename:
            with open(image.filename, "rb") as file:
                return file.read()
    buffer = io.BytesIO()
    image.save(buffer, "PNG" if image.mode in _PNG_MODES else "TIFF")
    return buffer.getvalue()

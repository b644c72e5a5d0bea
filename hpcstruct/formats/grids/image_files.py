"""Single images and masks, through Pillow.

A mask's label is what a pixel looks like, however the file stores it: its grey level, or
COLOURED + 0xRRGGBB.
"""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.arrays import finite_reals

SUFFIXES = frozenset(
    {".bmp", ".gif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
COLOURED = 1 << 24
MAX_PIXELS = 1 << 24


def read_image(path: Path) -> Array:
    """Red, green and blue from 0 to 255, [height, width, 3]. A grey level is repeated."""
    image = _load(path)
    if image.mode[0] in "IF":
        grey = finite_reals(str(path), "the pixel at ", np.asarray(image))
        return np.repeat(grey[..., None] / (257 if image.mode[0] == "I" else 1), 3, axis=2)
    return _on_black(image)


def read_mask(path: Path) -> Array:
    """A mask's labels, as int64 [rows, columns]."""
    image = _load(path)
    if image.format in ("JPEG", "MPO") or image.mode == "F":
        raise bad_file(path, "a mask needs exact whole values", "Export it again as PNG")
    if image.mode[0] == "I":
        return np.asarray(image).astype(np.int64)
    red, green, blue = _on_black(image).astype(np.int64).transpose(2, 0, 1)
    return np.where((red == green) & (red == blue), red, COLOURED | red << 16 | green << 8 | blue)


def mask_as_png(labels: Array) -> bytes:
    labels = labels.astype(np.int64)
    is_grey, is_coloured = labels >> 8 == 0, labels >> 24 == 1
    if is_grey.all():
        pixels = labels.astype(np.uint8)
    elif (labels >> 16 == 0).all():
        pixels = labels.astype(np.uint16)
    elif (is_grey | is_coloured).all():
        colours = np.where(is_grey, labels * 0x010101, labels)
        pixels = np.stack([colours >> 16, colours >> 8, colours], axis=2).astype(np.uint8)
    else:
        raise InputError(
            f"Labels from {labels.min()} to {labels.max()} do not fit a mask. "
            "Give the input as arrays, or train with labels from 0 to 65,535."
        )
    file = io.BytesIO()
    _pillow().Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def _on_black(image: Any) -> Array:
    if not image.has_transparency_data:
        return np.asarray(image.convert("RGB"))
    pixels = np.asarray(image.convert("RGBA"))
    return np.where(pixels[..., 3:] == 0, np.uint8(0), pixels[..., :3])


def _load(path: Path) -> Any:
    """Load an image and apply its EXIF rotation, as a viewer does."""
    pillow = _pillow()
    too_large = bad_file(path, f"the image has over {MAX_PIXELS:,} pixels", "Scale it down")
    try:
        with warnings.catch_warnings(), pillow.Image.open(path, formats=_FORMATS) as image:
            warnings.simplefilter("ignore")
            if image.width * image.height > MAX_PIXELS:
                raise pillow.Image.DecompressionBombError
            if image.format != "MPO" and getattr(image, "is_animated", False):
                raise bad_file(path, "the file holds several images", "Save each on its own")
            image.load()
            pillow.ImageOps.exif_transpose(image, in_place=True)
            return image
    except InputError:
        raise
    except pillow.Image.DecompressionBombError:
        raise too_large from None
    except Exception as error:  # Decoders raise many types of exception for damage.
        cause = f"the image cannot be read ({getattr(error, 'strerror', None) or error})"
        raise bad_file(path, cause, "Copy or export it again") from None


def _pillow() -> Any:
    try:
        import PIL.Image
        import PIL.ImageOps
    except ImportError:
        raise InputError("Images need Pillow. Run `python -m pip install pillow`.") from None
    return PIL

"""The one path from a file to pixels, shared by training and prediction."""

import hashlib
import io
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from cropfed.common.arrays import Array
from cropfed.common.errors import CropfedError
from cropfed.common.limits import MAX_PHOTO_BYTES, MAX_PIXELS
from cropfed.common.recipe import Preparation
from cropfed.photos.prepare import prepare

pillow_heif.register_heif_opener()
# Pillow's own limit would turn away 200-megapixel phones. `_decode` holds every photo to MAX_PIXELS.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", module=r"PIL\.")

_FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "TIFF", "BMP", "GIF", "AVIF")
_SMALLEST_DECODE = 128


class BadPhotoError(CropfedError):
    """The file cannot be used. The message is the reason alone, without the file's name."""


class PhotoFile:
    """One file's bytes, decoded no more often and no larger than the sizes asked for need."""

    def __init__(self, path: Path) -> None:
        try:
            if path.stat().st_size > MAX_PHOTO_BYTES:
                raise BadPhotoError(f"larger than the limit of {MAX_PHOTO_BYTES // 2**20} MiB")
            self._content = path.read_bytes()
        except OSError as error:
            raise BadPhotoError(f"cannot be read: {error.strerror}") from error
        self.digest = hashlib.sha256(self._content).hexdigest()

    def pixels(self, preparation: Preparation) -> Array:
        """Upright uint8 RGB, squeezed to a square. Grey is repeated over the three channels."""
        size = preparation.size
        needed = 2 * size if preparation.auto_crop else size
        image, reduced = self._small
        if reduced and min(image.size) < needed:
            image, _ = self._decode(needed)
        return prepare(image, preparation)

    def upright(self, longest: int | None = None) -> Image.Image:
        """The whole picture, at its own size or no longer than `longest`."""
        image, _ = self._decode(longest or MAX_PIXELS)
        image.thumbnail((longest, longest) if longest else image.size)
        return image

    @cached_property
    def _small(self) -> tuple[Image.Image, bool]:
        return self._decode(_SMALLEST_DECODE)

    def _decode(self, at_least: int) -> tuple[Image.Image, bool]:
        """The upright image, and whether it was decoded at a fraction of its size."""
        if not self._content:
            raise BadPhotoError("the file is empty")
        try:
            image = Image.open(io.BytesIO(self._content), formats=_FORMATS)
            whole = image.size
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            # HEIF's draft would swap in the embedded preview, which is another picture's worth of loss.
            if image.format in ("JPEG", "MPO"):
                image.draft(None, (min(at_least, image.width), min(at_least, image.height)))
            reduced = image.size != whole
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _as_rgb(image), reduced
        except UnidentifiedImageError as error:
            raise BadPhotoError("not a photo in a known format") from error
        except Image.DecompressionBombError as error:
            raise BadPhotoError(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels") from error
        except MemoryError:
            raise
        except Exception as error:  # Decoders raise a dozen unrelated types on damaged input.
            raise BadPhotoError(f"damaged: {str(error).strip()}") from error


def starts_like_a_photo(path: Path) -> bool:
    """For files whose name does not say so."""
    try:
        with Image.open(path, formats=_FORMATS):
            return True
    except Exception:  # As above.
        return False


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips deep grey at 255, which would turn the photo white.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        white = 65535 if image.mode.startswith("I;16") or values.max() > 255 else 255
        if image.mode == "F" and values.max() <= 1:
            white = 1
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        # What lies under transparent pixels is arbitrary, so show what a viewer would.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")

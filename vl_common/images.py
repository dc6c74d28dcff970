"""The one image loader, which makes any common file upright 8-bit RGB, and the one way to store a user's image."""

from __future__ import annotations

import io
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from vl_common.errors import UserError

ImageSource = str | Path | bytes | Image.Image

MAX_PIXELS = 64_000_000
"""Larger images are refused from their header, before any pixel is decoded."""
JPEG_QUALITY = 95

# Raster formats only: Pillow hands some others, such as EPS, to an outside program.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF")
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp"}
    | {".tif", ".tiff", ".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".avif"}
)

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PNG_START, _PNG_PIXELS = b"\x89PNG\r\n\x1a\n", (b"IHDR", b"IDAT", b"IEND")
_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
# JFIF's and Adobe's segments say how colours are coded. At these lengths they hold nothing else.
_JPEG_COLOR_SPACES = (b"\xff\xe0\x00\x10JFIF\x00", b"\xff\xee\x00\x0eAdobe")
_DECODER_ERRORS = (OSError, SyntaxError, ValueError, EOFError, IndexError, struct.error)


def load_image(source: ImageSource, *, name: str | None = None) -> Image.Image:
    """Return a path, encoded bytes or a Pillow image as a new, upright, 8-bit RGB image.

    Transparency is laid on white and an animation gives its first frame. Deep grayscale is
    scaled, not clipped; 16-bit files whose values fit in 10 or 12 bits, as sensors write them,
    are scaled from that depth. The result carries no metadata, so loading it again changes nothing.

    Raises:
        UserError: the image is missing, damaged or over `MAX_PIXELS`. The message calls it
            `name`, or by its path.

    Example:
        load_image("scene.png").size
    """
    with _opened(source, name) as image:
        turn = _UPRIGHT.get(_orientation(image))
        image.load()
        rgb = _to_rgb(image)
    if turn is not None:
        rgb = rgb.transpose(turn)
    rgb.info = {}
    return rgb


def image_size(path: ImageSource, *, name: str | None = None) -> tuple[int, int]:
    """Return the (width, height) that `load_image` would give, reading only the header."""
    return size_and_orientation(path, name=name)[0]


def size_and_orientation(source: ImageSource, *, name: str | None = None) -> tuple[tuple[int, int], int]:
    """Return the `image_size`, and the EXIF orientation: 1 is upright, and 5 to 8 swap the width and the height."""
    with _opened(source, name) as image:
        orientation = _orientation(image)
        return (image.height, image.width) if orientation >= 5 else image.size, orientation


def load_thumbnail(source: ImageSource, side: int, *, name: str | None = None) -> Image.Image:
    """Return `load_image`'s picture squeezed into a small square. A JPEG is decoded at a fraction of the cost."""
    with _opened(source, name) as image:
        image.draft(None, (4 * side, 4 * side))
        return load_image(image, name=name or "the image").resize((side, side), Image.Resampling.BILINEAR)


def without_metadata(encoded: bytes, *, name: str | None = None) -> bytes:
    """Return an image file as an upright JPEG or PNG that holds only pixels: no EXIF, comment, text or profile.

    A plain, upright JPEG or PNG keeps its compressed pixels. Any other file is saved again, as a PNG if it was one.
    """
    with _opened(encoded, name) as image:
        is_png = image.format == "PNG"
        if image.mode in ("RGB", "L") and not image.has_transparency_data and _orientation(image) == 1:
            if is_png:
                return _PNG_START + b"".join(chunk for chunk in _png_chunks(encoded) if chunk[4:8] in _PNG_PIXELS)
            if image.format in ("JPEG", "MPO"):
                segments = _jpeg_segments(encoded)
                return b"".join(each for each in segments if each[1] < 0xE0 or each.startswith(_JPEG_COLOR_SPACES))
    buffer = io.BytesIO()
    load_image(encoded, name=name).save(buffer, "PNG" if is_png else "JPEG", quality=JPEG_QUALITY)
    return buffer.getvalue()


def holds_text_or_exif(encoded: bytes) -> bool:
    """Return whether a PNG or JPEG file has metadata that could give away a place, a name or a path."""
    if encoded.startswith(_PNG_START):
        return any(chunk[4:8] in (b"eXIf", b"tEXt", b"zTXt", b"iTXt") for chunk in _png_chunks(encoded))
    # EXIF or XMP, Photoshop's data, and a comment
    return encoded.startswith(_JPEG_START) and any(each[1] in (0xE1, 0xED, 0xFE) for each in _jpeg_segments(encoded))


def _png_chunks(png: bytes) -> Iterator[bytes]:
    """Yield each chunk: its length, kind, data and checksum. Metadata may follow the pixels."""
    start, chunk = len(_PNG_START), b""
    while start < len(png) and chunk[4:8] != b"IEND":
        yield (chunk := png[start : start + 12 + int.from_bytes(png[start : start + 4])])
        start += len(chunk)


def _jpeg_segments(jpeg: bytes) -> Iterator[bytes]:
    """Yield each segment of the first picture, from its marker on. Phones append more pictures, or a video."""
    yield _JPEG_START
    marker = _JPEG_MARKER.search(jpeg, len(_JPEG_START))
    while marker and marker[0] != _JPEG_END:
        start, is_scan = marker.start(), marker[0][1] == 0xDA
        end = start + 2 + int.from_bytes(jpeg[start + 2 : start + 4])
        marker = _JPEG_MARKER.search(jpeg, end)
        # A scan's length covers only its header, and its pixels run on to the next marker.
        yield jpeg[start : (marker.start() if marker else None) if is_scan else end]
    if marker:
        yield _JPEG_END


@contextmanager
def _opened(source: ImageSource, name: str | None) -> Iterator[Image.Image]:
    """Open `source` lazily, check its size, and turn any decoder's failure into a `UserError`."""
    name = name or (str(source) if isinstance(source, str | Path) else "the image")
    limit = f"the limit is {MAX_PIXELS:,} pixels"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow's own size and damaged-EXIF warnings
            image = source if isinstance(source, Image.Image) else _open(source)
            try:
                if image.width * image.height > MAX_PIXELS:
                    raise UserError(f"{name} is {image.width}×{image.height}; {limit}.")
                if not image.width or not image.height:
                    raise UserError(f"{name} has no pixels.")
                yield image
            finally:
                if image is not source:
                    image.close()
    except UserError:
        raise
    except Image.DecompressionBombError:
        raise UserError(f"{name} is too large; {limit}.") from None
    except FileNotFoundError:
        raise UserError(f"{name} does not exist.") from None
    except UnidentifiedImageError:
        raise UserError(f"{name} is not a readable image ({', '.join(_FORMATS)}).") from None
    except _DECODER_ERRORS as error:
        raise UserError(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _open(source: str | Path | bytes) -> Image.Image:
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=formats)


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    try:
        # The base method, because PNG's override decodes the whole image.
        value = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except _DECODER_ERRORS:
        return 1
    return value if isinstance(value, int) and value in _UPRIGHT else 1


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(_to_eight_bits(np.asarray(image))).convert("RGB")
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError, OSError):  # a damaged profile: use the plain formula
            inks = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            screen = ImageCms.profileToProfile(image, inks, ImageCms.createProfile("sRGB"), outputMode="RGB")
            if screen is not None:
                return screen
    is_opaque = image.mode == "RGBA" and image.getchannel("A").getextrema() == (255, 255)  # as CLEVR's are
    if image.has_transparency_data and not is_opaque:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    return image.convert("RGB")


def _to_eight_bits(deep: np.ndarray) -> np.ndarray:
    """Scale 16-bit, 32-bit or floating-point grays from the narrowest usual range that holds them."""
    grays = np.nan_to_num(deep.astype(np.float32), posinf=0, neginf=0).clip(min=0)
    ranges = [1023, 4095, 65535]
    if deep.dtype.itemsize > 2:  # Pillow also widens 8-bit data to these modes
        ranges = [1, 255, *ranges] if deep.dtype.kind == "f" else [255, *ranges]
    peak = float(grays.max())
    white = next((top for top in ranges if peak <= top), peak)
    return np.rint(grays * (255 / white)).astype(np.uint8)

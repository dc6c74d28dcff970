import io
import struct
import zlib

import numpy as np
import pytest
from labelled_folders import PRIVATE, private_pictures
from PIL import Image, ImageFile, ImageOps

from vl_common.errors import UserError
from vl_common.images import holds_text_or_exif, image_size, load_image, without_metadata


@pytest.fixture
def awkward(shared_data):
    return shared_data / "awkward-images"


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def png_claiming(width, height):
    data = bytearray(encoded(Image.new("L", (1, 1))))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


def test_every_awkward_file_loads_as_rgb_at_its_header_size(awkward):
    paths = sorted(awkward.iterdir())
    assert len(paths) >= 20
    for path in paths:
        image = load_image(path)
        assert (image.mode, image.size) == ("RGB", image_size(path)), path.name
        assert load_image(image).tobytes() == image.tobytes(), path.name


@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_rotated_photographs_match_the_upright_one(awkward, orientation):
    upright, turned = (np.asarray(load_image(awkward / f"Landscape_{n}.jpg").reduce(8), int) for n in (1, orientation))
    assert np.abs(upright - turned).mean() < 3  # each has a different digit painted on it


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_applied_once(format, orientation):
    image = Image.fromarray(np.arange(18, dtype=np.uint8).reshape(2, 3, 3))
    image.getexif()[274] = orientation
    data, expected = encoded(image, format, exif=image.getexif(), lossless=True), ImageOps.exif_transpose(image)
    assert image_size(data) == expected.size
    assert load_image(data).tobytes() == expected.tobytes()


def test_sixteen_bit_grays_are_scaled_not_clipped(awkward):
    deep = np.asarray(Image.open(awkward / "basn0g16.png"))
    assert np.abs(np.asarray(load_image(awkward / "basn0g16.png"))[..., 0] - deep / 257).max() <= 0.5


def test_ten_bit_sensor_data_is_neither_black_nor_white(awkward):
    assert load_image(awkward / "16bit.cropped.tif").getextrema()[0] == (73, 173)


def test_floating_point_grays_run_from_zero_to_one():
    image = Image.fromarray(np.array([[0, 0.2, 1, np.nan]], np.float32))
    assert np.asarray(load_image(image))[0, :, 0].tolist() == [0, 51, 255, 0]


@pytest.mark.parametrize("name", ["basn4a08.png", "basn6a08.png", "tbbn3p08.png", "transparent.webp"])
def test_transparent_pixels_are_white(awkward, name):
    clear = np.asarray(Image.open(awkward / name).convert("RGBA"))[..., 3] == 0
    assert clear.any()
    assert (np.asarray(load_image(awkward / name))[clear] == 255).all()


def test_cmyk_is_not_inverted():
    red = load_image(encoded(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG"))
    assert red.getpixel((4, 4)) == pytest.approx((255, 0, 0), abs=3)


@pytest.mark.parametrize("side", [9000, 60_000])
def test_an_oversized_image_is_refused_before_decoding(tmp_path, monkeypatch, side):
    (tmp_path / "huge.png").write_bytes(png_claiming(side, side))
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda self: pytest.fail("decoded"))
    with pytest.raises(UserError, match=r"huge\.png.*64,000,000 pixels"):
        load_image(tmp_path / "huge.png")


@pytest.mark.parametrize("content", [b"", b"<html>", encoded(Image.effect_noise((64, 64), 50), "JPEG")[:900], None])
def test_an_unreadable_file_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(UserError, match=r"bad\.jpg"):
        load_image(tmp_path / "bad.jpg")


@pytest.mark.parametrize("name", private_pictures())
def test_a_stored_picture_keeps_its_pixels_and_nothing_else(name):
    file = private_pictures()[name]
    stored = without_metadata(file)
    assert (PRIVATE.encode() in file, PRIVATE.encode() in stored, holds_text_or_exif(stored)) == (True, False, False)
    difference = np.abs(np.asarray(load_image(stored), float) - np.asarray(load_image(file))).mean()
    assert difference < 2 if name in ("turned.jpg", "exif.webp") else difference == 0
    assert without_metadata(stored) == stored


def test_every_awkward_file_is_stored_as_it_loads(awkward):
    for path in awkward.iterdir():
        stored = load_image(without_metadata(path.read_bytes()))
        assert np.abs(np.asarray(stored, float) - np.asarray(load_image(path))).mean() < 6, path.name

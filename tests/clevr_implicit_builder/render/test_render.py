import gc
import io
import json

import numpy as np
import pytest
from PIL import Image

from clevr_implicit_builder.render import Rendering, compiling, encode_png
from clevr_implicit_builder.render.compiling import compiler
from clevr_implicit_builder.render.records import pack
from clevr_implicit_builder.render.tracing import Tracer
from clevr_implicit_builder.scenes.camera import fit_camera, project
from clevr_implicit_builder.scenes.scene import Scene, SceneObject
from clevr_implicit_builder.sources.clevr_scenes import read_scenes
from clevr_implicit_builder.sources.redraw import render_scenes
from clevr_implicit_builder.sources.sampling import arrange, draw_objects
from vl_common.errors import UserError
from vl_common.images import load_image
from vl_common.seeds import Stream


def random_picture(seed):
    stream = Stream(seed)
    return arrange(draw_objects(stream), stream)


def test_the_camera_is_recovered_from_rounded_pixels():
    scene = random_picture(1).scene
    positions = [thing.position for thing in scene.objects]
    coords = project(np.array(positions), scene.camera, 480, 320)
    coords[:, :2] = coords[:, :2].round()
    assert fit_camera(positions, coords.tolist(), 480, 320).camera == pytest.approx(scene.camera, abs=0.03)


def test_a_box_fits_the_visible_pixels_of_a_half_hidden_object():
    hidden = SceneObject("red", "sphere", "rubber", "large", (-1.5, 1.3, 0.7))
    cube = SceneObject("blue", "cube", "rubber", "large", (0.0, 0.0, 0.7), 0.8)
    picture = Rendering(Scene((hidden, cube)))
    red, green, _ = picture.pixels().astype(int).transpose(2, 0, 1)
    rows, columns = np.nonzero(red > green + 15)
    assert picture.boxes[0] == pytest.approx([columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1], abs=2)
    assert picture.boxes[0][3] < Rendering(Scene((hidden,))).boxes[0][3] - 10


def test_the_short_cuts_match_tracing_every_pixel():
    picture = random_picture(2)
    every_pixel = np.array([(x, y) for y in range(320) for x in range(480)], np.uint16)
    linear = Tracer(pack(picture.scene)).colours(every_pixel).reshape(320, 480, 3)
    plain = 255 * (1.055 * linear.clip(0.0031, 1) ** (1 / 2.4) - 0.055)
    assert np.abs(picture.pixels() - plain).mean() < 1


@pytest.mark.parametrize("rotation", [0.0, 0.4, 0.8, 1.2])
def test_a_small_metal_cube_has_more_contrast_than_a_rubber_one(rotation):
    def contrast(material):
        picture = Rendering(Scene((SceneObject("gray", "cube", material, "small", (0.0, 0.0, 0.35), rotation),)))
        return picture.pixels()[picture.owners == 0].std()

    assert contrast("metal") > 1.5 * contrast("rubber")


def test_png_is_lossless_at_an_odd_size():
    pixels = Rendering(Scene(random_picture(3).scene.objects, width=101, height=67)).pixels()
    assert np.array_equal(Image.open(io.BytesIO(encode_png(pixels))), pixels)
    assert pixels.shape == (67, 101, 3)


@pytest.mark.slow
def test_renders_resemble_official_images(shared_data, tmp_path):
    def psnr(path):
        official = load_image(shared_data / "clevr/images/train" / path.name)
        return 10 * np.log10(255**2 / np.mean((np.asarray(official, dtype=float) - np.asarray(load_image(path))) ** 2))

    paths = render_scenes(shared_data / "clevr/scenes/CLEVR_train_scenes.json", tmp_path / "out")
    assert len(paths) == 100
    assert np.mean(list(map(psnr, paths))) >= 32.1


def test_the_camera_fits_official_scenes(shared_data):
    assert all(scene.with_camera(480, 320) for scene in read_scenes(shared_data / "clevr-scenes-only")[:150])


@pytest.mark.parametrize("name", ["../escape.png", "/tmp/escape.png", "C:\\escape.png"])
def test_render_never_writes_outside_its_folder(tmp_path, name):
    (tmp_path / "scenes.json").write_text(json.dumps([{"image_filename": name, "objects": []}]))
    with pytest.raises(UserError, match="outside the output folder"):
        render_scenes(tmp_path / "scenes.json", tmp_path / "out")


def test_a_kernel_compiles_where_nothing_can_be_cached():
    kernel = compiler(fastmath=False)(eval("lambda x: 2 * x"))  # it has no source file, so no place for a cache
    assert kernel(21) == 42
    assert kernel.signatures


@pytest.mark.parametrize("collecting", [True, False])
def test_compiling_says_so_once_and_leaves_the_garbage_collector_as_it_was(capsys, monkeypatch, collecting):
    monkeypatch.setattr(compiling.FIRST_COMPILE, "has_told", False)
    (gc.enable if collecting else gc.disable)()
    try:
        for _ in range(2):
            compiler(fastmath=False)(eval("lambda x: x + 1", {"__name__": "clevr_implicit_builder.render.new"}))(1)
        assert gc.isenabled() == collecting
    finally:
        gc.enable()
    assert capsys.readouterr().err.count("Compiling the renderer") == 1


def test_a_scene_has_the_same_pixels_whatever_was_drawn_before():
    first = random_picture(4).pixels()
    random_picture(5).pixels()
    assert np.array_equal(random_picture(4).pixels(), first)

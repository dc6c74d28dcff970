from PIL import Image

from tie_models.modeling.detector import close_ups
from tie_models.modeling.tokens import from_pixels


def test_a_close_up_is_centred_on_its_box():
    image = Image.new("RGB", (480, 320))
    image.paste("white", (440, 100, 480, 140))
    (crop,) = close_ups(image, from_pixels([[440, 100, 40, 40]], image.size))
    assert crop[:, 6:26, 6:26].min() == 1
    assert crop[:, :, :3].max() == crop[:, :, -3:].max() == 0

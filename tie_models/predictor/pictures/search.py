"""Tries views of a picture until the detected objects look as they do through CLEVR's camera."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from clevr_implicit_builder.scenes.schema import CLEVR
from tie_models.modeling.detector import Detector
from tie_models.modeling.tokens import BOX, SCORE, by_attribute
from tie_models.predictor.pictures import perspective
from tie_models.predictor.pictures.frames import Frame, candidate_frames, fills_picture, is_gray, is_smooth
from tie_models.predictor.pictures.views import CANVAS, View

CLEAR_SCORE = 0.5
"""The lowest score at which a detection counts in judging the view."""
LEAST_GROUND, LEAST_FIT = 0.8, 0.35
"""The least share of ground between a scene's objects, and the worst fit of their sizes to the perspective."""
LEAST_BEST_SCORE, LEAST_MEAN_SCORE = 0.8, 0.65
"""The lowest best and mean score of a scene's detections. Blobs on a gray wall score less than a blurred object."""
CORRECTIONS = 2
"""The most times that one view is corrected."""
FULL_VIEW_BONUS = 0.4
"""The margin by which a corrected view must beat an uncorrected one, because it was fitted to its own detections."""
_REDUCTION = 4


@dataclass(frozen=True)
class DetectedScene:
    """The objects that the detector finds in one view of a picture."""

    view: View
    size: tuple[int, int]
    """The picture's width and height."""
    canvas: Image.Image
    objects: torch.Tensor
    is_clevr_like: bool = True
    """Whether it looks like CLEVR at all."""
    is_settled: bool = True
    """Whether the view is so clearly right that no other needs trying."""
    quality: float = 0.0
    """About the number of objects that are clear and fit the perspective, less those that are not."""
    fit: float = 1.0
    """How well the objects' sizes fit the perspective, from 0 to 1."""
    correction: perspective.Correction | None = None

    def to_picture(self, box: torch.Tensor) -> list[float]:
        return self.view.to_picture(box, self.size)


def _ground_share(canvas: Image.Image, covered: Frame, boxes: perspective.Array) -> float:
    """Return how much of the picture, outside the boxes, is ground."""
    pixels = np.asarray(canvas.resize([side // _REDUCTION for side in canvas.size], Image.Resampling.NEAREST))
    between = np.zeros(pixels.shape[:2], bool)
    left, top, right, bottom = (edge // _REDUCTION for edge in covered)
    between[top:bottom, left:right] = True
    corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2 - 3, boxes[:, :2] + boxes[:, 2:] / 2 + 9]) / _REDUCTION
    for left, top, right, bottom in np.maximum(corners, 0).astype(int).tolist():
        between[top:bottom, left:right] = False
    ground = is_gray(pixels) & is_smooth(pixels, 16) & between
    return int(np.count_nonzero(ground)) / max(int(np.count_nonzero(between)), 1)


def _detect(image: Image.Image, view: View, detector: Detector, trusting: bool = False) -> DetectedScene:
    """Detect the objects in one view, and judge it. With `trusting`, no correction is worked out for a settled view."""
    canvas = view.canvas(image)
    objects = detector.detect(canvas)
    tokens = objects.numpy().astype(float)
    chances = {name: table.numpy().astype(float) for name, table in by_attribute(objects, CLEVR).items()}
    shapes, sizes, scores = chances["shape"].argmax(1), chances["size"].argmax(1), tokens[:, SCORE]
    boxes = np.maximum(tokens[:, BOX] * np.tile(CANVAS, 2), 1)
    tall, wide = perspective.errors(boxes, shapes, sizes)
    fits = np.exp(-0.5 * (tall / 0.12) ** 2 - 0.5 * (wide / 0.16) ** 2)
    clearness = np.minimum(scores / 0.75, 1) * np.prod([table.max(1) for table in chances.values()], 0)
    ground, fit = _ground_share(canvas, view.covered(), boxes), float(fits @ scores / scores.sum())
    quality = float((clearness * (0.4 + 0.6 * fits) - 0.3).sum()) - 20 * (1 - ground)

    clear = scores >= min(CLEAR_SCORE, scores.max())
    has_objects = scores.max() >= LEAST_BEST_SCORE and scores.mean() >= LEAST_MEAN_SCORE
    is_clevr_like = bool(has_objects and ground >= LEAST_GROUND and fit >= LEAST_FIT)
    # Hiding makes an object look smaller, but only a wrong view makes one look too large.
    is_settled = is_clevr_like and ground > 0.96 and fit > 0.5 and bool(tall[clear].max() < 0.25)
    better = None if trusting and is_settled else perspective.correction(boxes[clear], shapes[clear], view.corners())
    return DetectedScene(view, image.size, canvas, objects, is_clevr_like, is_settled, quality, fit, better)


def _first_guesses(frame: Frame) -> Iterator[View]:
    """Yield views for a frame that is a crop, more or less tight, or that holds more than the scene."""
    filling = float((CANVAS / np.ptp(np.reshape(frame, (2, 2)), axis=0)).min())
    for share in (0.8, 0.5, 1.4):
        yield View.centred(frame, share * filling)


def _search(
    image: Image.Image, frame: Frame, detector: Detector, whole: DetectedScene
) -> Iterator[tuple[float, DetectedScene]]:
    """Yield what each view of one frame shows, with its merit."""
    full = View.stretched(frame)
    first = whole if full.is_whole(image.size) else _detect(image, full, detector)
    yield first.quality + FULL_VIEW_BONUS, first
    if first.is_settled and first.fit > 0.75:
        return
    for scene in (first, *(_detect(image, view, detector) for view in _first_guesses(frame))):
        yield scene.quality, scene
        for _ in range(CORRECTIONS):
            if scene.correction is None or scene.objects[0, SCORE] < detector.config.threshold:
                break
            if np.abs(np.log(scene.correction.zoom)).max() < 0.02 and np.abs(scene.correction.shift).max() < 10:
                break
            scene = _detect(image, scene.view.corrected(scene.correction), detector)
            yield scene.quality, scene


def find_scene(image: Image.Image, detector: Detector) -> DetectedScene:
    """Find the best view of a CLEVR scene. If the picture is one as it stands, or holds none, that is all of it."""
    whole = _detect(image, View.stretched((0, 0, *image.size)), detector, trusting=True)
    if whole.is_settled and fills_picture(whole.canvas):
        return whole
    best, most = whole, whole.quality + FULL_VIEW_BONUS if whole.is_clevr_like else -np.inf
    for frame in candidate_frames(image):
        for merit, scene in _search(image, frame, detector, whole):
            if scene.is_clevr_like and merit > most:
                best, most = scene, merit
        if best.is_settled and best is not whole and len(best.objects) > 2:
            break
    return best


def detect_as_given(image: Image.Image, detector: Detector) -> DetectedScene:
    """Detect in the whole picture, for a run on photographs, which have no ground or camera to go by."""
    return DetectedScene(View.stretched((0, 0, *image.size)), image.size, image, detector.detect(image))

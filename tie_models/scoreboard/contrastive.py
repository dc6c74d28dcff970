"""Lets a contrastive model, such as SigLIP or CLIP, choose among a row's true boxes.

Each candidate's crop is held against the text. A crop does not show where it was, so a side word in the text picks
between the two that fit best.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tie_models.data.batches import shared_batches
from tie_models.scoreboard.interface import ImageLoader, ModelDescription, ModelRequest, OpenedModel, Query
from tie_models.scoreboard.measures.records import CONTRASTIVE_KIND, Answer, Box
from vl_common.boxes import centre
from vl_common.models.contrastive import ContrastiveModel, crop

PROMPT = "{text}"
_IMAGES_AT_A_TIME = 8
_SIDES = {
    "left": lambda box: -centre(box)[0],
    "right": lambda box: centre(box)[0],
    "front|nearer|nearest|closer|closest|bottom|lower": lambda box: box[1] + box[3],
    "rear|behind|back|f[au]rther|f[au]rthest|top|upper": lambda box: -box[1] - box[3],
}
"""How far a box lies to each side, by the words that name the side. What ends lower in a picture is nearer."""
_SIDE_WORD = re.compile(rf"\b(?:{'|'.join(f'({words})' for words in _SIDES)})(?:most)?\b", re.IGNORECASE)


def names_a_side(text: str) -> bool:
    """Say whether a text has a side word. Our code, and not the model, then picks between the two best crops."""
    return bool(_SIDE_WORD.search(text))


def choose(text: str, candidates: Sequence[Box], fits: np.ndarray) -> Box:
    """Return the candidate that fits best or, if the text names a side, the one of the best two on that side."""
    best = [candidates[place] for place in np.argsort(-fits, kind="stable")[:2]]
    side = _SIDE_WORD.search(text)
    if side is None or side.lastindex is None:
        return best[0]
    return max(best, key=list(_SIDES.values())[side.lastindex - 1])


def worded(text: str, template: str = PROMPT) -> str:
    """Return the caption that the crops are held against."""
    return template.replace("{text}", text)


def _choose_in_image(model: ContrastiveModel, template: str, queries: Sequence[Query]) -> list[Answer]:
    """Answer all the queries about one image, which is decoded and cropped once."""
    image, boxes = queries[0].image(), list(dict.fromkeys(tuple(box) for query in queries for box in query.candidates))
    crop_vectors = dict(zip(boxes, model.embed_images(crop(image, box) for box in boxes), strict=True))
    answers = []
    for query, text_vector in zip(
        queries, model.embed_texts(worded(each.text, template) for each in queries), strict=True
    ):
        fits = np.stack([crop_vectors[tuple(box)] for box in query.candidates]) @ text_vector
        answers.append(Answer(protocol="choice", text=query.text, bbox=choose(query.text, query.candidates, fits)))
    return answers


def open_contrastive_model(request: ModelRequest) -> OpenedModel:
    """Open a contrastive model. It embeds each crop and each text once, and keeps the vectors between runs."""
    model, template = ContrastiveModel(str(request.model), request.options), request.prompt() or PROMPT
    request.protocol(f"the contrastive model {model.name}", "choice")

    def choose_in(images: Sequence[Sequence[Query]]) -> list[list[Answer]]:
        model.embed_texts(worded(query.text, template) for queries in images for query in queries)  # in full batches
        return [_choose_in_image(model, template, queries) for queries in images]

    def ask(queries: Sequence[Query]) -> list[Answer]:
        by_image: dict[ImageLoader, list[Query]] = defaultdict(list)
        for query in queries:
            by_image[query.image].append(query)
        answered = shared_batches(choose_in, list(by_image.values()), f"Asking {model.name}", _IMAGES_AT_A_TIME)
        in_turn = dict(zip(by_image, map(iter, answered), strict=True))
        return [next(in_turn[query.image]) for query in queries]

    def describe(queries: Sequence[Query]) -> ModelDescription:
        settings = {"question": template, "revision": model.revision, "dtype": model.precision}
        too_long = sum(model.is_too_long(worded(query.text, template)) for query in queries)
        return {"settings": settings, "texts_cut_short": too_long}

    return OpenedModel(model.name, CONTRASTIVE_KIND, ask, "choice", describe=describe)

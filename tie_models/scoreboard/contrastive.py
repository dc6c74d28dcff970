"""Lets a contrastive model, such as SigLIP or CLIP, choose among a row's true boxes.

Each candidate's crop is held against the text. A crop does not show where it was, so a side word in the text picks
between the two that fit best.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tie_models.measures.records import Answer, Box
from tie_models.modeling.batches import shared_batches
from tie_models.scoreboard.interface import ModelRequest, OpenedModel, Query
from vl_common.boxes import centre
from vl_common.errors import UserError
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


def choose(text: str, candidates: Sequence[Box], fits: np.ndarray) -> Box:
    """Return the candidate that fits best or, if the text names a side, the one of the best two on that side."""
    best = [candidates[place] for place in np.argsort(-fits, kind="stable")[:2]]
    side = _SIDE_WORD.search(text)
    return max(best, key=list(_SIDES.values())[side.lastindex - 1]) if side and side.lastindex else best[0]


def open_contrastive_model(request: ModelRequest) -> OpenedModel:
    """Open a contrastive model. It embeds each crop and each text once, and keeps the vectors between runs."""
    model = ContrastiveModel(str(request.model), request.options)
    request.protocol(f"the contrastive model {model.name}", "choice")
    if "{text}" not in (template := request.options.prompt or PROMPT):
        raise UserError("`prompt` must hold {text}, which stands for each row's expression")

    def worded(query: Query) -> str:
        return template.replace("{text}", query.text)

    def choose_in(images: Sequence[Sequence[Query]]) -> list[list[Answer]]:
        """Answer the queries about a few images. Each image is decoded once, however many ask about it."""
        boxes = [list(dict.fromkeys(tuple(box) for query in some for box in query.candidates)) for some in images]
        pictures = (some[0].image() for some in images)
        crops = iter(
            model.embed_images(crop(picture, box) for picture, own in zip(pictures, boxes, strict=True) for box in own)
        )
        texts = iter(model.embed_texts(worded(query) for some in images for query in some))
        answers = []
        for some, own in zip(images, boxes, strict=True):
            vectors = {box: next(crops) for box in own}
            fits = [np.stack([vectors[tuple(box)] for box in query.candidates]) @ next(texts) for query in some]
            answers.append(
                [
                    Answer(protocol="choice", text=query.text, bbox=choose(query.text, query.candidates, fit))
                    for query, fit in zip(some, fits, strict=True)
                ]
            )
        return answers

    def ask(queries: Sequence[Query]) -> list[Answer]:
        by_image: dict[Any, list[Query]] = defaultdict(list)
        for query in queries:
            by_image[query.image].append(query)
        answered = shared_batches(choose_in, list(by_image.values()), f"Asking {model.name}", _IMAGES_AT_A_TIME)
        in_turn = dict(zip(by_image, map(iter, answered), strict=True))
        return [next(in_turn[query.image]) for query in queries]

    def describe(queries: Sequence[Query]) -> dict[str, Any]:
        settings = {"question": template, "revision": model.revision, "precision": model.precision}
        return {"settings": settings, "texts_cut_short": sum(model.is_too_long(worded(query)) for query in queries)}

    return OpenedModel(model.name, "contrastive model", ask, "choice", describe=describe)

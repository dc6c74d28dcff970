"""Checks two measures against outside evidence. Nothing here may be used to tune them.

`chair` scores captions whose standard CHAIR was published. `judge` holds people's captions against COCO photographs.
"""

import argparse
import io
import json
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from scipy.stats import spearmanr

from masking_bench import Selection
from masking_bench.measures.objects import image_truths
from masking_bench.measures.overlap import Cider, tokenize
from masking_bench.measures.summary import fit_their_own_images
from masking_bench.records import Original
from masking_bench.runs import PREVIEW_QUALITY, PREVIEW_SIDE, reduced_jpeg
from masking_bench.sources.dispatch import list_source
from masking_bench.sources.listing import ImageFile
from vl_common.images import load_image
from vl_common.models.contrastive import DEFAULT_CONTRASTIVE, ContrastiveModel

TRIALS = 400


def check_chair(files: list[ImageFile], captions: Path) -> None:
    rows = [json.loads(line) for line in captions.read_text("utf-8").splitlines()]
    categories = files[0].annotations.source_categories
    blank = Original(image_id="", source="coco", width=1, height=1, digest="", source_categories=categories)
    truths = image_truths(
        {str(n): replace(blank, image_id=str(n), categories=row["objects"]) for n, row in enumerate(rows)}
    )
    false = [
        [category not in truth.present for category in truth.named(row["caption"])]
        for row, truth in zip(rows, truths.values(), strict=True)
    ]
    by_mention = fmean(each for of_caption in false for each in of_caption)
    print(f"CHAIR of {len(rows)} captions: {fmean(map(any, false)):.1%} by caption, {by_mention:.1%} by mention")


def check_judge(files: list[ImageFile], name: str) -> None:
    """Each photograph's first caption is the candidate, and its other captions are CIDEr's references."""
    judge, count = ContrastiveModel(name), len(files)
    previews = (reduced_jpeg(load_image(file.path), PREVIEW_SIDE, PREVIEW_QUALITY) for file in files)
    images = judge.embed_images(Image.open(io.BytesIO(each)) for each in previews)
    texts = judge.embed_texts(file.annotations.references[0] for file in files)
    match, own = (texts @ images.T).clip(0), np.eye(count, dtype=bool)  # (captions, photographs)
    print(f"match to the image: {match[own].mean():.3f} for its own caption, {match[~own].mean():.3f} for another's")
    wins, first = (match < np.diag(match))[~own].mean(), (match.argmax(axis=0) == np.arange(count)).sum()
    print(f"its own caption beats another's in {wins:.1%} of pairs, and beats all others on {first} of {count}")

    written = [list(map(tokenize, file.annotations.references)) for file in files]
    cider = Cider(each[1:] for each in written)
    scores = np.array([[cider.score(caption[0], each[1:]) for each in written] for caption in written])
    mixed = own | np.roll(own, 1, axis=0)
    for label, chosen in (("own captions and as many of others'", mixed), ("own captions alone", own)):
        print(f"Spearman's correlation with CIDEr, over {label}: {spearmanr(match[chosen], scores[chosen])[0]:.2f}")

    generator = np.random.default_rng(0)
    for size in (5, 10, 20):
        draws = [generator.permutation(count) for _ in range(TRIALS)]
        seeing = fmean(fit_their_own_images(texts[draw[:size]], images[draw[:size]]) for draw in draws)
        blind = fmean(fit_their_own_images(texts[draw[-size:]], images[draw[:size]]) for draw in draws)
        print(f"on {size} photographs, people's captions pass {seeing:.1%} of the time, and blind ones {blind:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path, help="a folder in COCO's layout, with captions and instances")
    parser.add_argument("--chair", type=Path, help="JSON Lines of a caption and its image's objects")
    parser.add_argument("--judge", nargs="?", const=DEFAULT_CONTRASTIVE, help="a contrastive model")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        files = list_source(options.coco, Selection(), 0, Path(scratch)).files
        if options.chair:
            check_chair(files, options.chair)
        if options.judge:
            check_judge(files, options.judge)


if __name__ == "__main__":
    main()

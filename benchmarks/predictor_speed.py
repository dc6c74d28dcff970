"""Expressions a second for the bundled predictor: one batched call, against one call for each expression.

Every expression has its own image, which starts as PNG bytes.
"""

import time
from collections.abc import Callable

from clevr_implicit_builder.render import encode_png
from clevr_implicit_builder.sources.selection import select_scenes
from tie_models import TiePipeline
from tie_models.data.batches import use_all_cores

EXPRESSIONS = 128


def rate(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return EXPRESSIONS / (time.perf_counter() - started)


def main() -> None:
    scenes = [
        (encode_png(picture.pixels()), a.expressions[0]["expression"])
        for a, picture in select_scenes(1, range(EXPRESSIONS))
    ]
    images, texts = (list(column) for column in zip(*scenes, strict=True))
    threads, pipeline = use_all_cores(), TiePipeline.from_pretrained()
    pipeline(images[:4], texts[:4])
    batched, single = rate(lambda: pipeline(images, texts)), rate(lambda: [pipeline(*scene) for scene in scenes])
    print(
        f"{threads} threads: batched {batched:.1f} a second, singly {single:.1f}: {batched / single:.1f} times faster"
    )


if __name__ == "__main__":
    main()

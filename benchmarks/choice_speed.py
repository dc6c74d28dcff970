"""A local chat model's choices, against the plain `transformers` loop that takes one forward pass for each question.

Each image is asked four texts. Both sides get the same numbered pictures and prompts, in float32, and take turns.
Exits with status 1 if an answer differs.
"""

import argparse
import time
from collections.abc import Callable, Sequence

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from clevr_implicit_builder import load_splits, read_schema, row_text
from tie_models.scoreboard.chat import numbered_image
from tie_models.scoreboard.interface import Query
from vl_common.models.asking import Question, ask
from vl_common.models.families import SHORT_NAMES
from vl_common.models.naming import open_model
from vl_common.models.options import ModelOptions
from vl_common.replies.questions import CHOICE_QUESTION

MODEL = SHORT_NAMES["smolvlm"]
Choosing = Callable[[Sequence[Question]], list[str]]


def questions_by_image(data: str, images: int) -> list[list[Question]]:
    """Four questions for each image. Those with ten objects are left out, since the plain loop reads one digit."""
    found, schema = {}, read_schema(data)
    for row in load_splits(data)["validation"]:
        boxes = [each["bbox"] for each in row["objects"]]
        if len(boxes) < 10 and row["image_id"] not in found:
            image, numbers = row["image"].convert("RGB"), tuple(str(number + 1) for number in range(len(boxes)))
            picture = numbered_image(
                Query(row["id"], row["image_id"], image.copy, image.size, "", boxes), ModelOptions()
            )
            texts = [row_text(row, kind, schema) for kind in ("plain", "named", "explicit", "implicit")]
            found[row["image_id"]] = [Question(picture, CHOICE_QUESTION.format(text=text), numbers) for text in texts]
        if len(found) == images:
            break
    return list(found.values())


def plain_loop() -> Choosing:
    processor = AutoProcessor.from_pretrained(MODEL, do_image_splitting=False)
    model = AutoModelForImageTextToText.from_pretrained(MODEL, dtype="float32")

    @torch.inference_mode()
    def choose(question: Question) -> str:
        turn = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question.prompt}]}]
        text = processor.apply_chat_template(turn, add_generation_prompt=True) + " "
        logits = model(**processor(text=text, images=[question.image], return_tensors="pt"), logits_to_keep=1).logits
        return max(
            question.choices, key=lambda number: logits[0, -1, processor.tokenizer.convert_tokens_to_ids(number)]
        )

    return lambda questions: [choose(question) for question in questions]


def ours() -> Choosing:
    model = open_model(MODEL, device="cpu")
    return lambda questions: [getattr(reply, "text", "") for reply in ask(model, questions, quiet=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a built dataset")
    parser.add_argument("--images", type=int, default=6)
    given = parser.parse_args()
    warm_up, *timed = questions_by_image(given.data, given.images + 1)
    peers = {"plain loop": plain_loop(), "ours": ours()}
    answers: dict[str, list[str]] = {name: [] for name in peers}
    wall, cpu = dict.fromkeys(peers, 0.0), dict.fromkeys(peers, 0.0)
    for choose in peers.values():
        choose(warm_up[:1])
    for questions in timed:
        for name, choose in peers.items():
            start, cpu_start = time.perf_counter(), time.process_time()
            answers[name] += choose(questions)
            wall[name] += time.perf_counter() - start
            cpu[name] += time.process_time() - cpu_start
    count = len(answers["ours"])
    for name in peers:
        print(f"{name:12}{wall[name] / count:.2f} s a question, {cpu[name] / count:.2f} s of CPU time")
    same = sum(mine == plain for mine, plain in zip(answers["ours"], answers["plain loop"], strict=True))
    print(f"{wall['plain loop'] / wall['ours']:.2f} times as fast, {cpu['plain loop'] / cpu['ours']:.2f} by CPU time")
    print(f"the same answer to {same} of {count}, which are {len(set(answers['ours']))} different numbers")
    raise SystemExit(same < count)


if __name__ == "__main__":
    main()

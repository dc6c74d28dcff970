"""What a user may say about fine-tuning. Each field is a flag of `tie finetune`, and a keyword of `finetune`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TypedDict

from vl_common.errors import UserError
from vl_common.models.options import flag

_METHOD, _STREAM, _DATA, _BUDGET = "Options", "Learning from the stream", "Learning from --data", "Size and speed"
_CHOICES = {"method": ("sft", "grpo"), "reasoning": ("none", "tie"), "answer": ("point", "box")}
_LIMITS = {"steps": 10**6, "batch_size": 1024, "rank": 256, "image_size": 4096, "layers": 256, "scenes": 10**6}
MOST_CHECK_ROWS = 10_000


@dataclass(frozen=True, kw_only=True)
class FinetuneOptions:
    """The options of fine-tuning. None leaves the choice to `make_plan`, which suits it to the machine."""

    method: str | None = flag(_METHOD, str, "sft learns from written answers, and grpo from rewards. By default sft.")
    reasoning: str | None = flag(
        _METHOD, str, "tie names the values and the pair before the answer; none does not. By default tie."
    )
    answer: str | None = flag(_METHOD, str, "point or box. By default point.")
    minutes: float | None = flag(_METHOD, float, "About how long to train. By default 60.")
    steps: int | None = flag(_METHOD, int, "Train for exactly this many steps, in place of --minutes.")
    seed: int | None = flag(_METHOD, int, "Chooses the scenes, their order and the starting weights. By default 0.")

    objects: int | str | None = flag(_STREAM, str, "Objects in a scene. By default 3-6 on a CPU, and 3-10 on a GPU.")
    compare: str | Sequence[str] | None = flag(
        _STREAM, str, "The attributes to compare. By default color,shape on a CPU, and all four on a GPU."
    )
    hold_out: str | Sequence[str] | None = flag(_STREAM, str, "A combination to leave out, such as color+shape.")

    data: str | Path | None = flag(_DATA, str, "A dataset, or any referring set, to learn from in place of the stream.")
    split: str | None = flag(_DATA, str, "The split to learn from. By default train.")
    truth_format: str | None = flag(_DATA, str, "The format of a table's boxes, such as xywh or xyxy.", "FORMAT")
    images: str | Path | None = flag(_DATA, Path, "The folder that holds a table's images.", "DIR")
    image_column: str | None = flag(_DATA, str, "The column that holds each row's image, or its path.", "NAME")
    text_column: str | None = flag(_DATA, str, "The column that holds a sentence, or a list of them.", "NAME")
    box_column: str | None = flag(_DATA, str, "The column of boxes; or four columns, as a,b,c,d.", "NAME")

    batch_size: int | None = flag(_BUDGET, int, "Images in one step, over all processes.")
    scenes: int | None = flag(_BUDGET, int, "How many different images to learn from.")
    learning_rate: float | None = flag(_BUDGET, float, "By default 0.003 for sft, and 0.00002 for grpo.")
    rank: int | None = flag(_BUDGET, int, "The rank of LoRA's matrices. By default 16.")
    image_size: int | None = flag(_BUDGET, int, "For SmolVLM, the side of an image. 384 on a CPU.", "PIXELS")
    layers: int | None = flag(
        _BUDGET,
        int,
        "For SmolVLM, how many layers of the language model to keep. The adapter switches off the rest. "
        "By default 8 where a CPU learns from CLEVR's scenes, and otherwise all.",
    )
    tower: str | None = flag(_BUDGET, str, "frozen or trained. By default only a GPU trains the vision tower.")
    check_rows: int | None = flag(_BUDGET, int, "Twin rows to score before and after. By default 128; 0 skips that.")
    trust_remote_code: bool = flag(_BUDGET, bool, "Run the model's own code.")

    def __post_init__(self) -> None:
        for name, allowed in {**_CHOICES, "tower": ("frozen", "trained")}.items():
            if getattr(self, name) not in (None, *allowed):
                raise UserError(f"`{name}` must be {' or '.join(allowed)}, not {getattr(self, name)!r}")
        for name, most in _LIMITS.items():
            if (value := getattr(self, name)) is not None and not 1 <= value <= most:
                raise UserError(f"`{name}` must be from 1 to {most:,}, not {value}")
        for name in ("minutes", "learning_rate"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise UserError(f"`{name}` must be a number above 0, not {value}")
        if self.check_rows is not None and not 0 <= self.check_rows <= MOST_CHECK_ROWS:
            raise UserError(f"`check_rows` must be from 0 to {MOST_CHECK_ROWS:,}, not {self.check_rows}")
        if self.steps and self.minutes:
            raise UserError("give `steps` or `minutes`, and not both")
        for_a_table = ("split", "truth_format", "images", "image_column", "text_column", "box_column")
        for name in ("objects", "compare", "hold_out") if self.data else for_a_table:
            if getattr(self, name) is not None:
                raise UserError(f"`{name}` has no effect {'with' if self.data else 'without'} `data`")


class FinetuneKeywords(TypedDict, total=False):
    """The fields of `FinetuneOptions`, as keywords that an editor can show."""

    method: str | None
    reasoning: str | None
    answer: str | None
    minutes: float | None
    steps: int | None
    seed: int | None
    objects: int | str | None
    compare: str | Sequence[str] | None
    hold_out: str | Sequence[str] | None
    data: str | Path | None
    split: str | None
    truth_format: str | None
    images: str | Path | None
    image_column: str | None
    text_column: str | None
    box_column: str | None
    batch_size: int | None
    scenes: int | None
    learning_rate: float | None
    rank: int | None
    image_size: int | None
    layers: int | None
    tower: str | None
    check_rows: int | None
    trust_remote_code: bool


def check_extra() -> None:
    """Refuse to go on without the libraries that only fine-tuning needs."""
    if missing := [name for name in ("trl", "peft") if find_spec(name) is None]:
        raise UserError(
            f"fine-tuning needs {' and '.join(missing)}. In the project's folder, run: pip install '.[finetune]'"
        )

"""The folder of a training run: one sub-folder for each stage."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import safe_open

from clevr_implicit_builder.scenes.schema import Schema
from vl_common.errors import UserError
from vl_common.files import kinds
from vl_common.files.formats import MANIFEST, Format, fields
from vl_common.models.hub import is_hub_name, loading_model

RUN = kinds.TRAINING_RUN
_Point: Any = fields(step=int, loss=float, validation=dict[str, float])
CURVE = Format("TIE learning curve", 1, record=fields(points=list[_Point]))
BUNDLED = Path(__file__).with_name("bundled")

GROUNDER_FAMILIES = ("mdetr", "vltvg")
ARMS = ("implicit", "tie", "explicit")
"""The texts that a grounder trains on: the expression, TIE's prediction, or the true explicit text."""
CONTROL_ARMS = ("matched", "paired")
"""The arms that `tie reproduce` adds as fair controls.

They read the expression, on as many samples as the cloze model and the `tie` arm have together. `paired` also has the
cloze model's loss on the compared pair.
"""
REFPLUS_ARMS = ("refplus", "refplus-tie")
"""The arms that read single-referent expressions, such as those of CLEVR-Ref+, before TIE and after it."""


class Stage(NamedTuple):
    """One trained model of a run. A stage can be used as a path: its folder has its name.

    Example:
        >>> Stage("mdetr", "tie").name
        'mdetr-tie'
    """

    family: str
    """The kind of model: `detector`, `prompt`, `cloze`, or a grounder such as `mdetr`."""
    arm: str = ""
    """How this model's training differs from that of others in its family. For a grounder, it is the kind of text."""

    @classmethod
    def named(cls, name: str) -> "Stage":
        """Read the name of a stage, as a user or a folder gives it."""
        family, _, arm = name.partition("-")
        return cls(family, arm)

    @property
    def name(self) -> str:
        return f"{self.family}-{self.arm}" if self.arm else self.family

    @property
    def is_grounder(self) -> bool:
        return self.family not in (DETECTOR.family, PROMPT.family, CLOZE.family)

    @property
    def reads_tie_text(self) -> bool:
        """Whether it is a grounder that reads what the cloze model filled in."""
        return self.arm in ("tie", "refplus-tie")

    @property
    def reads_refplus(self) -> bool:
        """Whether it is a grounder of single-referent expressions."""
        return self.arm in REFPLUS_ARMS

    def __str__(self) -> str:
        return self.name

    def __fspath__(self) -> str:
        return self.name


DETECTOR, PROMPT, CLOZE = Stage("detector"), Stage("prompt"), Stage("cloze")
ALPHABETICAL_CLOZE = Stage("cloze", "alphabetical")


def arms_of(families: Iterable[str], arms: Sequence[str] = ARMS) -> list[Stage]:
    """List the stage of every arm, for each family of grounders in turn."""
    return [Stage(family, arm) for family in families for arm in arms]


def grounder_stage(arm: str, family: str) -> str:
    return f"{family}-{arm}"


GROUNDER_STAGES = tuple(grounder_stage(arm, family) for family in GROUNDER_FAMILIES for arm in ARMS)
STAGES = ("detector", "prompt", "cloze", *GROUNDER_STAGES)
EXTRA_STAGES = ("cloze-alphabetical", "mdetr-refplus", "vltvg-refplus", "vltvg-refplus-tie")
"""What `tie reproduce` adds. `refplus` is the dataset's `explicit` config, which stands for CLEVR-Ref+."""


_RESERVED = {*GROUNDER_FAMILIES, "detector", "prompt", "cloze", "grounding", "report", "solver", "outermost"}


def by_family(grounder: str | Sequence[str] | None) -> dict[str, str]:
    """Give each `file.py:Class` of a researcher's own the name that its stages take: its class's, in lower case."""
    families: dict[str, str] = {}
    for name in [grounder] if isinstance(grounder, str) else grounder or ():
        if not (found := re.fullmatch(r".+:([A-Za-z]\w*)", str(name), re.ASCII)):
            raise UserError(f"`grounder` must name a class as file.py:Class, not {name!r}")
        if (family := found[1].lower()) in {*_RESERVED, *families}:
            raise UserError(f"`grounder` {name}: the name {family} is taken, so give the class another")
        families[family] = name
    return families


def shown_size(parameters: int) -> str:
    """Write a number of parameters as "7k", "0.2M" or "166M"."""
    if parameters < 100_000:
        return f"{parameters / 1e3:.0f}k"
    return f"{parameters / 1e6:.1f}M" if parameters < 10_000_000 else f"{parameters / 1e6:.0f}M"


@dataclass(frozen=True)
class TrainingRun:
    folder: Path
    manifest: dict[str, Any]
    named_grounders: Mapping[str, str] = field(default_factory=dict)
    """By family, the `file.py:Class` of each grounder of the user's own that may be run."""

    @classmethod
    def open(cls, name: str | Path | None, grounder: str | Sequence[str] | None = None) -> "TrainingRun":
        """Open a folder, a Hub repository, or for None the models that come with the package.

        `grounder` names the code of the user's own grounders in it. Without that, they cannot be loaded.
        """
        folder = BUNDLED if name is None else Path(name)
        if is_hub_name(str(name)):
            from huggingface_hub import snapshot_download

            with loading_model(str(name)):
                folder = Path(snapshot_download(str(name), allow_patterns=["*.json", "*.safetensors", "*.txt"]))
        run = cls(folder, RUN.read_manifest(folder), by_family(grounder))
        for family, code in run.named_grounders.items():
            if family not in run.families:
                raise UserError(f"`grounder` {code} was not trained in {name or 'the bundled run'}")
        return run

    @property
    def preset(self) -> str:
        return self.manifest["settings"]["preset"]["name"]

    @property
    def reads_pixels(self) -> bool:
        """Whether its models see the image itself, and not a detector's tokens."""
        return bool(self.manifest["settings"]["preset"].get("pretrained"))

    @property
    def schema(self) -> Schema:
        """The attributes, values and nouns of the dataset that it trained on."""
        return Schema.from_stored(self.manifest.get("schema"), self.folder / MANIFEST)

    @property
    def custom_grounders(self) -> dict[str, str]:
        """By family, the `file.py:Class` with which each grounder of a researcher's own was trained."""
        return self.manifest.get("custom_grounders", {})

    @property
    def families(self) -> tuple[str, ...]:
        """The kinds of grounder that it may hold. Each has a stage for each arm, such as `mdetr-tie`."""
        return (*GROUNDER_FAMILIES, *self.custom_grounders)

    def stages(self) -> list[str]:
        """The trained stages in order, without those that only `tie reproduce` adds."""
        grounders = (grounder_stage(arm, family) for family in self.families for arm in ARMS)
        return list(filter(self.has, ("detector", "prompt", "cloze", *grounders)))

    def grounders(self) -> list[Stage]:
        """List the trained grounders that can be loaded."""
        families = (*GROUNDER_FAMILIES, *self.named_grounders)
        return list(filter(self.has, arms_of(families)))

    def left_out(self) -> list[str]:
        """The `file.py:Class` of each trained grounder that cannot be loaded, as the user did not name its code."""
        trained = {stage.partition("-")[0] for stage in self.stages()} - set(self.named_grounders)
        return [code for family, code in self.custom_grounders.items() if family in trained]

    def has(self, stage: Stage | str) -> bool:
        return (self.folder / stage).is_dir()

    def stage(self, stage: Stage | str) -> Path:
        if self.has(stage):
            return self.folder / stage
        if self.folder == BUNDLED:
            raise UserError(f"the bundled models include no {stage}: train a run with tie train, and name it")
        raise UserError(f"{self.folder} has no trained {stage}: first run `tie train --stage {stage}`")

    def curve(self, stage: Stage | str) -> list[dict[str, Any]]:
        """Return a stage's learning curve: points with a `step`, a `loss` and `validation` scores."""
        return CURVE.read(self.stage(stage) / kinds.CURVE_FILE)["points"]

    def parameters(self, stage: Stage | str) -> int:
        """Count the numbers that a stage's weights hold."""
        count = 0
        for path in self.stage(stage).glob("model*.safetensors"):
            with loading_model(path), safe_open(path, "numpy") as weights:
                count += sum(math.prod(weights.get_slice(key).get_shape()) for key in weights.keys())  # noqa: SIM118
        return count

    def all_parameters(self) -> dict[str, int]:
        return {stage: self.parameters(stage) for stage in self.stages()}

    def best_grounder(self) -> str:
        """Name the family of ours whose `tie` arm ended its training with the higher validation score."""
        trained = [family for family in GROUNDER_FAMILIES if self.has(grounder_stage("tie", family))]
        if len(trained) < 2:
            return (trained or GROUNDER_FAMILIES)[0]
        last = {family: self.curve(grounder_stage("tie", family))[-1] for family in trained}
        return max(trained, key=lambda family: last[family]["validation"]["accuracy"])

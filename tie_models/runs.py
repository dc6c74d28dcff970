"""A training run: its stages, its manifest, and the folder that holds a sub-folder for each stage."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, cast

from safetensors import safe_open
from typing_extensions import TypedDict

from clevr_implicit_builder.scenes.schema import Schema
from vl_common.errors import UserError
from vl_common.files import kinds
from vl_common.files.folders import write_atomic
from vl_common.files.formats import MANIFEST, Format, fields
from vl_common.models.hub import is_hub_name, loading_model


class CurvePoint(TypedDict):
    """One validation during a stage's training."""

    step: int
    loss: float
    """The mean training loss since the point before."""
    validation: dict[str, float]
    """Scores in percent, by name."""


class History(TypedDict):
    """How a stage was trained, as its curve.json stores it."""

    schedule: dict[str, float]
    seconds: int
    ran_in: NotRequired[list[str]]
    """Each precision and device that the stage trained with."""
    points: list[CurvePoint]


class RunSettings(TypedDict):
    """What a run was asked to do."""

    preset: dict[str, Any]
    """Every field of its `Preset`."""
    seed: int
    config: str
    dataset: str
    """The dataset's fingerprint."""


class RunManifest(TypedDict):
    """A run's manifest.json."""

    settings: RunSettings
    versions: dict[str, str]
    command: NotRequired[str | None]
    schema: NotRequired[Any]
    designer: NotRequired[str]
    """It is "rules" in a run that has no T5."""
    custom_grounders: NotRequired[dict[str, str]]
    stage_seeds: NotRequired[dict[str, int]]
    """The seed of each stage that was taken over from another run."""
    changed_settings: NotRequired[list[str]]
    """The settings that the user chose, as opposed to those that the preset gave."""
    checksums_of_sources: NotRequired[dict[str, str]]
    """A hash of each local model that training starts from, by its setting."""
    model_files: NotRequired[list[str]]
    """The files of the model at the run's root, which plain transformers loads."""
    model_grounder: NotRequired[str]
    """The grounder in that model."""
    is_saved_copy: NotRequired[bool]
    """Whether `save_pretrained` wrote the folder, and so may write it again."""
    is_general_copy: NotRequired[bool]
    """Whether that folder holds a run's general stages. They are then named `prompt`, `cloze` and `mdetr-tie`."""


RUN = kinds.TRAINING_RUN
CURVE = Format("TIE learning curve", 1, record=fields(points=list[CurvePoint]))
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
GENERAL_ARM = "general"
"""The arm of the stages that make up the published model, which reads any wording. No table of the paper's has it."""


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
        return self.arm in ("tie", "refplus-tie", GENERAL_ARM)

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
GENERAL_STAGES = tuple(Stage(family, GENERAL_ARM) for family in ("prompt", "cloze", "mdetr"))
GENERAL_PROMPT, GENERAL_CLOZE, GENERAL_GROUNDER = GENERAL_STAGES
GENERAL_STARTS = {GENERAL_CLOZE: CLOZE, GENERAL_GROUNDER: Stage("mdetr", "tie")}
"""The stage from whose weights each of these general stages starts."""
GENERAL_ROLES = {GENERAL_PROMPT: PROMPT, **GENERAL_STARTS}
"""The stage whose place each general stage takes in a saved copy, so that every command reads the copy as a run."""


def arms_of(families: Iterable[str], arms: Sequence[str] = ARMS) -> list[Stage]:
    """List the stage of every arm, for each family of grounders in turn."""
    return [Stage(family, arm) for family in families for arm in arms]


GROUNDER_STAGES = tuple(arms_of(GROUNDER_FAMILIES))
STAGES = (DETECTOR, PROMPT, CLOZE, *GROUNDER_STAGES)
EXTRA_STAGES = (ALPHABETICAL_CLOZE, Stage("mdetr", "refplus"), *arms_of(["vltvg"], REFPLUS_ARMS))
"""The stages that `tie reproduce` adds for the paper's further tables."""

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
    """The folder of a training run, with its manifest."""

    folder: Path
    manifest: RunManifest
    named_grounders: Mapping[str, str] = field(default_factory=dict)
    """By family, the `file.py:Class` of each grounder of the user's own that may be run."""

    @classmethod
    def open(cls, name: str | Path | None, grounder: str | Sequence[str] | None = None) -> "TrainingRun":
        """Open a folder, a Hub repository, or for None the models that come with the package.

        `grounder` names the code of the user's own grounders in it. Without that, they cannot be loaded.
        """
        folder = BUNDLED if name is None else Path(name)
        if is_hub_name(str(name)):
            folder = _download_stages(str(name))
        run = cls(folder, cast(RunManifest, RUN.read_manifest(folder)), by_family(grounder))
        for family, code in run.named_grounders.items():
            if family not in run.families:
                raise UserError(f"`grounder` {code} was not trained in {name or 'the bundled run'}")
        return run

    def write_manifest(self) -> None:
        write_atomic(self.folder / MANIFEST, RUN.dumps(self.manifest))

    @property
    def preset(self) -> str:
        """The name of its preset."""
        return self.manifest["settings"]["preset"]["name"]

    @property
    def reads_pixels(self) -> bool:
        """Whether its models see the image itself, and not a detector's tokens."""
        return not self.manifest["settings"]["preset"].get("small")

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
        """The families of grounder that it may hold. Each has a stage for each arm, such as `mdetr-tie`."""
        return (*GROUNDER_FAMILIES, *self.custom_grounders)

    def stages(self) -> list[Stage]:
        """List the trained stages in order, without those that only `tie reproduce` adds."""
        return list(filter(self.has, (DETECTOR, PROMPT, CLOZE, *arms_of(self.families))))

    def grounders(self) -> list[Stage]:
        """List the trained grounders that can be loaded."""
        return list(filter(self.has, arms_of((*GROUNDER_FAMILIES, *self.named_grounders))))

    def left_out(self) -> list[str]:
        """List the `file.py:Class` of each trained grounder that cannot be loaded, as its code was not named."""
        trained = {stage.family for stage in self.stages()} - set(self.named_grounders)
        return [code for family, code in self.custom_grounders.items() if family in trained]

    def has(self, stage: Stage) -> bool:
        """Say whether this stage has finished its training."""
        return (self.folder / stage).is_dir()

    def stage(self, stage: Stage) -> Path:
        """Return the folder of a stage, which must have been trained."""
        if self.has(stage):
            return self.folder / stage
        if self.folder == BUNDLED:
            raise UserError(f"the bundled models include no {stage}: train a run with tie train, and name it")
        raise UserError(f"{self.folder} has no trained {stage}: first run `tie train --stage {stage}`")

    def history(self, stage: Stage) -> History:
        """Read how a stage was trained."""
        return cast(History, CURVE.read(self.stage(stage) / kinds.CURVE_FILE))

    def curve(self, stage: Stage) -> list[CurvePoint]:
        """Read a stage's learning curve."""
        return self.history(stage)["points"]

    def parameters(self, stage: Stage) -> int:
        """Count the numbers that a stage's weights hold."""
        count = 0
        for path in self.stage(stage).glob("model*.safetensors"):
            with loading_model(path), safe_open(path, "numpy") as weights:
                count += sum(math.prod(weights.get_slice(key).get_shape()) for key in weights.keys())  # noqa: SIM118
        return count

    def all_parameters(self) -> dict[str, int]:
        """Count the parameters of each trained stage, by its name."""
        return {stage.name: self.parameters(stage) for stage in self.stages()}

    def _best(self, families: Sequence[str]) -> Stage:
        """Choose among the trained grounders of the first arm that has any, by their last validation score."""
        for arm in ("tie", "implicit", "explicit"):
            trained = list(filter(self.has, arms_of(families, [arm])))
            if len(trained) > 1:
                return max(trained, key=lambda stage: self.curve(stage)[-1]["validation"]["accuracy"])
            if trained:
                return trained[0]
        return Stage(families[0], "tie")

    def best_grounder(self) -> str:
        """Name the family of the default grounder."""
        return self.default_grounder().family

    def default_grounder(self, name: str | None = None) -> Stage:
        """Choose the grounder that answers for the run. It may not have been trained yet.

        Args:
            name: A stage such as "mdetr-implicit", or a family to choose from. The default chooses from ours.

        Returns:
            The `tie` arm with the higher validation score. A run with no such arm gives a grounder that works alone.
        """
        if name is None:
            return self._best(GROUNDER_FAMILIES)
        stage = Stage.named(str(name))
        arms = ("", *ARMS, GENERAL_ARM, *CONTROL_ARMS, *REFPLUS_ARMS)
        if stage.family not in GROUNDER_FAMILIES or stage.arm not in arms:
            families = " or ".join(GROUNDER_FAMILIES)
            raise UserError(f"`grounder` must be {families}, or a stage such as mdetr-implicit, not {name!r}")
        return stage if stage.arm else self._best([stage.family])

    def answering_grounder(self, name: str | None = None, designer: object = None) -> Stage:
        """Choose the grounder that answers a user's own sentences, in the pipeline and in the saved model.

        It is the general one, if the run has all of its steps and the user names neither a grounder nor a designer.
        """
        if name is None and designer is None and all(map(self.has, GENERAL_STAGES)):
            return GENERAL_GROUNDER
        return self.default_grounder(name)

    def steps_with(self, grounder: Stage) -> list[Stage]:
        """List the stages that answer a text with this grounder, in the order in which they run."""
        steps = [] if self.reads_pixels else [DETECTOR]
        if grounder.arm == GENERAL_ARM:
            steps += [GENERAL_PROMPT, GENERAL_CLOZE]
        elif grounder.reads_tie_text:
            steps += [CLOZE] if "designer" in self.manifest else [PROMPT, CLOZE]
        return [*steps, grounder]


def _download_stages(repository: str) -> Path:
    """Download a run without its code, and without the weights at its root, which repeat those of its stages."""
    from huggingface_hub import snapshot_download

    with loading_model(repository):
        return Path(snapshot_download(repository, allow_patterns=["*.json", "*/*.safetensors", "*.txt"]))

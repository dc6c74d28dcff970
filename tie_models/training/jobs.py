"""The jobs of a run, and what each one waits for. A job's `str` is its name in messages."""

from dataclasses import dataclass

from clevr_implicit_builder.scenes.vocabulary import SPLITS
from tie_models.presets import Preset
from tie_models.runs import CONTROL_ARMS, EXTRA_STAGES, FAMILIES, GROUNDER_STAGES, STAGES, grounder_stage
from vl_common.errors import UserError

FITTING = ("train", "validation")
"""The splits that training sees."""
SCORED = ("validation", "test")


@dataclass(frozen=True)
class Train:
    stage: str

    def __str__(self) -> str:
        return self.stage


@dataclass(frozen=True)
class Detect:
    """Cache the detector's tokens for a split."""

    split: str

    def __str__(self) -> str:
        return f"objects:{self.split}"


@dataclass(frozen=True)
class DetectForRefplus:
    """Cache the tokens of the images that only single-referent expressions use."""

    def __str__(self) -> str:
        return "refplus-objects:"


@dataclass(frozen=True)
class DesignPrompts:
    """Cache the prompt for each text."""

    refplus: bool = False

    def __str__(self) -> str:
        return "refplus-prompts:" if self.refplus else "prompts:"


@dataclass(frozen=True)
class FillTexts:
    """Cache TIE's explicit texts, which the `tie` arms train on."""

    refplus: bool = False

    def __str__(self) -> str:
        return "refplus-texts:" if self.refplus else "texts:"


@dataclass(frozen=True)
class Report:
    split: str

    def __str__(self) -> str:
        return f"report:{self.split}"


Job = Train | Detect | DetectForRefplus | DesignPrompts | FillTexts | Report
Plan = dict[Job, list[Job]]
"""Each job and the jobs that it waits for, with the most urgent first."""


def control_stages(preset: Preset) -> list[str]:
    """The full-size cloze model has no loss on the pair, so there is nothing for `paired` to match."""
    arms = CONTROL_ARMS if preset.small else CONTROL_ARMS[:1]
    return [grounder_stage(arm, family) for family in FAMILIES for arm in arms]


def prerequisites(preset: Preset) -> Plan:
    """Every job that a run of this preset can do."""
    needs: Plan = {}
    detections: dict[str, list[Job]] = {split: [Detect(split)] if preset.small else [] for split in SPLITS}
    if preset.small:
        needs[Train("detector")] = []
        needs |= {Detect(split): [Train("detector")] for split in SPLITS}
    scenes = [] if preset.dealt_rows else [job for split in FITTING for job in detections[split]]
    designer: list[Job] = [] if preset.rule_prompts else [Train("prompt")]

    needs |= {job: [] for job in designer}
    needs[DesignPrompts()] = designer
    needs[Train("cloze")] = scenes
    needs[FillTexts()] = [DesignPrompts(), Train("cloze")]
    needs[DesignPrompts(refplus=True)] = designer
    needs[DetectForRefplus()] = [job for split in SPLITS for job in detections[split]]
    needs[FillTexts(refplus=True)] = [DesignPrompts(refplus=True), DetectForRefplus(), Train("cloze")]

    inputs: dict[str, list[Job]] = {
        "tie": [FillTexts()],
        "refplus": [DetectForRefplus()],
        "refplus-tie": [FillTexts(refplus=True)],
    }
    for stage in (*GROUNDER_STAGES, *control_stages(preset), *EXTRA_STAGES):
        arm = stage.partition("-")[2]
        needs[Train(stage)] = inputs.get(arm, scenes)
    prompts: list[Job] = [] if preset.rule_prompts else [*designer, DesignPrompts()]
    for split in SCORED:
        needs[Report(split)] = [*prompts, Train("cloze"), *map(Train, GROUNDER_STAGES), *detections[split]]
    return needs


def as_job(job: Job | str, preset: Preset) -> Job:
    """A job itself, or the one with that name."""
    by_name = {str(known): known for known in prerequisites(preset)}
    if str(job) not in by_name:
        raise UserError(f"the preset {preset.name} has no job {str(job)!r}")
    return by_name[str(job)]


def jobs_for(stage: str | None, preset: Preset) -> list[Job]:
    """What `--stage` asks for. None is the whole run."""
    possible = prerequisites(preset)
    stages = [name for name in STAGES if Train(name) in possible]
    grounders = preset.grounders or GROUNDER_STAGES
    reports: list[Job] = [Report(split) for split in SCORED]
    if stage is None:
        before_grounding = [name for name in stages if name not in GROUNDER_STAGES]
        return [*map(Train, before_grounding), *map(Train, grounders), *reports]
    if stage == "report":
        return reports
    if stage == "grounding":
        return [Train(name) for name in grounders]
    if stage in FAMILIES:
        return [Train(name) for name in GROUNDER_STAGES if name.startswith(stage)]
    if Train(stage) not in possible:
        choices = ", ".join([*stages, "grounding", "report", *FAMILIES])
        raise UserError(f"--stage must be one of {choices}, not {stage!r}")
    return [Train(stage)]

"""The jobs of a run, and what each one waits for.

`refplus` marks work on single-referent expressions, such as those of CLEVR-Ref+, which only `tie reproduce` needs.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from clevr_implicit_builder.scenes.vocabulary import SPLITS
from tie_models.presets import Preset
from tie_models.runs import (
    ARMS,
    CONTROL_ARMS,
    EXTRA_STAGES,
    GROUNDER_FAMILIES,
    GROUNDER_STAGES,
    TrainingRun,
    grounder_stage,
)
from vl_common.errors import UserError

FITTING = ("train", "validation")
"""The splits that training sees."""
SCORED = ("validation", "test")


@dataclass(frozen=True)
class Train:
    stage: str


@dataclass(frozen=True)
class Detect:
    """Cache the detector's tokens for a split."""

    split: str
    refplus: bool = False


@dataclass(frozen=True)
class DesignPrompts:
    """Cache the prompt for each text."""

    refplus: bool = False


@dataclass(frozen=True)
class FillTexts:
    """Cache TIE's explicit texts, which the `tie` arms train on."""

    refplus: bool = False


@dataclass(frozen=True)
class Report:
    """Score the run on a split."""

    split: str


Job = Train | Detect | DesignPrompts | FillTexts | Report
Plan = dict[Job, list[Job]]
"""Each job and the jobs that it waits for, with the most urgent first."""


def control_stages(preset: Preset) -> list[str]:
    """The full-size cloze model has no loss on the pair, so there is nothing for `paired` to match."""
    arms = CONTROL_ARMS if preset.small else CONTROL_ARMS[:1]
    return [grounder_stage(arm, family) for family in GROUNDER_FAMILIES for arm in arms]


def _arms(families: Iterable[str]) -> list[Train]:
    return [Train(grounder_stage(arm, family)) for family in families for arm in ARMS]


def _prerequisites(preset: Preset, custom: Collection[str]) -> Plan:
    """Every job that a run of this preset can do, with these `custom` families of grounder."""

    def detections(splits: Sequence[str], refplus: bool = False) -> list[Job]:
        return [Detect(split, refplus) for split in splits if preset.small]

    scenes = [] if preset.dealt_rows else detections(FITTING)
    designer: list[Job] = [] if preset.rule_prompts else [Train("prompt")]
    needs: Plan = {Train("detector"): []} if preset.small else {}
    needs |= {job: [Train("detector")] for job in detections(SPLITS)}
    needs |= {job: [] for job in designer}
    needs[DesignPrompts()] = designer
    needs[Train("cloze")] = scenes
    needs[FillTexts()] = [DesignPrompts(), Train("cloze"), *scenes]
    needs[DesignPrompts(refplus=True)] = designer
    needs |= {Detect(split, refplus=True): [Detect(split)] for split in SPLITS if preset.small}
    needs[FillTexts(refplus=True)] = [DesignPrompts(refplus=True), Train("cloze"), *detections(SPLITS, refplus=True)]

    inputs: dict[str, list[Job]] = {
        "tie": [FillTexts()],
        "refplus": detections(SPLITS, refplus=True),
        "refplus-tie": [FillTexts(refplus=True)],
    }
    grounders = _arms([*GROUNDER_FAMILIES, *custom])
    for job in (*grounders, *map(Train, [*control_stages(preset), *EXTRA_STAGES])):
        needs[job] = inputs.get(job.stage.partition("-")[2], scenes)
    prompts: list[Job] = [] if preset.rule_prompts else [*designer, DesignPrompts()]
    for split in SCORED:
        needs[Report(split)] = [*prompts, Train("cloze"), *grounders, *detections([split])]
    return needs


def jobs_for(stage: str | None, preset: Preset, custom: Collection[str] = ()) -> list[Job]:
    """The jobs that a user's `stage` stands for. None is the whole run."""
    possible, families = _prerequisites(preset, custom), [*GROUNDER_FAMILIES, *custom]
    first = [Train(name) for name in ("detector", "prompt", "cloze") if Train(name) in possible]
    grounders = [*map(Train, preset.grounders or GROUNDER_STAGES), *_arms(custom)]
    reports = [Report(split) for split in SCORED]
    if stage is None:
        return [*first, *grounders, *reports]
    choices: dict[str, Sequence[Job]] = {job.stage: [job] for job in (*first, *_arms(families))}
    choices |= {"grounding": grounders, "report": reports, **{family: _arms([family]) for family in families}}
    if stage not in choices and Train(stage) not in possible:
        raise UserError(f"`stage` must be one of {', '.join(choices)}, not {stage!r}")
    return list(choices.get(stage, [Train(stage)]))


def make_plan(run: TrainingRun, preset: Preset, wanted: Sequence[Job]) -> Plan:
    """Plan the wanted jobs that are not done, and the caches that they need. Other stages must exist already."""
    needs, planned = _prerequisites(preset, run.named_grounders), set[Job]()
    queue = [job for job in wanted if not (isinstance(job, Train) and run.has(job.stage))]
    while queue:
        job = queue.pop()
        planned.add(job)
        for need in needs[job]:
            if not isinstance(need, Train):
                queue.append(need)
            elif need not in wanted and not isinstance(job, Report):  # a report scores whichever grounders exist
                run.stage(need.stage)
    return {job: [need for need in needs[job] if need in planned] for job in needs if job in planned}

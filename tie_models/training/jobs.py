"""The jobs of a run, and what each one waits for.

`refplus` marks work on single-referent expressions, such as those of CLEVR-Ref+, which only `tie reproduce` needs.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from clevr_implicit_builder.scenes.vocabulary import SPLITS
from tie_models.presets import Preset
from tie_models.runs import (
    CLOZE,
    CONTROL_ARMS,
    DETECTOR,
    EXTRA_STAGES,
    GENERAL_ARM,
    GENERAL_PROMPT,
    GENERAL_STAGES,
    GENERAL_STARTS,
    GROUNDER_FAMILIES,
    GROUNDER_STAGES,
    PROMPT,
    Stage,
    TrainingRun,
    arms_of,
)
from vl_common.errors import UserError

FITTING = ("train", "validation")
"""The splits that training sees."""
SCORED = ("validation", "test")
"""The splits that a finished run is scored on."""


@dataclass(frozen=True)
class Train:
    """Train one stage."""

    stage: Stage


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
    """Score the run's arms on a split, or with `general` the model that its general stages make up."""

    split: str
    general: bool = False

    @property
    def folder(self) -> str:
        """The name of its folder among the run's results."""
        return f"{GENERAL_ARM}-{self.split}" if self.general else self.split


Job = Train | Detect | DesignPrompts | FillTexts | Report
Plan = dict[Job, list[Job]]
"""Each job and the jobs that it waits for, with the most urgent first."""
GENERAL_REPORT = Report("test", general=True)
GENERAL_JOBS = (*map(Train, GENERAL_STAGES), GENERAL_REPORT)
"""The jobs that make the published model, and score it."""


def control_stages(preset: Preset) -> list[Stage]:
    """List the controls. There is no `paired` arm at full size, where the cloze model has no loss on the pair."""
    return arms_of(GROUNDER_FAMILIES, CONTROL_ARMS if preset.small else ["matched"])


def _every_arm(families: Iterable[str]) -> list[Train]:
    return list(map(Train, arms_of(families)))


def _prerequisites(preset: Preset, custom: Collection[str]) -> Plan:
    """List every job that a run of this preset can do, with these `custom` families of grounder."""

    def detections(splits: Sequence[str], refplus: bool = False) -> list[Job]:
        return [Detect(split, refplus) for split in splits if preset.small]

    scenes = [] if preset.synthetic_rows else detections(FITTING)
    designer: list[Job] = [] if preset.rule_prompts else [Train(PROMPT)]
    needs: Plan = {Train(DETECTOR): []} if preset.small else {}
    needs |= {job: [Train(DETECTOR)] for job in detections(SPLITS)}
    needs |= {job: [] for job in designer}
    needs[DesignPrompts()] = designer
    needs[Train(CLOZE)] = scenes
    needs[FillTexts()] = [DesignPrompts(), Train(CLOZE), *scenes]
    needs[DesignPrompts(refplus=True)] = designer
    needs |= {Detect(split, refplus=True): [Detect(split)] for split in SPLITS if preset.small}
    needs[FillTexts(refplus=True)] = [DesignPrompts(refplus=True), Train(CLOZE), *detections(SPLITS, refplus=True)]

    grounders = _every_arm([*GROUNDER_FAMILIES, *custom])
    for job in (*grounders, *map(Train, [*control_stages(preset), *EXTRA_STAGES])):
        if job.stage.reads_tie_text:
            needs[job] = [FillTexts(job.stage.reads_refplus)]
        else:
            needs[job] = detections(SPLITS, refplus=True) if job.stage.reads_refplus else scenes
    if preset.trains_general_stages:
        needs[Train(GENERAL_PROMPT)] = []
        needs |= {Train(stage): [Train(start), *scenes] for stage, start in GENERAL_STARTS.items()}
        needs[GENERAL_REPORT] = [*map(Train, GENERAL_STAGES), *detections([GENERAL_REPORT.split])]
    prompts: list[Job] = [] if preset.rule_prompts else [*designer, DesignPrompts()]
    for split in SCORED:
        needs[Report(split)] = [*prompts, Train(CLOZE), *grounders, *detections([split])]
    return needs


def jobs_for(stage: str | None, preset: Preset, custom: Collection[str] = ()) -> list[Job]:
    """List the jobs that a user's `stage` stands for. None stands for the whole run."""
    possible, families = _prerequisites(preset, custom), [*GROUNDER_FAMILIES, *custom]
    first = [job for job in map(Train, (DETECTOR, PROMPT, CLOZE)) if job in possible]
    ours = map(Stage.named, preset.grounders) if preset.grounders else GROUNDER_STAGES
    grounders = [*map(Train, ours), *_every_arm(custom)]
    reports = [Report(split) for split in SCORED]
    general = [job for job in GENERAL_JOBS if job in possible]
    if stage is None:
        return [*first, *grounders, *reports, *general]
    choices: dict[str, Sequence[Job]] = {job.stage.name: [job] for job in (*first, *_every_arm(families))}
    choices |= {"grounding": grounders, "report": reports, **{family: _every_arm([family]) for family in families}}
    if general:
        choices[GENERAL_ARM] = general
    if stage in choices:
        return list(choices[stage])
    if (job := Train(Stage.named(stage))) not in possible:
        raise UserError(f"`stage` must be one of {', '.join(choices)}, not {stage!r}")
    return [job]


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

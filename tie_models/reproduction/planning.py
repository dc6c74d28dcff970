"""What a study trains, and with which seeds. It imports no heavy library, so that a bad option is refused quickly."""

from collections.abc import Collection, Sequence

from tie_models.presets import Preset
from tie_models.runs import EXTRA_STAGES, GROUNDER_FAMILIES, arms_of
from tie_models.training.jobs import GENERAL_JOBS, Job, Report, Train, control_stages, jobs_for
from tie_models.training.options import RunOptions
from vl_common.errors import UserError

MAX_SEEDS = 20


def chosen_seeds(seed: int, seeds: int | Sequence[int]) -> list[int]:
    """List the seeds, with the run's own first. `seeds` counts from `seed`, or names them all."""
    count = seeds if isinstance(seeds, int) else len(seeds)
    if not 1 <= count <= MAX_SEEDS:
        raise UserError(f"`seeds` must be from 1 to {MAX_SEEDS} seeds, not {count}")
    if isinstance(seeds, int):
        return list(range(seed, seed + seeds))
    if len(set(seeds)) < count:
        raise UserError("`seeds` names a seed twice")
    if seed not in seeds:
        raise UserError(f"`seeds` must include the run's own seed, {seed}, which `seed` sets")
    return [seed, *(other for other in seeds if other != seed)]


def _papers_jobs(preset: Preset, custom: Collection[str] = ()) -> list[Job]:
    """List a whole run's jobs, without those of the published model, which no table of the paper's needs."""
    return [job for job in jobs_for(None, preset, custom) if job not in GENERAL_JOBS]


def study_jobs(options: RunOptions) -> list[Job]:
    """List the jobs of a study's first seed: a whole run, the controls, and the stages of the further tables."""
    preset = options.asked_preset
    further = map(Train, [*control_stages(preset), *EXTRA_STAGES])
    return [*_papers_jobs(preset, options.custom_grounders), *further]


def headline_jobs(preset: Preset) -> list[Job]:
    """List the jobs of each further seed, which are only those that the headline needs."""
    before = [job for job in _papers_jobs(preset) if isinstance(job, Train) and not job.stage.is_grounder]
    compared = [*arms_of(GROUNDER_FAMILIES, ["implicit", "tie"]), *control_stages(preset)]
    return [*before, *map(Train, compared), Report("test")]

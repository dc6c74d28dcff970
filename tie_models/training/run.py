"""Trains TIE stage by stage, then scores it."""

import json
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs

from clevr_implicit_builder.dataset import load_splits, read_manifest
from clevr_implicit_builder.vocabulary import SPLITS
from hub_cards.provenance import versions
from tie_models.checkpoints import load_model, quiet_transformers
from tie_models.cloze.filler import Filler
from tie_models.evaluation import evaluate
from tie_models.examples import Examples
from tie_models.perception.detector import Detector
from tie_models.predictions import design, fill_prompts
from tie_models.presets import Preset, get_preset
from tie_models.prompt.designer import T5Designer
from tie_models.runs import RUN, STAGES, Run
from tie_models.sharing import use_all_cores
from tie_models.training.cache import cached_objects, cached_texts
from tie_models.training.curves import plot_curves
from tie_models.training.detector_task import detector_task
from tie_models.training.loop import Task, fit
from tie_models.training.prompt_task import prompt_task
from tie_models.training.token_tasks import Seen, cloze_task, grounder_task
from vl_common.console import note
from vl_common.errors import UserError
from vl_common.folders import check_destination, claim_folder, exclusive
from vl_common.seeds import derive_seed

DEFAULT_DATA = "clevr-implicit"
SMOKE_IMAGES = 20
REPORT = "report"


class Stages:
    """Makes each stage's task from the stages before it. The test split plays no part."""

    def __init__(self, run: Run, preset: Preset, splits: Mapping[str, Examples], device: torch.device) -> None:
        self.run, self.preset, self.splits, self.device = run, preset, splits, device

    def objects(self, split: str) -> dict[str, torch.Tensor]:
        def detect() -> dict[str, torch.Tensor]:
            return self.splits[split].detect(load_model(Detector, self.run.stage("detector")).to(self.device))

        return cached_objects(self.run, split, detect)

    @cached_property
    def seen(self) -> dict[str, Seen]:
        found = {split: self.objects(split) for split in self.splits}
        return {
            split: Seen(rows, [found[split][name] for name in rows.column("image_id")])
            for split, rows in self.splits.items()
        }

    @cached_property
    def _prompts(self) -> dict[str, str]:
        designer = T5Designer.from_pretrained(self.run.stage("prompt"))
        designer.model.to(self.device)
        texts = [text for examples in self.splits.values() for text in examples.column("expression")]
        return dict(zip(texts, design(designer, texts), strict=True))

    def _texts(self, arm: str, split: str) -> list[str]:
        def transform() -> list[str]:
            filler = Filler.from_pretrained(self.run.stage("cloze"))
            filler.model.to(self.device)
            prompts = [self._prompts[text] for text in self.splits[split].column("expression")]
            return [filling.explicit for filling in fill_prompts(filler, prompts, self.seen[split].scenes)]

        if arm == "tie":
            return cached_texts(self.run, split, transform)
        return self.splits[split].column("expression" if arm == "implicit" else "explicit")

    def task(self, stage: str, seed: int) -> Task:
        family, _, arm = stage.partition("-")
        inputs: list[Any] = list((self.splits if family in ("detector", "prompt") else self.seen).values())
        inputs += [self._texts(arm, split) for split in self.splits] if arm else []
        torch.manual_seed(derive_seed("weights", seed, family))  # the arms start from the same weights
        makers: dict[str, Any] = {
            "detector": detector_task,
            "prompt": prompt_task,
            "cloze": cloze_task,
            "mdetr": grounder_task,
        }
        return makers[family](self.preset, *inputs)


def _wanted_stages(stage: str | None) -> list[str]:
    if stage is None:
        return [*STAGES, REPORT]
    if stage == "grounding":
        return [name for name in STAGES if "-" in name]
    if stage not in (*STAGES, REPORT):
        raise UserError(f"--stage must be one of {', '.join(STAGES)}, grounding or {REPORT}, not {stage!r}")
    return [stage]


def _dataset(data: str | Path, preset: Preset, out: Path, accelerator: Accelerator) -> str | Path:
    """Build the default dataset if it is missing. The smoke preset gets a tiny one of its own."""
    if str(data) != DEFAULT_DATA or Path(data).exists():
        return data
    folder, images = (
        (out.with_name(f"{out.name}-data"), SMOKE_IMAGES) if preset.prompt_model is None else (Path(data), None)
    )
    if accelerator.is_main_process and not folder.exists():
        from clevr_implicit_builder.build import build_dataset

        note(f"There is no dataset at {data}, so one is being built at {folder}")
        build_dataset(folder, images=images)
    return folder


def _open_run(out: Path, settings: dict[str, Any]) -> Run:
    settings = json.loads(json.dumps(settings))
    libraries = versions("torch", "transformers", "accelerate", "datasets")
    manifest = claim_folder(out, RUN, {"settings": settings, "versions": libraries})
    if changed := [name for name in settings if manifest["settings"].get(name) != settings[name]]:
        raise UserError(f"{out} holds a run with a different {' and '.join(changed)}: choose another --out")
    return Run(out, manifest)


def train(
    data: str | Path = DEFAULT_DATA,
    out: str | Path = "runs/tie",
    *,
    preset: str | Preset = "cpu",
    stage: str | None = None,
    seed: int = 0,
    budget: float = 1.0,
) -> dict[str, Any] | None:
    """Train whatever `out` still lacks, and score it on the validation and test splits.

    Call it again after a kill: finished stages stay, and the unfinished one resumes.

    Args:
        stage: Run only this stage. `grounding` stands for the three grounders, and `report` only scores.
        budget: Multiplies every stage's steps.

    Returns:
        The test results on the main process, when the report ran. Otherwise None.
    """
    out, preset, wanted = Path(out), get_preset(preset).scaled(budget), _wanted_stages(stage)
    quiet_transformers()
    # ViLT's pooler and patch embedding get no gradient.
    accelerator = Accelerator(kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)])
    main, threads = accelerator.is_main_process, use_all_cores()
    with accelerator.main_process_first():
        check_destination(out, RUN, overwrite=True)
        if preset.prompt_model and "prompt" in wanted and not (out / "prompt").is_dir():
            T5Designer.from_pretrained(preset.prompt_model)  # fail now, not after the detector has trained
        data = _dataset(data, preset, out, accelerator)
        loaded = load_splits(data)
        if missing := [split for split in SPLITS if split not in loaded]:
            raise UserError(f"{data} has no {' or '.join(missing)} split")
        splits = {split: Examples(loaded[split]) for split in ("train", "validation")}
        fingerprint = (read_manifest(data) or {}).get("fingerprint") or f"{derive_seed(*splits['train'].rows):016x}"
        run = _open_run(out, {"preset": asdict(preset), "seed": seed, "dataset": fingerprint})
    stages = Stages(run, preset, splits, accelerator.device)
    with exclusive(out) if main else nullcontext():
        if main:
            note(
                f"Preset {preset.name} on {accelerator.device}; "
                f"processes: {accelerator.num_processes}; threads in each: {threads}"
            )
        for name in (name for name in wanted if name != REPORT):
            if not run.has(name):
                fit(stages.task(name, seed), out / name, accelerator, seed)
            elif main:
                note(f"{name} is already trained; delete {out / name} to train it again")
        if main:
            plot_curves(run)
        if REPORT not in wanted:
            return None
        evaluate(
            data,
            out,
            split="validation",
            out=out / "results" / "validation",
            overwrite=True,
            objects=stages.objects("validation"),
        )
        results = evaluate(data, out, split="test", out=out / "results" / "test", overwrite=True)
    return results if main else None

"""Scores a trained run on a dataset."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState

from clevr_implicit_builder.dataset import load_split, read_manifest
from hub_cards.provenance import versions
from tie_models.examples import Examples
from tie_models.grounding.grounder import Grounder
from tie_models.pipeline import TiePipeline, for_inference
from tie_models.predictions import predict, with_labels
from tie_models.report import results_markdown
from tie_models.runs import ARMS, Run, grounder_stage
from tie_models.scoring import PREDICTION, score
from tie_models.sharing import use_all_cores
from vl_common.errors import UserError
from vl_common.folders import check_destination, staged_folder, write_atomic
from vl_common.formats import Format

RESULTS = Format("TIE evaluation", 1)


def evaluate(
    data: str | Path,
    model: str | Path | None = None,
    *,
    split: str = "test",
    config: str = "default",
    designer: str | Path | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    objects: Mapping[str, torch.Tensor] | None = None,
) -> dict[str, Any]:
    """Score every stage of a run, and return the results. Under `accelerate launch` the processes share the work.

    Args:
        model: A run's folder or Hub name; by default the bundled models.
        out: A folder for predictions.jsonl, results.json and results.md.
        objects: The run's detections for this split by `image_id`, if they are at hand.
    """
    run, state = Run.open(model), PartialState()
    if out:
        check_destination(Path(out), RESULTS, overwrite)
    dataset = load_split(data, split, config)
    if not {"image", "prompt"} <= set(dataset.column_names):
        raise UserError(f"--config: {config} holds no implicit expressions with images")
    use_all_cores()
    examples = Examples(dataset)
    pipeline = TiePipeline.from_pretrained(run.folder, designer=designer, device=state.device)
    grounders = {
        arm: Grounder.from_pretrained(run.stage(grounder_stage(arm))) for arm in ARMS if run.has(grounder_stage(arm))
    }
    for grounder in grounders.values():
        for_inference(grounder.model, state.device)
    predicted = predict(pipeline, grounders, examples, objects or examples.detect(pipeline.detector))
    records = [
        PREDICTION.stamp(with_labels(row, answers)) for row, answers in zip(examples.rows, predicted, strict=True)
    ]
    settings = {
        "data": Path(data).resolve().name if Path(data).exists() else str(data),
        "fingerprint": (read_manifest(data) or {}).get("fingerprint"),
        "config": config,
        "split": split,
        "preset": run.preset,
        "designer": pipeline.designer.name,
        "training": run.manifest["settings"],
    }
    libraries = versions("torch", "transformers", "accelerate", "datasets")
    results = RESULTS.stamp({**settings, "rows": len(records), "versions": libraries, "scores": score(records)})
    if out and state.is_main_process:
        with staged_folder(Path(out), RESULTS, settings, overwrite) as stage:
            write_atomic(stage.result / "predictions.jsonl", "".join(json.dumps(record) + "\n" for record in records))
            write_atomic(stage.result / "results.json", json.dumps(results, indent=2) + "\n")
            write_atomic(stage.result / "results.md", results_markdown(results))
    state.wait_for_everyone()
    return results

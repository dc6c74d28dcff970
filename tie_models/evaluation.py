"""Scores a trained run on a dataset."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tie_models.data.examples import SplitWithDetections
from tie_models.data.leakage import rows_trained_on
from tie_models.data.splits import UNANSWERABLE, describe_data, load_examples, run_for, sampled, usual_split
from tie_models.measures.labels import add_learned_shortcut
from tie_models.measures.scoring import PREDICTION, score
from tie_models.modeling.batches import use_all_cores
from tie_models.outputs.example_pages import examples_page
from tie_models.outputs.report import results_markdown
from tie_models.outputs.results_folder import note_dataset, write_results
from tie_models.predictions import predict, with_labels
from tie_models.predictor.pipeline import TiePipeline, load_grounder
from tie_models.runs import ARMS, FAMILIES, checked_arm, grounder_stage
from vl_common.errors import UserError
from vl_common.files import kinds
from vl_common.files.folders import check_destination, write_atomic
from vl_common.models.processes import process_group
from vl_common.provenance import versions

RESULTS = kinds.RUN_EVALUATION


def evaluate(
    data: str | Path,
    model: str | Path | None = None,
    *,
    split: str | None = None,
    config: str = "default",
    designer: str | Path | None = None,
    text: str | None = None,
    limit: int | None = None,
    name: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    page: str | Path | None = None,
    objects: Mapping[str, torch.Tensor] | None = None,
    prompts: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Score every stage of a run, and return the results. Under `accelerate launch` the processes share the work.

    Args:
        model: A run's folder or Hub name; by default the bundled models.
        split: By default `test`, or `validation` in a dataset without one.
        text: Score only the grounders of this arm: implicit, tie or explicit.
        limit: Score only a seeded sample of this many rows.
        name: What reports and comparisons call the run.
        out: A folder for predictions.jsonl, results.json, results.md and a card.
        page: An HTML file that shows some of the predictions on their images.
        objects: The run's detections for this split by `image_id`, if they are at hand.
        prompts: Its designer's prompts by expression, as far as they are at hand.
    """
    if config == UNANSWERABLE:
        raise UserError(f"TIE itself never declines: `evaluate_model` scores a run's predictor on the {config} config")
    run, team = run_for(data, model, "--model"), process_group()
    if text is not None:
        run.stage(grounder_stage(checked_arm(text), run.best_grounder()))
    if out:
        check_destination(Path(out), RESULTS, overwrite)
    if page and Path(page).suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--examples needs an .html file, not {page}")
    split = split or usual_split(data, config)
    examples = sampled(load_examples(data, split, config), limit)
    use_all_cores()
    device = torch.device(team.own_device())
    pipeline = TiePipeline.from_pretrained(run.folder, designer=designer, device=device)
    grounders = {
        (family, arm): partial(load_grounder, run, grounder_stage(arm, family), device)
        for family in FAMILIES
        for arm in ARMS
        if run.has(grounder_stage(arm, family)) and text in (None, arm)
    }
    detected = (
        SplitWithDetections(examples, objects) if objects else SplitWithDetections.by(pipeline.detector, examples)
    )
    predicted = predict(pipeline.designer, pipeline.filler, grounders, detected, run.schema, prompts)
    records = [
        PREDICTION.stamp(with_labels(row, answers)) for row, answers in zip(examples.rows, predicted, strict=True)
    ]
    if run.schema.photographs:  # CLEVR's is in the audit
        add_learned_shortcut([record["label"] for record in records], examples.rows, data, split)
    results = RESULTS.stamp(
        {
            **describe_data(data, split, config, limit),
            "name": name,
            "preset": run.preset,
            "parameters": run.all_parameters(),
            "designer": pipeline.designer.name,
            "best_grounder": run.best_grounder(),
            "training": run.manifest["settings"],
            "rows": len(records),
            "rows_trained_on": rows_trained_on(run, examples.rows),
            "versions": versions("torch", "transformers", "accelerate", "datasets"),
            "scores": score(records),
        }
    )
    if out and team.is_main:
        with_card = Path(out).resolve().parent != (run.folder / kinds.RESULTS_FOLDER).resolve()  # the run's covers it
        write_results(Path(out), RESULTS, records, results, results_markdown(results), overwrite, with_card)
        note_dataset(Path(out), data)
    if page and team.is_main:
        write_atomic(Path(page), examples_page(records, examples, results))
    team.wait_for_everyone()
    return results

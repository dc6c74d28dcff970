"""Asks a model about every row of a split, and scores its boxes."""

import sys
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from clevr_implicit_builder.expressions.annotation import Row
from tie_models.data.examples import Examples
from tie_models.data.leakage import rows_trained_on
from tie_models.data.splits import UNANSWERABLE, describe_data, load_examples, run_for, sampled, usual_split
from tie_models.measures.scoring import score
from tie_models.modeling.batches import use_all_cores
from tie_models.outputs.results_folder import note_dataset, write_results
from tie_models.runs import TrainingRun, checked_arm
from tie_models.scoreboard.files.choice import Truth
from tie_models.scoreboard.hints import Attempt, likelier_format
from tie_models.scoreboard.models.interface import BoxFunction, Entry, ModelOptions, NoAnswer, Query, ScoredModel
from tie_models.scoreboard.models.prediction_files import PREDICTIONS_FILE
from tie_models.scoreboard.models.predictor import PREDICTOR
from tie_models.scoreboard.records import ANSWER, MISSING, PARSE_FAILURE, REQUEST_FAILED, groups, outcomes, record_of
from tie_models.scoreboard.report import cautions, scoreboard_markdown
from tie_models.scoreboard.scored_models import open_entry
from vl_common.console import track, warn
from vl_common.errors import UserError
from vl_common.files.folders import check_destination
from vl_common.files.kinds import SCOREBOARD, SCORES_FILE
from vl_common.models.naming import warn_of_unused
from vl_common.models.processes import process_group
from vl_common.provenance import versions

_Asked = tuple[Row, Query]


def _truths(parts: Sequence[Examples]) -> dict[str, Truth | None]:
    return {
        row["id"]: Truth(
            row.get("bbox"),
            part.sizes[row["image_id"]],
            row.get("status"),
            tuple(row[name] for name in ("expression", "prompt", "explicit") if name in row),
        )
        for part in parts
        for row in part.rows
    }


def _rewritten(
    parts: Sequence[Examples], run: TrainingRun, designer: str | Path | None
) -> tuple[list[list[str]], dict[str, Any]]:
    """TIE's explicit texts for each part, and the names of the models that wrote them."""
    from tie_models.data.examples import SplitWithDetections
    from tie_models.predictions import design, fill_prompts
    from tie_models.predictor.pipeline import TiePipeline

    use_all_cores()
    texts = []
    pipeline = TiePipeline.from_pretrained(run.folder, designer=designer, device=process_group().own_device())
    for part in parts:
        prompts = design(pipeline.designer, part.column("expression"))
        fillings = fill_prompts(pipeline.filler, prompts, SplitWithDetections.by(pipeline.detector, part))
        texts.append([filling.explicit for filling in fillings])
    trained_on = rows_trained_on(run, [row for part in parts for row in part.rows])
    return texts, {"preset": run.preset, "designer": pipeline.designer.name, "rows_trained_on": trained_on}


def _queries(part: Examples, texts: Sequence[str]) -> list[_Asked]:
    loaders = {image_id: partial(part.image, image_id) for image_id in part.column("image_id")}
    return [
        (row, Query(row["id"], loaders[row["image_id"]], part.sizes[row["image_id"]], text))
        for row, text in zip(part.rows, texts, strict=True)
    ]


def _answers(scored: ScoredModel, queries: Sequence[Query]) -> Sequence[Any]:
    if "torch" in sys.modules:  # a file or a served model has no need of it
        use_all_cores()
    if scored.answer_all:
        return scored.answer_all(queries)
    shown = track(queries, f"Asking {scored.name}", len(queries)) if process_group().is_main else queries
    return [scored.answer(query.id, query.image, query.text) for query in shown]


def _records(scored: ScoredModel, asked: Sequence[_Asked]) -> tuple[list[Row], list[Attempt]]:
    """Each process answers one stretch of the rows, and every process gets all the records."""
    team = process_group()
    share = asked[len(asked) * team.index // team.size : len(asked) * (team.index + 1) // team.size]
    answers, records, attempts = _answers(scored, [query for _, query in share]), [], []
    for (row, query), answer in zip(share, answers, strict=True):
        record, numbers = record_of(row, query, answer, scored.box_format)
        records.append(ANSWER.stamp(record))
        if numbers and "bbox" in row:
            attempts.append(Attempt(numbers, query.size, row["bbox"]))
    return team.gather(records), team.gather(attempts)


def _parts_in_file(scored: ScoredModel, parts: Sequence[Examples]) -> Sequence[Examples]:
    """A file may answer the unanswerable rows alone. The ordinary ones are then not scored, and so not all missed."""
    answered = []
    for part in parts:
        queries = [query for _, query in _queries(part, part.column("expression"))]
        answered.append(any(answer is not NoAnswer for answer in _answers(scored, queries)))
    if not answered[0]:
        raise UserError(f"{scored.name} answers none of the {UNANSWERABLE} rows; check --config")
    return parts if answered[1] else parts[:1]


def _counts(records: Sequence[Row]) -> dict[str, int]:
    """Declining is the right answer to an unanswerable row, so there it is neither missing nor a parse failure."""
    statuses = Counter(each["status"] for each in records if each["label"]["bbox"] or not each["declined"])
    scored = [each for each in records if each["status"] != REQUEST_FAILED]
    return {
        "rows": len(scored),
        "unanswerable_rows": sum(each["label"]["bbox"] is None for each in scored),
        "missing": statuses[MISSING],
        "parse_failures": statuses[PARSE_FAILURE],
        "declined": sum(each["declined"] for each in scored),
        "replies_cut_short": sum(each["cut_short"] for each in scored),
        "failed_requests": statuses[REQUEST_FAILED],
    }


def _is_unfinished(out: Path, model: object, described: dict[str, Any]) -> bool:
    """Whether `out` holds this very evaluation with failed requests, which running it again is meant to fill in."""
    try:
        earlier = SCOREBOARD.read(out / SCORES_FILE)
    except UserError:
        return False
    is_same = all(earlier.get(name) == value for name, value in {**described, "model": model}.items())
    return is_same and bool(earlier.get("failed_requests"))


def evaluate_model(
    data: str | Path,
    model: str | Path | BoxFunction | None = None,
    *,
    split: str | None = None,
    config: str = "default",
    text: str = "implicit",
    tie: str | Path | None = None,
    designer: str | Path | None = None,
    limit: int | None = None,
    name: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Score a model, and return the results. Under `accelerate launch` the processes share the rows.

    Args:
        model: A function from a Pillow image and a text to a box or None, or its name as `file.py:function`;
            a predictions file; a `transformers` zero-shot detector or chat model, by Hub name or folder; the name
            that `endpoint` serves; or a training run, as `tie predict` uses it. None is the bundled run.
        split: By default `test`, or `validation` in a dataset without one.
        config: With `unanswerable`, the split's ordinary rows are asked too, to see how often it wrongly declines.
        text: What the model reads: `implicit`, `tie`, or the true `explicit` text. For a file, what it was given.
        tie: The run that writes the `tie` text, with `designer`; by default the bundled one.
        limit: Score only a seeded sample of this many rows.
        name: What reports and comparisons call the model.
        out: A folder for predictions.jsonl, results.json, results.md and a card.
        options: The other flags of `tie evaluate`, such as `box_format`, `endpoint` and `prompt`: see `ModelOptions`.
    """
    team, may_decline = process_group(), config == UNANSWERABLE
    given = ModelOptions(**options, designer=None if text == "tie" else designer)
    if checked_arm(text) != "tie" and tie:
        raise UserError("--tie needs --text tie")
    if text == "explicit" and may_decline:
        raise UserError(f"--text explicit: an {UNANSWERABLE} row has no explicit text")
    split = split or usual_split(data, config)
    whole = [load_examples(data, split, each) for each in ([config, "default"] if may_decline else [config])]
    parts: Sequence[Examples] = [sampled(part, limit) for part in whole]
    described = {**describe_data(data, split, config, limit), "text": text}
    if out:
        overwrite = overwrite or _is_unfinished(Path(out), model, described)
        check_destination(Path(out), SCOREBOARD, overwrite)
    scored = open_entry(Entry(model, given, _truths(whole), may_decline))
    run = run_for(data, model, "--model") if scored.kind == PREDICTOR else None
    if scored.kind == PREDICTIONS_FILE and may_decline:
        parts = _parts_in_file(scored, parts)
    texts, rewriter = [part.column("explicit" if text == "explicit" else "expression") for part in parts], None
    if text == "tie" and scored.kind == PREDICTIONS_FILE:
        warn_of_unused({"--tie": tie, "--designer": designer}, "on a predictions file")
    elif text == "tie":
        texts, rewriter = _rewritten(parts, run_for(data, tie, "--tie"), designer)
    asked = [pair for part, words in zip(parts, texts, strict=True) for pair in _queries(part, words)]
    records, attempts = _records(scored, asked)
    results = SCOREBOARD.stamp(
        {
            **described,
            "name": name or scored.name,
            "model": scored.name,
            "kind": scored.kind,
            "settings": scored.settings,
            "box_format": str(scored.box_format),
            "likelier_box_format": likelier_format(scored.box_format, attempts) if scored.has_declared_format else None,
            "tie": rewriter,
            "rows_trained_on": rows_trained_on(run, [row for row, _ in asked]) if run else None,
            **_counts(records),
            "texts_cut_short": sum(scored.cuts_short(query.text) for _, query in asked) if scored.cuts_short else 0,
            "versions": versions("torch", "transformers", "datasets"),
            "scores": score(records, outcomes, groups),
        }
    )
    if team.is_main:
        for caution in cautions(results):
            warn(caution)
        if out:
            write_results(Path(out), SCOREBOARD, records, results, scoreboard_markdown(results), overwrite)
            note_dataset(Path(out), data)
    team.wait_for_everyone()
    return results

"""The kinds of folder that one package writes and another reads or publishes: their formats and their files' names."""

from typing import Annotated, Any, NotRequired

from pydantic import AfterValidator

from vl_common.files.formats import FileName, Format, fields

CARD = "README.md"
EVAL_TASKS = "eval.yaml"
EDITABLE = (CARD, EVAL_TASKS)


def _checked_part(pair: list[int]) -> list[int]:
    if len(pair) != 2 or not 0 <= pair[0] < pair[1] <= 10**6:
        raise ValueError("it should be a shard's number and the count of shards")
    return pair


_Part = Annotated[list[int], AfterValidator(_checked_part)]
_STAGED: dict[str, object] = {"settings": dict, "files": list}

# The dataset

_Recipe: Any = fields(objects=list[int], compare=list[str], hold_out=list[list[str]])
_BUILD = {"release": str, "seed": int, "configs": list[str], "images": int, "recipe": NotRequired[_Recipe]}
_Imported: Any = fields(
    **dict.fromkeys(("boxes", "skipped", "licences", "left_out"), NotRequired[dict[str, int]]),
    has_refexps=NotRequired[bool],
    name=NotRequired[str],
    credits=NotRequired[list[str]],
    image_bytes=NotRequired[int],
)
_Group: Any = fields(noun=str, attributes=list[str], where=dict[str, list[str]])
_Schema: Any = fields(values=dict[str, list[str]], groups=list[_Group], photographs=bool)
DATASET = Format(
    "CLEVR-Implicit dataset",
    1,
    manifest=fields(
        settings=fields(**_BUILD),
        files=list,
        fingerprint=str,
        images=dict[str, int],
        rows=dict[str, int],
        configs=dict[str, dict[str, list[FileName]]],
        imported=NotRequired[_Imported | None],
        schema=NotRequired[_Schema | None],
    ),
)
SHARD = Format(
    "CLEVR-Implicit shard",
    1,
    manifest=fields(
        settings=fields(**_BUILD, shard=_Part),
        files=list,
        blocks=dict[str, list[FileName]],
        imported=NotRequired[_Imported],
        schema=NotRequired[_Schema],
    ),
)

# The masking benchmark

_Grid = fields(
    ratios=list[float],
    block_sizes=list[int],
    colors=list[str],
    repeats=int,
    regions=list[str],
    seed=int,
    exact=bool,
    placement=NotRequired[str],
    masks_per_image=NotRequired[int | None],
)
_MASKING = {
    **_STAGED,
    "grid": _Grid,
    "rows": int,
    "skipped": dict[str, str],
    "versions": NotRequired[dict[str, str]],
    "command": NotRequired[str | None],
    "sources": NotRequired[list[dict]],
    "fills": NotRequired[dict[str, str | None]],
}
_Scorer: Any = fields(name=str, revision=str)
_FailedRequest: Any = fields(captioner=str, image_id=str, mask_id=str, reason=str)
_Referring: Any = fields(data=str, config=str, split=str, clevr_implicit=bool)
MASKED_IMAGES = Format(
    "masked-image dataset", 3, manifest=fields(**_MASKING, shards=list[FileName], referring=NotRequired[_Referring])
)
CAPTION_RUN = Format(
    "masked-caption run",
    3,
    manifest=fields(
        **_MASKING,
        embedder=_Scorer,
        judge=NotRequired[_Scorer | None],
        captioners=dict[str, dict],
        reused=NotRequired[dict[str, int]],
        failures=NotRequired[list[_FailedRequest]],
        measures=NotRequired[dict[str, str | None]],
        parts=NotRequired[list[_Part]],
    ),
)

# A training run. It grows in place, so its manifest lists no files: each folder in it has a manifest of its own.

_Preset = fields(name=str, small=NotRequired[dict | None], pretrained=NotRequired[dict | None])
TRAINING_RUN = Format(
    "TIE run",
    1,
    manifest=fields(
        settings=fields(preset=_Preset, seed=int, config=str, dataset=str),
        versions=dict[str, str],
        designer=NotRequired[str],
        custom_grounders=NotRequired[dict[str, str]],
        changed_settings=NotRequired[list[str]],
        checksums_of_sources=NotRequired[dict[str, str]],
        model_files=NotRequired[list[FileName]],
        model_grounder=NotRequired[str],
        schema=NotRequired[_Schema | None],
    ),
)
TRAINED_STAGE = Format("TIE stage", 1, manifest=fields(files=list))
STUDY = Format("TIE study", 1, manifest=fields(**_STAGED))

_Asking: Any = fields(prompt=str, box_format=str, reply_tokens=int)
ADAPTER = Format("fine-tuned adapter", 1, manifest=fields(**_STAGED, asking=_Asking))

SCENES_FILE = "training_scenes.json"
CURVES_PICTURE = "curves.png"
CURVE_FILE = "curve.json"
"""Every finished stage has one."""
RESULTS_FOLDER = "results"
STUDY_FOLDER = "reproduce"
STUDY_REPORT = "report.md"
EVAL_RESULTS = ".eval_results/clevr-implicit.yaml"

# Scores

_Score: Any = fields(mean=float, low=float | None, high=float | None, rows=int)
_SCORES = {"data": str, "config": str, "split": str, "rows": int, "scores": dict[str, dict[str, _Score]]}
SCOREBOARD = Format(
    "scoreboard evaluation", 4, manifest=fields(**_STAGED), record=fields(**_SCORES), former_name="TIE evaluation"
)
COMPARISON = Format("model comparison", 2, manifest=fields(**_STAGED))
DIAGNOSIS = Format(
    "model diagnosis",
    2,
    manifest=fields(**_STAGED),
    record=fields(sentence=str, steps=dict[str, _Score]),
)

PREDICTIONS_FILE = "predictions.jsonl"
SCORES_FILE = "results.json"

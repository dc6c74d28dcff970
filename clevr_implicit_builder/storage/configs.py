"""The dataset's configs: their columns, and how each one's rows follow from an annotated image."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from datasets import Features, Image, List, Value

from clevr_implicit_builder.expressions.annotation import Annotated
from clevr_implicit_builder.expressions.explicit import template_expressions
from clevr_implicit_builder.expressions.kinds import COMPARISON_KINDS
from clevr_implicit_builder.expressions.negatives import dead_ends
from clevr_implicit_builder.expressions.recipe import NO_LIMITS, Recipe
from clevr_implicit_builder.expressions.wording import fill, paraphrases, texts
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.schema import CLEVR, EVERYTHING, Schema, candidates_of
from clevr_implicit_builder.scenes.vocabulary import ATTRIBUTES, SPLITS
from vl_common.images import image_size
from vl_common.seeds import Stream

_TEXT, _INDEX, _BOX = Value("string"), Value("int32"), List(Value("int32"))
_MASK = {"size": List(_INDEX), "counts": _TEXT}
_OBJECT = {**dict.fromkeys(ATTRIBUTES, _TEXT), "bbox": _BOX, "position": List(Value("float64"))}
_COLUMNS = {
    "id": _TEXT,
    "image_id": _TEXT,
    "image": Image(),
    "expression": _TEXT,
    "prompt": _TEXT,
    "explicit": _TEXT,
    "kind": _TEXT,
    "attributes": List(_TEXT),
    "values": List(_TEXT),
    "side": _TEXT,
    "bbox": _BOX,
    "target": _INDEX,
    "partner": _INDEX,
    "objects": List(_OBJECT),
}
FEATURES = Features(_COLUMNS)
_TWIN_COLUMNS = {"twin": _TEXT}
_STATUS_COLUMNS = {"status": _TEXT, "pairs": _INDEX}
_MASK_COLUMNS = {"objects": List({**_OBJECT, "segmentation": _MASK}), "segmentation": _MASK}
UNANSWERABLE_PARTS = {"validation": "unanswerable-validation", "test": "unanswerable-test"}
"""The parts of a build that hold a split's rendered twins with no referent, by split."""


def _only(names: str, **more: Value) -> Features:
    """Take these of the default config's columns, and add more."""
    return Features({**{name: _COLUMNS[name] for name in names.split()}, **more})


@dataclass(frozen=True)
class Origin:
    """What a config's rows depend on besides their annotated image."""

    seed: int
    has_refexps: bool = False
    schema: Schema = CLEVR
    image_bytes: int = 0
    """The mean size of a photograph's file."""
    recipe: Recipe = NO_LIMITS
    borrowed: Mapping[str, Sequence[DatasetRow]] | None = None
    """For imported images, which have no rendered twins: each one's rows with no referent, by `image_id`."""


@dataclass(frozen=True)
class Table:
    """A set of Parquet files. The default config is the tables of all kinds of comparison together."""

    features: Features
    """The columns under CLEVR's schema. `features_of` gives them under any."""
    rows: Callable[[Annotated, bytes, Origin], Iterator[DatasetRow]]
    parts: tuple[str, ...] = SPLITS
    """The parts of the build whose blocks it reads."""


def _of_kind(kind: str) -> Callable[[Annotated, bytes, Origin], Iterator[DatasetRow]]:
    return lambda annotated, _image, _origin: (row for row in annotated.rows() if row["kind"] == kind)


def _every_row(annotated: Annotated, _image: bytes, _origin: Origin) -> Iterator[DatasetRow]:
    return iter(annotated.rows())


def _cloze(annotated: Annotated, _image: bytes, origin: Origin) -> Iterator[DatasetRow]:
    for row in annotated.rows():
        yield {**row, "negative": False}
        candidates = [annotated.objects[index] for index in candidates_of(row)]
        if options := dead_ends(candidates, row["kind"], row["attributes"]):
            values = Stream("negative", origin.seed, row["id"]).choice(options)
            explicit = fill(row["prompt"], values)
            yield {**row, "id": f"{row['id']}-negative", "values": values, "explicit": explicit, "negative": True}


def _paraphrased(annotated: Annotated, _image: bytes, origin: Origin) -> Iterator[DatasetRow]:
    for row in annotated.rows():
        noun = row.get("noun", EVERYTHING)
        if not (templates := paraphrases(row["kind"], noun)):
            continue
        template = Stream("paraphrase", origin.seed, row["id"]).choice(templates)
        worded = texts(row["kind"], row["side"], row["attributes"], row["values"], template, noun)
        yield {**row, "expression": worded.expression, "prompt": worded.prompt, "explicit": worded.explicit}


def _explicit(annotated: Annotated, image: bytes, origin: Origin) -> Iterator[DatasetRow]:
    if origin.has_refexps:
        found: list[DatasetRow] = [{**refexp, "kind": "clevr-ref+"} for refexp in annotated.refexps]
    else:
        found = list(template_expressions(annotated, origin.seed, image_size(image)[0], origin.recipe))
    for number, row in enumerate(found):
        yield {
            **row,
            "id": f"{annotated.image_id}-explicit-{number}",
            "image_id": annotated.image_id,
            "bbox": annotated.objects[row["target"]]["bbox"],
            "objects": annotated.objects,
        }


def _unanswerable(annotated: Annotated, _image: bytes, origin: Origin) -> Iterator[DatasetRow]:
    rows = annotated.rows() if origin.borrowed is None else origin.borrowed.get(annotated.image_id, ())
    return ({**row, "twin_of": row["twin"]} for row in rows)


def _segmented(annotated: Annotated, _image: bytes, _origin: Origin) -> Iterator[DatasetRow]:
    return iter(annotated.rows(with_masks=True) if annotated.masks else ())


def _photograph(annotated: Annotated, _image: bytes, _origin: Origin) -> Iterator[DatasetRow]:
    yield {
        "id": annotated.image_id,
        "image_id": annotated.image_id,
        "objects": annotated.objects,
        "ruled_out": annotated.ruled_out,
        "credit": annotated.credit,
    }


TABLES = {
    **{kind: Table(FEATURES, _of_kind(kind)) for kind in COMPARISON_KINDS},
    "prompts": Table(_only("id image_id expression prompt kind"), _every_row),
    "cloze": Table(_only("id image_id prompt explicit kind attributes values", negative=Value("bool")), _cloze),
    "explicit": Table(_only("id image_id image expression kind bbox target objects"), _explicit),
    "hard": Table(FEATURES, _every_row, ("hard",)),
    "diagnostic": Table(Features({**_COLUMNS, **_TWIN_COLUMNS}), _every_row, ("diagnostic",)),
    "paraphrased": Table(FEATURES, _paraphrased, ("test",)),
    "unanswerable": Table(
        _only("id image_id image expression prompt kind attributes side objects", **_STATUS_COLUMNS, twin_of=_TEXT),
        _unanswerable,
        tuple(UNANSWERABLE_PARTS),
    ),
    "segmentation": Table(Features({**_COLUMNS, **_MASK_COLUMNS}), _segmented),
    "photographs": Table(_only("id image_id image objects", ruled_out=List(_TEXT), credit=_TEXT), _photograph),
}
STANDARD_CONFIGS = (*COMPARISON_KINDS, "prompts", "cloze")
OPTIONAL_CONFIGS = ("explicit", "hard", "paraphrased", "unanswerable", "diagnostic", "segmentation")
RENDERED_ROWS = {"hard": 2400, "diagnostic": 2000}
"""The configs that have scenes of their own, all for testing, and their default sizes."""
CLEVR_CONFIGS = ("explicit", "segmentation", *RENDERED_ROWS)
"""The configs that need CLEVR's words or its renderer, so that photographs cannot have them."""


def stream_features(twins: bool, unanswerable: bool, segmentation: bool) -> Features:
    """Give a stream's columns: the default config's, and those that these options add."""
    columns = dict(_COLUMNS)
    for wanted, more in (
        (twins or unanswerable, _TWIN_COLUMNS),
        (unanswerable, _STATUS_COLUMNS),
        (segmentation, _MASK_COLUMNS),
    ):
        if wanted:
            columns.update(more)
    return Features(columns)


def photograph_features(config: str, attributes: Sequence[str]) -> Features:
    """Give a config's columns in a dataset of photographs whose objects have these attributes."""
    columns = dict(features_of(config))
    if "objects" in columns:
        columns["objects"] = List({**dict.fromkeys(attributes, _TEXT), "bbox": _BOX})
    if "side" in columns:
        columns.update(noun=_TEXT, candidates=List(_INDEX))
    return Features(columns)


def features_of(config: str, schema: Schema = CLEVR) -> Features:
    """Give a config's columns in a dataset that has this schema."""
    if schema.photographs:
        return photograph_features(config, schema.attributes)
    return TABLES[config].features if config in TABLES else FEATURES

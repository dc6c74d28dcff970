"""The `masking-bench` command."""

import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer
from huggingface_hub.utils import disable_progress_bars

from hub_cards.options import Public, PushToHub, publisher
from masking_bench.grid import Grid, find_preset
from masking_bench.report.projection import DEFAULT_FEATURE_MODEL, check_feature_model
from masking_bench.sources.listing import BOX_FORMATS, DEFAULT_DATASET_SAMPLE, Selection
from vl_common.console import parse_list, run_app
from vl_common.models.contrastive import DEFAULT_CONTRASTIVE
from vl_common.models.options import ModelOptions, flag, with_model_options
from vl_common.threads import cores_per_process

app = typer.Typer(
    help="Cover images with random squares, and measure how well a model still describes them or finds their objects.",
    no_args_is_help=True,
    add_completion=False,
)
MASKS, SOURCE, REFERRING, CAPTIONS, SCORES = "Masks", "Source", "A referring set's table", "Captioners", "Scores"


def _option(panel: str, text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel)


@dataclass(frozen=True, kw_only=True)
class GridFlags:
    """The flags that choose the masks. Each is None where the user left it out."""

    ratios: str | None = flag(MASKS, str, "The shares of the image to cover. The default is 0.25,0.5,0.75.")
    colors: str | None = flag(
        MASKS, str, "What fills the squares: gray (the default), black, white, blur, noise, or file.py:function."
    )
    regions: str | None = flag(
        MASKS,
        str,
        "Where masks may fall. The default is anywhere,objects,background, and the last two need boxes. "
        "To build from a referring set for tie evaluate, give referent,partner,others.",
    )
    repeats: int | None = flag(MASKS, int, "The number of independent placements. With 50, the report has heat maps.")
    seed: int | None = flag(MASKS, int, "The seed of the placements and of the sample. The default is 0.")
    placement: str | None = flag(
        MASKS, str, "How squares fall: uniform (the default), squares (wholly inside the image), or grid (whole cells)."
    )
    masks_per_image: int | None = flag(MASKS, int, "Give each image only N of the masks, in a balanced way.", "N")
    preset: str | None = flag(MASKS, str, "With paper, use the paper's 342 masks an image, and its embedder, GTE.")

    def grid(self, block_sizes: str | None, exact: bool | None) -> Grid | None:
        """Give the preset's grid under the flags that were given, or None if none was."""
        flags = {**vars(self), "block_sizes": block_sizes, "exact": exact}
        changes = {name: value for name, value in flags.items() if value is not None}
        if not changes:
            return None
        for name, convert in {"ratios": float, "block_sizes": int, "colors": str, "regions": str}.items():
            if name in changes:
                changes[name] = parse_list(changes[name], convert, f"`{name}`")
        return replace(find_preset(changes.pop("preset", "default")).grid, **changes)


@dataclass(frozen=True, kw_only=True)
class SourceFlags:
    """The flags that choose the images. They are fields of `Selection`."""

    sample: int | None = flag(
        SOURCE,
        int,
        f"The number of images to take from each source. The default is a whole folder, or {DEFAULT_DATASET_SAMPLE} "
        "images of a dataset.",
    )
    split: str | None = flag(SOURCE, str, "The split to take. For a dataset, the default is test, or else validation.")
    config: str | None = flag(SOURCE, str, "The dataset's config, such as CLEVR-Implicit's hard or diagnostic.")
    image_column: str | None = flag(SOURCE, str, "The column of images, in a dataset or a folder's metadata.")
    caption_column: str | None = flag(SOURCE, str, "The column of reference captions, if it has an unusual name.")
    box_format: str | None = flag(
        SOURCE, str, f"The format of the boxes, such as {', '.join(BOX_FORMATS)}. A dataset's boxes need this."
    )


@dataclass(frozen=True, kw_only=True)
class TableFlags:
    """The flags that say how a referring set's table is read. They are fields of `Selection` too."""

    text_column: str | None = flag(REFERRING, str, "The column of expressions, if it has an unusual name.", "NAME")
    box_column: str | None = flag(REFERRING, str, "The column of true boxes, or four columns as a,b,c,d.", "NAME")
    id_column: str | None = flag(REFERRING, str, "The column of ids.", "NAME")
    images: Path | None = flag(REFERRING, Path, "The folder that holds the table's images.", "DIR")


SourceArgument = Annotated[
    str | None,
    typer.Argument(
        help="A folder of images, an image, a dataset on disk or the Hub, a CLEVR-Implicit folder, a recipe, "
        "or paper-sources. build also takes the table of a referring set. "
        "Without it, five photographs from scikit-image are used.",
        show_default=False,
    ),
]
Out = Annotated[Path, typer.Option(help="The folder to write.", show_default=False)]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the build or the study that --out holds.")]
Blocks = Annotated[str | None, _option(MASKS, "The sides of the squares, in pixels. The default is 64.", "--blocks")]
Exact = Annotated[
    bool | None,
    _option(
        MASKS, "Trim the last square, so that each ratio is met exactly. This is the default.", "--exact/--no-exact"
    ),
]
NewEmbedder = Annotated[
    str | None, _option(SCORES, "Compare the saved captions again, with this sentence-transformers model.")
]
NewJudge = Annotated[
    str | None,
    _option(SCORES, f"Match the saved captions with their images again, by a model such as {DEFAULT_CONTRASTIVE}."),
]
Measures = Annotated[
    list[str] | None,
    _option(
        SCORES, "Your own measure, as file.py:function, from a caption to a number. Repeat it for more.", "--measure"
    ),
]
FeatureModel = Annotated[
    str,
    _option(
        SCORES, "The vision model for the t-SNE, a map on which similar images lie close together. none leaves it out."
    ),
]
TrustRemoteCode = Annotated[bool, _option(SCORES, "Let a model run its own code.", "--trust-remote-code")]


def _unless_none(name: str | None) -> str | None:
    return None if name is None or name.lower() == "none" else name


@app.command()
@with_model_options
def build(
    out: Out,
    source: SourceArgument = None,
    block_sizes: Blocks = None,
    exact: Exact = None,
    overwrite: Overwrite = False,
    push_to_hub: PushToHub = None,
    public: Public = False,
    *,
    masks: GridFlags,
    chosen: SourceFlags,
    table: TableFlags,
) -> None:
    """Write masked images as a dataset, for load_dataset, masking-bench run or tie evaluate."""
    grid, selection = masks.grid(block_sizes, exact), Selection(**vars(chosen), **vars(table))
    publish = publisher(push_to_hub, "dataset", public)
    from masking_bench.builder import build_benchmark

    print(build_benchmark(source, out, grid, selection=selection, overwrite=overwrite))
    publish(out)


@app.command()
@with_model_options
def run(
    out: Out,
    source: SourceArgument = None,
    captioners: Annotated[
        list[str] | None,
        _option(
            CAPTIONS,
            "The model that writes the captions: smolvlm (the default), llava, vit-gpt2, git, blip, a Hub name, "
            "a folder, or file.py:function. Repeat it to compare several.",
            "--captioner",
        ),
    ] = None,
    names: Annotated[
        list[str] | None, _option(CAPTIONS, "What the results call each captioner, in order.", "--name")
    ] = None,
    caption_files: Annotated[
        list[Path] | None,
        _option(CAPTIONS, "A table of captions that were made elsewhere. Repeat it to compare several.", "--captions"),
    ] = None,
    prediction_column: Annotated[
        str | None, _option(CAPTIONS, "That table's column of captions, if it is unclear.")
    ] = None,
    id_column: Annotated[
        str | None, _option(CAPTIONS, "That table's column of mask ids, if it is not mask_id.")
    ] = None,
    embedder: Annotated[
        str | None,
        _option(SCORES, "The sentence-transformers model that compares captions. The default is the preset's."),
    ] = None,
    judge: Annotated[
        str, _option(SCORES, "The contrastive model that matches each caption with its image, or none.")
    ] = DEFAULT_CONTRASTIVE,
    measures: Measures = None,
    feature_model: FeatureModel = DEFAULT_FEATURE_MODEL,
    block_sizes: Blocks = None,
    exact: Exact = None,
    shard: Annotated[
        str | None, _option(SOURCE, "Take only part I of N, written I/N and counted from 0. merge joins the parts.")
    ] = None,
    overwrite: Overwrite = False,
    push_to_hub: PushToHub = None,
    public: Public = False,
    *,
    masks: GridFlags,
    chosen: SourceFlags,
    options: ModelOptions,
) -> None:
    """Caption masked images, score the captions and write a report. SOURCE may also be what build wrote."""
    grid, selection = masks.grid(block_sizes, exact), Selection(**vars(chosen))
    check_feature_model(_unless_none(feature_model))
    publish = publisher(push_to_hub, "dataset", public)
    from masking_bench.runner import run_benchmark

    finished = run_benchmark(
        source,
        out,
        grid,
        captioners=captioners or None,
        names=names or (),
        embedder=embedder,
        judge=_unless_none(judge),
        measures=measures or (),
        preset=masks.preset or "default",
        selection=selection,
        caption_files=caption_files or (),
        prediction_column=prediction_column,
        id_column=id_column,
        shard=shard,
        overwrite=overwrite,
        **options.given(),
    )
    if finished:
        report(finished, feature_model)
        publish(finished)


@app.command()
def merge(
    runs: Annotated[
        list[Path],
        typer.Argument(help="The folders that run wrote, for different shards or captioners.", show_default=False),
    ],
    out: Out,
    embedder: NewEmbedder = None,
    judge: NewJudge = None,
    trust_remote_code: TrustRemoteCode = False,
    feature_model: FeatureModel = DEFAULT_FEATURE_MODEL,
    overwrite: Overwrite = False,
    push_to_hub: PushToHub = None,
    public: Public = False,
) -> None:
    """Join runs of different captioners, or shards of one, and write their report."""
    check_feature_model(_unless_none(feature_model))
    publish = publisher(push_to_hub, "dataset", public)
    from masking_bench.merging import merge_runs

    judge = _unless_none(judge)
    merge_runs(runs, out, embedder=embedder, judge=judge, overwrite=overwrite, trust_remote_code=trust_remote_code)
    report(out, feature_model)
    publish(out)


@app.command()
def report(
    folder: Annotated[
        Path, typer.Argument(help="The folder that run or merge wrote.", metavar="DIR", show_default=False)
    ],
    feature_model: FeatureModel = DEFAULT_FEATURE_MODEL,
    embedder: NewEmbedder = None,
    judge: NewJudge = None,
    measures: Measures = None,
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Write a run's page, card, figures and tables again, from its saved captions."""
    from masking_bench.report.page import write_report

    page = write_report(
        folder,
        feature_model=_unless_none(feature_model),
        embedder=embedder,
        judge=_unless_none(judge),
        measures=measures or (),
        trust_remote_code=trust_remote_code,
    )
    print(page)


def main() -> None:
    """Run the command line."""
    # These are read when torch and transformers are first imported, which is later.
    os.environ["OMP_NUM_THREADS"] = str(cores_per_process())
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        disable_progress_bars()  # each redraw would be a line in the log
    run_app(app, "masking-bench")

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
from masking_bench.report.projection import DEFAULT_FEATURE_MODEL
from masking_bench.sources.listing import BOX_FORMATS, DEFAULT_DATASET_SAMPLE, Selection
from vl_common.console import parse_list, run_app
from vl_common.models.contrastive import DEFAULT_CONTRASTIVE
from vl_common.models.options import ModelOptions, flag, with_model_options
from vl_common.threads import cores_per_process

app = typer.Typer(
    help="How well does an image captioner see through masks?", no_args_is_help=True, add_completion=False
)
MASKS, SOURCE, CAPTIONS, SCORES = "Masks", "Source", "Captioners", "Scores"


def _option(panel: str, text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel)


@dataclass(frozen=True, kw_only=True)
class GridFlags:
    preset: str | None = flag(MASKS, str, "paper: the paper's full grid of inexact squares, scored by GTE.")
    ratios: str | None = flag(MASKS, str, "Shares of the image to cover; 0.25,0.5,0.75 by default.")
    colors: str | None = flag(MASKS, str, "The fills: gray (the default), black, white, blur, noise, file.py:function.")
    regions: str | None = flag(MASKS, str, "Any of anywhere, objects, background, referent, partner, others.")
    repeats: int | None = flag(MASKS, int, "Independent placements; 50 give a heat map.")
    seed: int | None = flag(MASKS, int, "Decides placements and samples; 0 by default.")
    placement: str | None = flag(MASKS, str, "uniform (the default), squares, which favour the centre, or grid.")
    masks_per_image: int | None = flag(MASKS, int, "Give each image only a balanced N of the grid's masks.", "N")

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
    sample: int | None = flag(
        SOURCE, int, f"Images from each source; by default a whole folder, or {DEFAULT_DATASET_SAMPLE} rows."
    )
    split: str | None = flag(SOURCE, str, "A split; of a dataset, by default test, validation or the first.")
    config: str | None = flag(SOURCE, str, "A dataset's config.")
    image_column: str | None = flag(SOURCE, str, "The column of images, in a dataset or a folder's metadata.")
    caption_column: str | None = flag(SOURCE, str, "The column of references, where it has an unusual name.")
    box_format: str | None = flag(SOURCE, str, f"One of {', '.join(BOX_FORMATS)}. A dataset's boxes need this.")


SourceArgument = Annotated[
    str | None,
    typer.Argument(
        help="A folder of images, an image, a dataset on disk or the Hub, a CLEVR-Implicit folder, a recipe, "
        "or paper-sources. Without it: five photographs from scikit-image.",
        show_default=False,
    ),
]
Out = Annotated[Path, typer.Option(help="The folder to write.", show_default=False)]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace another build or study in --out.")]
Blocks = Annotated[str | None, _option(MASKS, "Sides of the squares, in pixels; 64 by default.", "--blocks")]
Exact = Annotated[
    bool | None, _option(MASKS, "Trim the last block to meet each ratio; the default.", "--exact/--no-exact")
]
NewEmbedder = Annotated[str | None, _option(SCORES, "Score the saved captions again with this embedder.")]
NewJudge = Annotated[str | None, _option(SCORES, f"Judge the saved captions, as with {DEFAULT_CONTRASTIVE}.")]
Measures = Annotated[
    list[str] | None, _option(SCORES, "file.py:function, from a caption to a number. Repeat it for more.", "--measure")
]
FeatureModel = Annotated[str, _option(SCORES, "For the t-SNE; none leaves it out.")]
TrustRemoteCode = Annotated[bool, _option(SCORES, "Run a model's own code.", "--trust-remote-code")]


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
    images: SourceFlags,
) -> None:
    """Write masked images as a lossless dataset for load_dataset."""
    grid, selection = masks.grid(block_sizes, exact), Selection(**vars(images))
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
            "smolvlm (the default), llava, vit-gpt2, git, blip, a Hub name, a folder, or file.py:function. "
            "Repeat it to compare.",
            "--captioner",
        ),
    ] = None,
    names: Annotated[list[str] | None, _option(CAPTIONS, "What the results call each, in order.", "--name")] = None,
    caption_files: Annotated[
        list[Path] | None, _option(CAPTIONS, "A table of captions made elsewhere. Repeat it to compare.", "--captions")
    ] = None,
    prediction_column: Annotated[str | None, _option(CAPTIONS, "Its column of captions, if that is unclear.")] = None,
    embedder: Annotated[str | None, _option(SCORES, "A sentence-transformers model; by default the preset's.")] = None,
    judge: Annotated[
        str, _option(SCORES, "A contrastive model that holds each caption against its image, or none.")
    ] = DEFAULT_CONTRASTIVE,
    measures: Measures = None,
    feature_model: FeatureModel = DEFAULT_FEATURE_MODEL,
    block_sizes: Blocks = None,
    exact: Exact = None,
    shard: Annotated[str | None, _option(SOURCE, "I/N: take one of N parts of the images, from 0, for merge.")] = None,
    overwrite: Overwrite = False,
    push_to_hub: PushToHub = None,
    public: Public = False,
    *,
    masks: GridFlags,
    images: SourceFlags,
    options: ModelOptions,
) -> None:
    """Caption masked images, score the captions and write a report. SOURCE may also be what build wrote."""
    publish = publisher(push_to_hub, "dataset", public)
    from masking_bench.runner import run_benchmark

    finished = run_benchmark(
        source,
        out,
        masks.grid(block_sizes, exact),
        captioners=captioners or None,
        names=names or (),
        embedder=embedder,
        judge=_unless_none(judge),
        measures=measures or (),
        preset=masks.preset or "default",
        selection=Selection(**vars(images)),
        caption_files=caption_files or (),
        prediction_column=prediction_column,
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
        list[Path], typer.Argument(help="What run wrote: shards, or other captioners.", show_default=False)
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
    publish = publisher(push_to_hub, "dataset", public)
    from masking_bench.merging import merge_runs

    judge = _unless_none(judge)
    merge_runs(runs, out, embedder=embedder, judge=judge, overwrite=overwrite, trust_remote_code=trust_remote_code)
    report(out, feature_model)
    publish(out)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(help="What run wrote.", metavar="DIR", show_default=False)],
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
    # Read when torch and transformers are first imported, which is later.
    os.environ["OMP_NUM_THREADS"] = str(cores_per_process())
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        disable_progress_bars()  # each redraw would be a line in the log
    run_app(app, "masking-bench")

"""The `masking-bench` command."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from huggingface_hub.utils import disable_progress_bars

from hub_cards.options import Public, PushToHub, publisher
from masking_bench.grid import Grid, find_preset
from masking_bench.models.captioning import DEFAULT_BATCH_SIZE
from masking_bench.models.projection import DEFAULT_FEATURE_MODEL
from masking_bench.sources.listing import BOX_FORMATS, DEFAULT_DATASET_SAMPLE, Selection
from vl_common.console import parse_list, run_app
from vl_common.threads import cores_per_process

app = typer.Typer(
    help="How well does an image captioner see through masks?", no_args_is_help=True, add_completion=False
)


def _option(panel: str, text: str, *names: str, default: object = False) -> Any:
    shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=str(shown) if shown else False)


SourceArgument = Annotated[
    str | None,
    typer.Argument(
        help="A folder of images, an image, a dataset on disk or the Hub, a CLEVR-Implicit folder, a recipe, "
        "or paper-sources. Without it: five photographs from scikit-image.",
        show_default=False,
    ),
]
Out = Annotated[Path, typer.Option(help="The folder to write.", show_default=False)]
PresetName = Annotated[str, _option("Grid", "paper: the paper's full grid, scored by GTE.", default="default")]
Ratios = Annotated[str | None, _option("Grid", "Shares of the image to cover.", default=Grid.ratios)]
Blocks = Annotated[str | None, _option("Grid", "Sides of the squares, in pixels.", default=Grid.block_sizes)]
Colors = Annotated[str | None, _option("Grid", "Any of black, gray, white.", default=Grid.colors)]
Regions = Annotated[str | None, _option("Grid", "Where to mask; the last two need boxes.", default=Grid.regions)]
Repeats = Annotated[int | None, _option("Grid", "Independent placements; 50 give a heat map.", default="1")]
Seed = Annotated[int | None, _option("Grid", "Decides placements and samples.", default="0")]
Exact = Annotated[bool, _option("Grid", "Trim the last block to hit each ratio.", "--exact")]
PlacementName = Annotated[
    str | None,
    _option("Grid", "squares favour the centre; uniform favours no pixel; grid hides cells.", default="squares"),
]
Sample = Annotated[
    int | None, _option("Source", "Images from each source.", default=f"a whole folder; {DEFAULT_DATASET_SAMPLE} rows")
]
Split = Annotated[
    str | None, _option("Source", "A split of a dataset or a folder.", default="test, validation or the first")
]
Config = Annotated[str | None, _option("Source", "A dataset's config.")]
ImageColumn = Annotated[str | None, _option("Source", "The column of images, in a dataset or a folder's metadata.")]
CaptionColumn = Annotated[str | None, _option("Source", "The column of references, where it has an unusual name.")]
BoxFormat = Annotated[
    str | None, _option("Source", f"One of {', '.join(BOX_FORMATS)}. A dataset's boxes are used only with this.")
]
TrustRemoteCode = Annotated[bool, _option("Models", "Run a model's own code.", "--trust-remote-code")]
NewEmbedder = Annotated[str | None, _option("Models", "Score the saved captions again with this embedder.")]
FeatureModel = Annotated[str, _option("Models", "For the t-SNE; none leaves it out.", default=DEFAULT_FEATURE_MODEL)]


def _grid(context: typer.Context) -> Grid | None:
    """The preset's grid under the options that were given, or None if none was."""
    given = context.params
    lists = {"ratios": ("ratios", float), "blocks": ("block_sizes", int), "colors": ("colors", str)}
    changes = {key: given[key] for key in ("repeats", "seed", "placement") if given[key] is not None}
    for flag, (key, convert) in {**lists, "regions": ("regions", str)}.items():
        if given[flag] is not None:
            changes[key] = parse_list(given[flag], convert, f"--{flag}")
    if given["exact"]:
        changes["exact"] = True
    grid = replace(find_preset(given["preset"]).grid, **changes)
    return grid if changes or given["preset"] != "default" else None


@app.command()
def build(
    context: typer.Context,
    out: Out,
    source: SourceArgument = None,
    preset: PresetName = "default",
    ratios: Ratios = None,
    blocks: Blocks = None,
    colors: Colors = None,
    regions: Regions = None,
    repeats: Repeats = None,
    seed: Seed = None,
    exact: Exact = False,
    sample: Sample = None,
    split: Split = None,
    config: Config = None,
    image_column: ImageColumn = None,
    box_format: BoxFormat = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier build in --out.")] = False,
    push_to_hub: PushToHub = None,
    public: Public = False,
    placement: PlacementName = None,
    caption_column: CaptionColumn = None,
) -> None:
    """Write masked images as a lossless dataset for load_dataset."""
    grid, selection = _grid(context), Selection(sample, split, config, image_column, box_format, caption_column)
    publish = publisher(push_to_hub, "dataset", public)
    from masking_bench.builder import build_benchmark

    print(build_benchmark(source, out, grid, selection=selection, overwrite=overwrite))
    publish(out)


@app.command()
def run(
    context: typer.Context,
    out: Out,
    source: SourceArgument = None,
    captioner: Annotated[
        list[str] | None,
        _option(
            "Models",
            "smolvlm, llava, vit-gpt2, git, blip, a Hub name, a folder, or file.py:function. Repeat it to compare.",
            default="smolvlm",
        ),
    ] = None,
    embedder: Annotated[str | None, _option("Models", "A sentence-transformers model.", default="the preset's")] = None,
    prompt: Annotated[str | None, _option("Models", "What to ask models that take a prompt.")] = None,
    max_new_tokens: Annotated[int | None, _option("Models", "The longest caption, in tokens.")] = None,
    batch_size: Annotated[int, _option("Models", "Images at a time.", default=DEFAULT_BATCH_SIZE)] = DEFAULT_BATCH_SIZE,
    cache: Annotated[Path | None, _option("Models", "The caption cache.", default="HF_HOME/masking-bench")] = None,
    trust_remote_code: TrustRemoteCode = False,
    feature_model: FeatureModel = DEFAULT_FEATURE_MODEL,
    preset: PresetName = "default",
    ratios: Ratios = None,
    blocks: Blocks = None,
    colors: Colors = None,
    regions: Regions = None,
    repeats: Repeats = None,
    seed: Seed = None,
    exact: Exact = False,
    sample: Sample = None,
    split: Split = None,
    config: Config = None,
    image_column: ImageColumn = None,
    box_format: BoxFormat = None,
    push_to_hub: PushToHub = None,
    public: Public = False,
    placement: PlacementName = None,
    caption_column: CaptionColumn = None,
    precision: Annotated[str | None, _option("Models", "float32 or bfloat16.", default="float32 on a CPU")] = None,
    name: Annotated[list[str] | None, _option("Models", "What the results call each captioner, in order.")] = None,
    no_cache: Annotated[bool, _option("Models", "Reuse no captions, and keep none.", "--no-cache")] = False,
    endpoint: Annotated[str | None, _option("Server", "An OpenAI-compatible URL that serves each --captioner.")] = None,
    concurrency: Annotated[int | None, _option("Server", "Requests at a time.")] = None,
    timeout: Annotated[float | None, _option("Server", "Seconds to wait for a reply.")] = None,
    captions: Annotated[
        list[Path] | None, _option("Elsewhere", "A table of captions that were made elsewhere. Repeat it to compare.")
    ] = None,
    prediction_column: Annotated[
        str | None, _option("Elsewhere", "Its column of captions, where that is unclear.")
    ] = None,
    shard: Annotated[
        str | None, _option("Elsewhere", "I/N: take one of N parts of the images, from 0, for merge.")
    ] = None,
) -> None:
    """Caption masked images, score the captions and write a report. SOURCE may also be what build wrote."""
    publish = publisher(push_to_hub, "dataset", public)
    from masking_bench.runner import run_benchmark

    finished = run_benchmark(
        source,
        out,
        _grid(context),
        captioners=captioner or None,
        embedder=embedder,
        preset=preset,
        selection=Selection(sample, split, config, image_column, box_format, caption_column),
        prompt=prompt,
        max_new_tokens=max_new_tokens,
        batch_size=batch_size,
        cache=cache,
        trust_remote_code=trust_remote_code,
        precision=precision,
        endpoint=endpoint,
        concurrency=concurrency,
        timeout=timeout,
        no_cache=no_cache,
        names=name or (),
        caption_files=captions or (),
        prediction_column=prediction_column,
        shard=shard,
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
    trust_remote_code: TrustRemoteCode = False,
    feature_model: FeatureModel = DEFAULT_FEATURE_MODEL,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier run in --out.")] = False,
    push_to_hub: PushToHub = None,
    public: Public = False,
) -> None:
    """Join runs of different captioners, or shards of one, and write their report."""
    publish = publisher(push_to_hub, "dataset", public)
    from masking_bench.merging import merge_runs

    merged = merge_runs(runs, out, embedder=embedder, overwrite=overwrite, trust_remote_code=trust_remote_code)
    report(merged, feature_model)
    publish(merged)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(help="What run wrote.", metavar="DIR", show_default=False)],
    feature_model: FeatureModel = DEFAULT_FEATURE_MODEL,
    embedder: NewEmbedder = None,
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Write a run's page, card, figures and CSV files again, from its saved captions."""
    from masking_bench.report.page import write_report

    features = None if feature_model.lower() == "none" else feature_model
    print(write_report(folder, feature_model=features, embedder=embedder, trust_remote_code=trust_remote_code))


def main() -> None:
    # Read when torch and transformers are first imported, which is later.
    os.environ["OMP_NUM_THREADS"] = str(cores_per_process())
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        disable_progress_bars()  # each redraw would be a line in the log
    run_app(app, "masking-bench")

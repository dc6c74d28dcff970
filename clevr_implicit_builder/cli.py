"""The `clevr-implicit` command. The package imports each function on its first use, so `--help` is quick."""

import json
from pathlib import Path
from typing import Annotated, cast

import typer

import clevr_implicit_builder as builder
from hub_cards.options import Public, PushToHub, publisher
from vl_common.console import note, run_app
from vl_common.errors import UserError

app = typer.Typer(
    help="Build, check and export the CLEVR-Implicit dataset.", no_args_is_help=True, add_completion=False
)

Data = Annotated[str, typer.Argument(metavar="DIR", help="A dataset's folder, or its name on the Hub.")]
Out = Annotated[Path, typer.Option(help="The folder to write.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result, once the new one is whole.")]
Workers = Annotated[int | None, typer.Option(min=1, help="The number of threads; one for each core by default.")]
Config = Annotated[str, typer.Option(help="Which of the dataset's sets of rows, such as diagnostic.")]
SCENES, OWN_IMAGES = "Choosing the scenes", "Using your own images"
"""The headings in the help of `build`."""
SHOWN_PROBLEMS = 20


def _announce(manifest: "builder.DatasetManifest", out: Path) -> None:
    rows, images = sum(manifest["rows"].values()), sum(manifest["images"].values())
    if "layout" in (manifest.get("imported") or {}):
        from clevr_implicit_builder.sources.photographs.importer import ImportAccount, describe_yield

        print(describe_yield(cast(ImportAccount, manifest["imported"])))
        print("Rows: " + ", ".join(f"{count:,} {split}" for split, count in manifest["rows"].items()) + ".")
    print(f"Wrote {rows:,} expressions on {images:,} images to {out} (fingerprint {manifest['fingerprint']}).")
    if twins := manifest["settings"].get("diagnostic_rows", 0) // 2:
        print(f"The diagnostic config has {twins:,} pairs of twins.")


@app.command()
def build(
    out: Out = Path("clevr-implicit"),
    images: Annotated[
        int | None, typer.Option(help="How many images to render; 10,000 by default. With --source, the most to take.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Chooses the scenes. Builds with one seed share scenes.")] = 0,
    configs: Annotated[
        str,
        typer.Option(
            metavar="NAMES",
            help="Further sets of rows to add, with commas between: diagnostic (twins), hard, paraphrased, "
            "unanswerable, segmentation, explicit, or all.",
        ),
    ] = "",
    overwrite: Overwrite = False,
    workers: Workers = None,
    objects: Annotated[
        str | None,
        typer.Option(metavar="N|N-M", help="The number of objects in a scene, as in 6 or 4-8.", rich_help_panel=SCENES),
    ] = None,
    compare: Annotated[
        str,
        typer.Option(metavar="NAMES", help="Compare only these attributes, as in color,shape.", rich_help_panel=SCENES),
    ] = "",
    hold_out: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A+B",
            help="Compare these attributes together only in test rows, as in color+shape.",
            rich_help_panel=SCENES,
        ),
    ] = None,
    kinds: Annotated[
        str,
        typer.Option(metavar="NAMES", help="Make only these kinds of comparison, as in same.", rich_help_panel=SCENES),
    ] = "",
    hard_rows: Annotated[
        int | None, typer.Option(help="The rows of the hard config; 2,400 by default.", rich_help_panel=SCENES)
    ] = None,
    diagnostic_rows: Annotated[
        int | None, typer.Option(help="The rows of the diagnostic config; 2,000 by default.", rich_help_panel=SCENES)
    ] = None,
    source: Annotated[
        Path | None,
        typer.Option(
            help="Use these images instead of rendering: CLEVR's files, or a folder of labelled photographs.",
            rich_help_panel=OWN_IMAGES,
        ),
    ] = None,
    attributes: Annotated[
        str,
        typer.Option(
            metavar="NAMES",
            help="For photographs: a name for each part of a class name. With color,type, white-rook has both.",
            rich_help_panel=OWN_IMAGES,
        ),
    ] = "",
    noun: Annotated[
        str | None,
        typer.Option(
            help="For photographs: what one labelled thing is called, as in piece.", rich_help_panel=OWN_IMAGES
        ),
    ] = None,
    shard: Annotated[
        str | None,
        typer.Option(metavar="I/N", help="Make only part I of N, counted from 0. `merge` joins the parts."),
    ] = None,
    push_to_hub: PushToHub = None,
    public: Public = False,
) -> None:
    """Render scenes or import labelled images, and write a folder for load_dataset. An interrupted build resumes."""
    if shard and push_to_hub:
        raise UserError("a shard cannot be published: pass --push-to-hub to `clevr-implicit merge`")
    publish = publisher(push_to_hub, "dataset", public)
    manifest = builder.build_dataset(
        out,
        images=images,
        seed=seed,
        workers=workers,
        source=source,
        overwrite=overwrite,
        configs=configs,
        hard_rows=hard_rows,
        diagnostic_rows=diagnostic_rows,
        objects=objects,
        compare=compare,
        hold_out=",".join(hold_out or ()),
        kinds=kinds,
        shard=shard,
        attributes=attributes,
        noun=noun,
    )
    if shard:
        print(f"Wrote shard {shard} to {out}. Join all shards with `clevr-implicit merge`.")
    else:
        _announce(manifest, out)
        publish(out)


@app.command()
def merge(
    shards: Annotated[list[Path], typer.Argument(help="The folders of all the shards.")],
    out: Out = Path("clevr-implicit"),
    overwrite: Overwrite = False,
    push_to_hub: PushToHub = None,
    public: Public = False,
) -> None:
    """Join the folders of `build --shard` into one dataset."""
    publish = publisher(push_to_hub, "dataset", public)
    _announce(builder.merge_shards(shards, out, overwrite=overwrite), out)
    publish(out)


@app.command()
def render(
    scenes: Annotated[Path, typer.Argument(help="A scene file in CLEVR's format, or a folder of them.")],
    out: Out,
    width: Annotated[int, typer.Option(help="The images' width in pixels.")] = 480,
    height: Annotated[int, typer.Option(help="The images' height in pixels.")] = 320,
    workers: Workers = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw CLEVR scene graphs, each under its image_filename, into a folder that `build --source` reads."""
    paths = builder.render_scenes(scenes, out, width=width, height=height, workers=workers, overwrite=overwrite)
    print(f"Wrote {len(paths):,} images to {out}.")


@app.command()
def verify(data: Data) -> None:
    """Check each file's bytes, and re-solve every expression. The exit status is 1 if anything is wrong."""
    result = builder.verify_dataset(data)
    for problem in result.problems[:SHOWN_PROBLEMS]:
        note(problem)
    print("Checked " + ", ".join(f"{count:,} {config}" for config, count in result.rows.items()) + " rows.")
    if result.unsolved:
        print(f"{result.unsolved:,} rows are in CLEVR-Ref+'s own words: only their boxes were checked.")
    print(f"Problems: {len(result.problems):,}." if result.problems else "No problems.")
    raise typer.Exit(1 if result.problems else 0)


@app.command()
def audit(data: Data, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """Print the counts of rows and values, the overlap between splits, and the scores of baselines."""
    report = builder.audit_dataset(data)
    print(json.dumps(report, indent=2) if as_json else builder.audit_markdown(report))


@app.command()
def show(
    data: Data,
    out: Annotated[Path | None, typer.Option(help="The page to write. The default is DIR/gallery.html.")] = None,
    split: Annotated[str, typer.Option(help="The split to sample: train, validation, test or all.")] = "all",
    config: Config = "default",
    rows: Annotated[int, typer.Option(help="The number of rows to show.")] = 24,
    seed: Annotated[int, typer.Option(help="Chooses the sample.")] = 0,
) -> None:
    """Write an HTML gallery of some rows, each with its image, its boxes and its texts."""
    print(f"Open the gallery: {builder.write_gallery(data, out, split=split, config=config, rows=rows, seed=seed)}")


@app.command()
def export(
    data: Data,
    format: Annotated[str, typer.Option(help="What to write: coco, lmms-eval or chat.")],
    out: Out,
    config: Config = "default",
    text: Annotated[
        str, typer.Option(help="The text that asks for the object: implicit, explicit, named or plain.")
    ] = "implicit",
    overwrite: Overwrite = False,
    box_format: Annotated[
        str | None, typer.Option(help="For chat and lmms-eval: how a box or a point is written; xyxy-1 by default.")
    ] = None,
    reasoning: Annotated[
        bool, typer.Option("--reasoning", help="For chat: put the explicit text before the box, as reasoning.")
    ] = False,
) -> None:
    """Write the dataset, with its images, as COCO-style JSON, lmms-eval tasks or chats for trl."""
    builder.export_dataset(
        data, out, format, config=config, text=text, overwrite=overwrite, box_format=box_format, reasoning=reasoning
    )
    print(f"Wrote {out}.")


def main() -> None:
    run_app(app, "clevr-implicit")

"""The `clevr-implicit` command. The package imports each function on its first use, so `--help` is quick."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import clevr_implicit_builder as builder
from hub_cards.options import Public, PushToHub, publisher
from vl_common.console import note, run_app
from vl_common.errors import UserError

app = typer.Typer(
    help="Build, check and export the CLEVR-Implicit dataset.", no_args_is_help=True, add_completion=False
)

Data = Annotated[str, typer.Argument(metavar="DIR", help="A built dataset.")]
Out = Annotated[Path, typer.Option(help="The folder to write.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result, once the new one is whole.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Threads. The default is one for each core.")]
Config = Annotated[str, typer.Option(help="Which of the dataset's configs.")]
SHOWN_PROBLEMS = 20


def _announce(manifest: dict[str, Any], out: Path) -> None:
    rows, images = sum(manifest["rows"].values()), sum(manifest["images"].values())
    if "layout" in (manifest.get("imported") or {}):
        from clevr_implicit_builder.sources.photographs.importer import describe_yield

        print(describe_yield(manifest["imported"]))
        print("Rows: " + ", ".join(f"{count:,} {split}" for split, count in manifest["rows"].items()) + ".")
    print(f"Wrote {rows:,} expressions on {images:,} images to {out} (fingerprint {manifest['fingerprint']}).")
    if twins := manifest["settings"].get("diagnostic_rows", 0) // 2:
        print(f"The diagnostic config has {twins:,} pairs of twins.")


@app.command()
def build(
    out: Out = Path("clevr-implicit"),
    images: Annotated[int | None, typer.Option(help="How many to render (10,000), or the most to import.")] = None,
    seed: int = 0,
    workers: Workers = None,
    source: Annotated[Path | None, typer.Option(help="Import instead: CLEVR's files, or labelled photographs.")] = None,
    overwrite: Overwrite = False,
    configs: Annotated[
        str,
        typer.Option(help="Add explicit, hard, paraphrased, unanswerable, diagnostic, segmentation, or all."),
    ] = "",
    hard_rows: Annotated[int | None, typer.Option(help="The size of the hard config (2,400).")] = None,
    diagnostic_rows: Annotated[int | None, typer.Option(help="The size of the diagnostic config (2,000).")] = None,
    objects: Annotated[str | None, typer.Option(metavar="N|N-M", help="Objects in a scene, as in 6 or 4-8.")] = None,
    compare: Annotated[str, typer.Option(metavar="NAMES", help="Compare only these, as in color,shape.")] = "",
    hold_out: Annotated[
        list[str] | None, typer.Option(metavar="A+B", help="Compare these together only in test, as in color+shape.")
    ] = None,
    kinds: Annotated[str, typer.Option(metavar="NAMES", help="Make only these kinds of comparison, as in same.")] = "",
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Make one of N parts, from 0, for `merge`.")] = None,
    push_to_hub: PushToHub = None,
    public: Public = False,
    attributes: Annotated[
        str, typer.Option(metavar="NAMES", help="Photographs: the parts of a class name, as in color,type.")
    ] = "",
    noun: Annotated[str | None, typer.Option(help="Photographs: what one labelled thing is, as in piece.")] = None,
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
    shards: list[Path],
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
    scenes: Path, out: Out, width: int = 480, height: int = 320, workers: Workers = None, overwrite: Overwrite = False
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
    """Print counts, distributions, overlap between splits, and baselines that do no comparing."""
    report = builder.audit_dataset(data)
    print(json.dumps(report, indent=2) if as_json else builder.audit_markdown(report))


@app.command()
def show(
    data: Data,
    out: Annotated[Path | None, typer.Option(help="The page to write. The default is DIR/gallery.html.")] = None,
    split: str = "all",
    config: Config = "default",
    rows: int = 24,
    seed: int = 0,
) -> None:
    """Write an HTML gallery: each image, the pair's boxes and the texts."""
    print(f"Open the gallery: {builder.write_gallery(data, out, split=split, config=config, rows=rows, seed=seed)}")


@app.command()
def export(
    data: Data,
    format: Annotated[str, typer.Option(help="coco, lmms-eval or chat.")],
    out: Out,
    config: Config = "default",
    text: Annotated[str, typer.Option(help="implicit, explicit, named or plain.")] = "implicit",
    overwrite: Overwrite = False,
    box_format: Annotated[str | None, typer.Option(help="For chat and lmms-eval; xyxy-1 by default.")] = None,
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

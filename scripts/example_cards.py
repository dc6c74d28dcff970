"""Renders the example cards in hub_cards/examples from real results. It changes nothing in their folders.

python scripts/example_cards.py --dataset clevr-implicit --run runs/tie --study runs/tie --masking runs/masking-heat

The masked-image dataset is built on the spot, from scikit-image's photographs.
"""

import argparse
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from clevr_implicit_builder.outputs.card import dataset_card, dataset_picture
from clevr_implicit_builder.storage.dataset import read_manifest
from hub_cards.outputs.cards import CARD, PREVIEW, with_name
from masking_bench import build_benchmark, load_run, summarize
from masking_bench.report.cards import run_card
from tie_models.runs import TrainingRun
from tie_models.training.cards import render_cards
from vl_common.files.folders import write_atomic
from vl_common.files.kinds import CAPTION_RUN, STUDY_FOLDER, STUDY_REPORT

EXAMPLES = Path(__file__).resolve().parents[1] / "hub_cards" / "examples"


def save(name: str, cards: Mapping[str, str], source: Path) -> None:
    """Store the cards, by sub-folder, as a push to `owner/NAME` would, and the files of `source` that they link to."""
    shutil.rmtree(EXAMPLES / name, ignore_errors=True)
    for folder, card in cards.items():
        write_atomic(EXAMPLES / name / folder / CARD, with_name(card, f"owner/{name}"))
    for folder in cards:
        _copy_linked(EXAMPLES / name / folder / CARD, source / folder)


def _copy_linked(page: Path, source: Path) -> None:
    for link in re.findall(r"\]\(([\w./-]+)\)", page.read_text("utf-8")):
        if not (target := page.parent / link).exists() and (source / link).is_file():
            write_atomic(target, (source / link).read_bytes())
            if target.suffix == ".md":
                _copy_linked(target, (source / link).parent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", type=Path, help="a rendered CLEVR-Implicit dataset")
    parser.add_argument("--run", type=Path, help="a finished training run")
    parser.add_argument("--study", type=Path, help="a run on which `tie reproduce` has finished")
    parser.add_argument("--masking", type=Path, help="a benchmark's results, on images that may be shared")
    given = parser.parse_args()
    if given.dataset:
        manifest = read_manifest(given.dataset)
        assert manifest
        save("clevr-implicit", {".": dataset_card(given.dataset, manifest, "")}, given.dataset)
        write_atomic(EXAMPLES / "clevr-implicit" / PREVIEW, dataset_picture(given.dataset, manifest))
    if given.run:
        save("tie", render_cards(TrainingRun.open(given.run)), given.run)
    if given.study:
        shutil.rmtree(EXAMPLES / "tie-study", ignore_errors=True)
        write_atomic(EXAMPLES / "tie-study" / STUDY_REPORT, (given.study / STUDY_FOLDER / STUDY_REPORT).read_bytes())
        _copy_linked(EXAMPLES / "tie-study" / STUDY_REPORT, given.study / STUDY_FOLDER)
    if given.masking:
        run, files = load_run(given.masking), CAPTION_RUN.read_manifest(given.masking)["files"]
        save("masking-results", {".": run_card(run, summarize(run), [], files)}, given.masking)
        with TemporaryDirectory() as scratch:
            built = build_benchmark(None, Path(scratch, "masked"))
            save("masked-images", {".": (built / CARD).read_text("utf-8")}, built)


if __name__ == "__main__":
    main()

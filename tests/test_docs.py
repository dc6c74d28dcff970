"""The manual's Python runs as written, its links lead somewhere, and it lists the whole public API."""

import re
import shutil
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest
from datasets import load_dataset
from labelled_folders import CHESS, write_yolo

from clevr_implicit_builder import build_dataset
from masking_bench import Grid, build_benchmark

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
PACKAGES = "clevr_implicit_builder", "tie_models", "masking_bench", "hub_cards", "vl_common", "vl_demo"


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def readers_folder(tiny_dataset, smoke_run, tmp_path_factory):
    """What a reader has after following the manual's commands."""
    folder = tmp_path_factory.mktemp("reader")
    shutil.copytree(tiny_dataset, folder / "clevr-implicit")
    shutil.copytree(smoke_run, folder / "runs" / "tie")
    (folder / "photos").mkdir()
    image = load_dataset(str(tiny_dataset), split="test")[0]["image"]
    image.save(folder / "scene.png")
    for number in range(2):
        image.rotate(180 * number).save(folder / "photos" / f"{number}.png")
    build_benchmark(folder / "photos", folder / "masked", Grid(ratios=[0.5]))
    build_dataset(folder / "chess-implicit", source=write_yolo(folder / "chess"), **CHESS)
    return folder


@pytest.mark.network
@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_a_pages_python_runs_from_top_to_bottom(page, readers_folder, monkeypatch):
    monkeypatch.chdir(readers_folder)
    script = ModuleType("script")
    monkeypatch.setitem(sys.modules, "script", script)
    for snippet in snippets(page):
        exec(compile(snippet, page.name, "exec"), vars(script))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize("package", PACKAGES)
def test_the_api_page_lists_every_public_name(package):
    section = (ROOT / "docs" / "api.md").read_text("utf-8").partition(f"## `{package}`")[2].partition("\n## ")[0]
    assert [name for name in import_module(package).__all__ if f"`{name}" not in section] == []

"""The manual's Python runs as written, its links lead somewhere, and its reference follows the code."""

import re
import runpy
import shutil
import sys
from pathlib import Path
from types import ModuleType

import pytest
from datasets import load_dataset
from labelled_folders import CHESS, write_yolo

from clevr_implicit_builder import build_dataset
from masking_bench import Grid, build_benchmark

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def name_of(page):
    return page.relative_to(ROOT).as_posix()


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
@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=name_of)
def test_a_pages_python_runs_from_top_to_bottom(page, readers_folder, monkeypatch):
    monkeypatch.chdir(readers_folder)
    script = ModuleType("script")
    monkeypatch.setitem(sys.modules, "script", script)
    for snippet in snippets(page):
        exec(compile(snippet, page.name, "exec"), vars(script))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_generated_reference_is_up_to_date():
    pages = runpy.run_path(str(ROOT / "scripts" / "write_reference.py"))["pages"]()
    assert [path.name for path, text in pages.items() if path.read_text("utf-8") != text] == [], "run `make docs`"


def test_the_site_lists_every_page():
    listed = re.findall(r"docs/\S+\.md", (ROOT / "mkdocs.yml").read_text("utf-8"))
    assert {ROOT / name for name in listed} == set(ROOT.glob("docs/**/*.md"))

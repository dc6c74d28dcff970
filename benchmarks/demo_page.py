"""The memory that `tie demo` holds after each tab, and how long a scene takes while another visitor uses a photograph.

python benchmarks/demo_page.py [--screenshots DIR]

It starts the command with its default models, which it may download, and visits the page in Chromium.
"""

import argparse
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from PIL import Image
from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

PHOTOGRAPH = Path(__file__).parents[1] / "docs" / "figures" / "keyboards.jpg"
SENTENCE = "The front one of the two keyboards with the same color"
PHONE_CAMERA = 4032
"""The longer side of a 12-megapixel photograph."""
PATIENCE = 900_000
"""The longest wait for the page, in milliseconds."""


@contextmanager
def served() -> Iterator[tuple[psutil.Process, str]]:
    """Run `tie demo`, and yield its process and its address."""
    command = [sys.executable, "-c", "from tie_models.cli import main; main()", "demo"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, next(line for line in server.stdout if line.startswith("Open ")).split()[1]
        finally:
            server.kill()


def field(page: Page, label: str) -> Locator:
    return page.get_by_label(re.compile(rf"^\s*{label}")).locator("visible=true")


def visitor(browser: Browser, address: str) -> Page:
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(PATIENCE)
    page.goto(address)
    expect(field(page, "Sentence")).not_to_have_value("")
    return page


def seconds_for_a_scene(page: Page, example: str) -> float:
    """Pick an example and have it answered."""
    start = time.perf_counter()
    page.get_by_label(example).click()
    expect(field(page, "Answer")).to_have_value("")
    page.get_by_role("button", name="Find it").click()
    expect(field(page, "Answer")).to_have_value(re.compile("Found it"))
    return time.perf_counter() - start


def ask_about_a_photograph(page: Page) -> None:
    """Upload a photograph of a phone's size and press the button, without waiting for the answer."""
    shown = page.locator(".image-frame img").first
    before = shown.get_attribute("src")
    with TemporaryDirectory() as folder, Image.open(PHOTOGRAPH) as small:
        small.resize((PHONE_CAMERA, PHONE_CAMERA * small.height // small.width)).save(Path(folder, "desk.jpg"))
        page.locator("input[type=file]").first.set_input_files(Path(folder, "desk.jpg"))
        expect(shown).not_to_have_attribute("src", before or "")
    page.get_by_label("Any photograph").click()
    field(page, "Sentence").fill(SENTENCE)
    page.get_by_role("button", name="Find it").click()
    expect(field(page, "Answer")).to_have_value(re.compile("Looking"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--screenshots", type=Path, help="a folder for a picture of the page after each step")
    screenshots = parser.parse_args().screenshots
    expect.set_options(timeout=PATIENCE)
    with served() as (server, address), sync_playwright() as driver:

        def report(step: str, page: Page) -> None:
            print(f"Memory after the {step}: {server.memory_info().rss / 1e9:.1f} GB", flush=True)
            if screenshots:
                page.screenshot(path=screenshots / f"{step}.png")

        browser = driver.chromium.launch(executable_path=shutil.which("chromium") or shutil.which("google-chrome"))
        first, second = visitor(browser, address), visitor(browser, address)
        seconds_for_a_scene(first, "A plain description")
        alone = seconds_for_a_scene(first, "Everyday words")
        report("scene", first)
        ask_about_a_photograph(second)
        beside = seconds_for_a_scene(first, "A plain description")
        print(f"A scene takes {alone:.1f} s alone, and {beside:.1f} s while another visitor's photograph is read.")
        expect(field(second, "Answer")).not_to_have_value(re.compile("Looking"))
        report("photograph", second)
        first.get_by_role("tab", name="Mask a picture").click()
        first.get_by_role("button", name="Caption both").click()
        expect(field(first, "Masked caption")).not_to_have_value("")
        report("captions", first)
        if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text() if psutil.LINUX else ""):
            print(f"Peak memory: {int(peak[1]) * 1024 / 1e9:.1f} GB")


if __name__ == "__main__":
    main()

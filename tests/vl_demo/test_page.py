"""The page in a real browser."""

import io
import re
import shutil
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageColor
from playwright.sync_api import expect, sync_playwright

from masking_bench import FunctionCaptioner
from tie_models.predictor.photographs import pipeline as photographs
from tie_models.predictor.photographs.detectors import AnyNounDetector, Proposal
from vl_common.outputs.drawing import ANSWER_COLOR
from vl_demo import DemoSettings, launch_demo, uploads

from endpoint_stand_in import Endpoint

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=alert(1)> **bold**"
PHONE, LAPTOP = {"width": 390, "height": 844}, {"width": 1280, "height": 800}
CARS = "The right one of the two cars with the same color"


class Gate:
    """Holds a model up, so that a test can change the page while the model works."""

    def __init__(self):
        self.is_reached, self.is_open = threading.Event(), threading.Event()
        self.is_open.set()

    def go_through(self):
        self.is_reached.set()
        self.is_open.wait(60)

    @contextmanager
    def shut(self):
        self.is_reached.clear()
        self.is_open.clear()
        try:
            yield
        finally:
            self.is_open.set()


GATE = Gate()


def whiteness(image):
    GATE.go_through()
    if image.width == 99:
        raise RuntimeError("out of memory")
    return f"{MARKUP} {np.mean(np.asarray(image) == 255):.1f}"


def count_digits(texts):
    return np.array([[text.count(digit) for digit in "0123456789"] for text in texts], float)


def read_color(request):
    GATE.go_through()
    return "red" if request.image.getpixel((request.image.width // 2, 30))[0] else "blue"


class ThreeCars(AnyNounDetector):
    def __call__(self, image, labels):
        return [Proposal("car", [100 * place + 10, 20, 80, 60], 0.9) for place in range(3)]


@pytest.fixture(scope="module")
def site():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("there is no Chromium on the PATH")
    embedder = SimpleNamespace(name="digits", revision="1", encode=count_digits)
    expect.set_options(timeout=60_000)
    with Endpoint(read_color) as reader, pytest.MonkeyPatch.context() as patch, sync_playwright() as driver:
        patch.setattr(photographs, "load_detector", lambda *_: ThreeCars(None))
        patch.setattr(photographs, "find_model", lambda _: SimpleNamespace(revision="1"))
        captioner = FunctionCaptioner(whiteness, "whiteness")
        settings = DemoSettings(reader="reader", endpoint=reader.url, captioner=captioner, embedder=embedder)
        served = launch_demo(settings, wait=False)
        yield driver.chromium.launch(executable_path=chromium), served.local_url
        served.close()


def visit(site, screen):
    """No request may leave this computer."""
    browser, address = site
    assert address.startswith("http://127.0.0.1:")
    page = browser.new_page(viewport=screen)
    page.set_default_timeout(90_000)
    page.route(lambda url: not url.startswith(address), lambda route: route.abort())
    page.goto(address)
    expect(field(page, "Sentence")).not_to_have_value("")
    return page


@pytest.fixture(scope="module")
def phone(site):
    return visit(site, PHONE)


@pytest.fixture(scope="module")
def laptop(site):
    return visit(site, LAPTOP)


@pytest.fixture
def page(phone):
    phone.get_by_role("tab", name="Find an object").click()
    return phone


@pytest.fixture
def masking(phone):
    phone.get_by_role("tab", name="Mask a picture").click()
    return phone


def field(page, label):
    return page.get_by_label(re.compile(rf"^\s*{label}")).locator("visible=true")


def holds(page, label, text):
    expect(field(page, label)).to_have_value(re.compile(re.escape(text)))


def find(page, sentence=None):
    if sentence is not None:
        field(page, "Sentence").fill(sentence)
    page.get_by_role("button", name="Find it").click()


def upload(page, path, content):
    path.write_bytes(content)
    with page.expect_file_chooser() as chooser:
        page.get_by_text("Click to Upload").locator("visible=true").click()
    chooser.value.set_files(path)


def png(image):
    image.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def cars():
    picture = Image.new("RGB", (300, 100), "red")
    picture.paste("blue", (100, 0, 200, 100))
    return png(picture)


def pick(page, example):
    page.get_by_label(example).click()
    expect(field(page, "Answer")).to_have_value("")


def shown(page):
    return page.locator(".image-frame img >> visible=true").first


def shows_an_answers_outline(page):
    picture = Image.open(io.BytesIO(page.request.get(shown(page).get_attribute("src")).body())).convert("RGB")
    return bool((np.asarray(picture) == ImageColor.getrgb(ANSWER_COLOR)).all(2).any())


def wait_until(page, is_true):
    """The page's requests go through only while Playwright is being called."""
    deadline = time.monotonic() + 60
    while not is_true():
        assert time.monotonic() < deadline
        page.wait_for_timeout(50)


def let_a_late_result_arrive(page):
    """Nothing on the page may change, so there is nothing to wait for but time."""
    page.wait_for_timeout(1500)


def test_the_first_example_gets_a_box_that_a_phone_shows_with_its_answer(page):
    find(page)
    holds(page, "Answer", "Found it")
    holds(page, "Prompt", "[MASK]")
    holds(page, "Boxes, in pixels", "White, the other of the pair")
    assert "[MASK]" not in field(page, "Filled text").input_value() and shows_an_answers_outline(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    expect(field(page, "Answer")).to_be_in_viewport(ratio=0.99)
    expect(shown(page)).to_be_in_viewport(ratio=0.9)
    find(page, "  ")
    holds(page, "Answer", "The sentence is empty")
    assert not shows_an_answers_outline(page) and not field(page, "Boxes, in pixels").input_value()


def test_a_guess_does_not_look_like_an_answer(page):
    pick(page, "Nothing fits")
    find(page)
    holds(page, "Answer", "No match")
    holds(page, "Boxes, in pixels", "White, a guess")
    assert not shows_an_answers_outline(page)


def test_each_mistake_gets_its_own_message_on_the_screen(page, tmp_path):
    upload(page, tmp_path / "notes.png", b"not a picture")
    holds(page, "Answer", "notes.png is not a readable image")
    expect(field(page, "Answer")).to_be_in_viewport(ratio=0.9)
    find(page, "the red cube")
    holds(page, "Answer", "There is no picture")
    for width in (6000, 14000):
        upload(page, tmp_path / "wall.png", png(Image.new("1", (width, 5000))))
        holds(page, "Answer", f"wall.png is {width}×5000; the limit is 25,000,000 pixels")
    upload(page, tmp_path / "heavy.png", bytes(31 * 2**20))
    toast = page.get_by_text(re.compile("exceed|too large", re.I)).first
    expect(toast).to_be_in_viewport()
    page.get_by_test_id("toast-close").first.click()


def test_a_photograph_is_sent_to_the_served_reader_and_an_example_back_to_tie(page, tmp_path):
    upload(page, tmp_path / "cars.png", cars())
    expect(page.get_by_label("Any photograph")).to_be_checked()
    find(page, CARS)
    holds(page, "Filled text", "the same red color")
    holds(page, "Boxes, in pixels", "Magenta, the answer: x 210")
    page.get_by_label("Trained TIE").click()
    expect(field(page, "Filled text")).to_have_value("")
    find(page)
    holds(page, "Answer", 'choose "Any photograph"')
    page.get_by_label("Any photograph").click()
    pick(page, "Everyday words")
    expect(page.get_by_label("Trained TIE")).to_be_checked()


def test_a_search_that_is_asked_for_while_the_upload_is_decoded_still_runs(page, tmp_path, monkeypatch):
    load = uploads._load_within_limit
    monkeypatch.setattr(uploads, "_load_within_limit", lambda path: GATE.go_through() or load(path))
    with GATE.shut():
        upload(page, tmp_path / "cars.png", cars())
        holds(page, "Answer", "Reading cars.png")
        find(page, CARS)
        holds(page, "Answer", "Looking")
    holds(page, "Filled text", "the same red color")


def test_an_upload_during_a_search_is_what_stays_on_the_screen(page, tmp_path):
    upload(page, tmp_path / "cars.png", cars())
    expect(shown(page)).to_have_js_property("naturalWidth", 300)
    with GATE.shut():
        find(page, CARS)
        holds(page, "Answer", "Looking")
        upload(page, tmp_path / "blue.png", png(Image.new("RGB", (310, 100), "blue")))
        expect(shown(page)).to_have_js_property("naturalWidth", 310)
        wait_until(page, GATE.is_reached.is_set)
    let_a_late_result_arrive(page)
    assert (field(page, "Answer").input_value(), shown(page).evaluate("image => image.naturalWidth")) == ("", 310)
    find(page)
    holds(page, "Answer", "3 pairs fit")


def test_a_scene_is_answered_while_another_visitors_photograph_is_read(page, laptop, tmp_path):
    upload(page, tmp_path / "cars.png", png(Image.new("RGB", (2560, 800), "red")))
    holds(page, "Answer", "shrunk from 2560×800 to 1280×400")
    with GATE.shut():
        find(page, CARS)
        wait_until(page, GATE.is_reached.is_set)
        find(laptop)
        holds(laptop, "Answer", "Found it")
        holds(page, "Answer", "Looking")
    holds(page, "Answer", "3 pairs fit")


def test_a_slow_upload_shows_its_progress(laptop, tmp_path):
    held = []
    laptop.route(re.compile(r"/upload\?"), lambda route: held.append(route), times=1)
    upload(laptop, tmp_path / "cars.png", cars())
    expect(laptop.get_by_text("Uploading 1 file")).to_be_in_viewport()
    wait_until(laptop, lambda: held)
    held[0].continue_()
    expect(shown(laptop)).to_have_js_property("naturalWidth", 300)


def test_a_laptop_shows_both_captions_and_their_similarity_without_scrolling(laptop):
    laptop.get_by_role("tab", name="Mask a picture").click()
    laptop.get_by_label("Astronaut").click()
    expect(shown(laptop)).to_have_js_property("naturalWidth", 512)
    laptop.get_by_role("button", name="Caption both").click()
    holds(laptop, "Progress", "Done")
    assert laptop.evaluate("window.scrollY") == 0
    for label in ("Original caption", "Masked caption", "Similarity"):
        expect(field(laptop, label)).to_be_in_viewport(ratio=0.99)


@pytest.mark.parametrize("is_dark", [True, False])
def test_hints_have_enough_contrast(page, is_dark):
    page.evaluate(f"document.body.classList.toggle('dark', {str(is_dark).lower()})")
    colors = page.get_by_text("The second is a detector").evaluate(
        """hint => [getComputedStyle(hint).color, getComputedStyle(hint.closest('.block')).backgroundColor,
            getComputedStyle(document.querySelector('[placeholder^=The]'), '::placeholder').color]"""
    )
    shares = np.array([re.findall(r"\d+", color)[:3] for color in colors], float) / 255
    hint, ground, placeholder = ((shares + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722] + 0.05
    assert min(max(text / ground, ground / text) for text in (hint, placeholder)) >= 4.5


def type_number(page, slider, number):
    box = page.get_by_label(f"number input for {slider}")
    box.clear()
    box.press_sequentially(number, delay=200)


def test_numbers_can_be_typed_and_the_covered_share_is_shown(masking):
    type_number(masking, "Block", "256")
    type_number(masking, "Ratio", "0.05")
    holds(masking, "Covered", "5.0% of the picture")
    type_number(masking, "Block", "32")
    type_number(masking, "Ratio", "0.3")
    holds(masking, "Covered", "30.0% of the picture")
    assert masking.locator(".toast-body.error, span.error").count() == 0


def test_captions_are_text_and_never_stand_under_another_mask(masking, tmp_path):
    upload(masking, tmp_path / "black.png", png(Image.new("RGB", (640, 480))))
    expect(shown(masking)).to_have_js_property("naturalWidth", 640)
    masking.get_by_label("white", exact=True).click()
    masking.get_by_label("number input for Ratio").fill("0.2")
    with GATE.shut():
        masking.get_by_role("button", name="Caption both").click()
        holds(masking, "Progress", "Step 1 of 2")
        assert not field(masking, "Similarity").input_value()
        masking.get_by_label("number input for Ratio").fill("0.5")
        holds(masking, "Covered", "50.0%")
    let_a_late_result_arrive(masking)
    assert not any(field(masking, name).input_value() for name in ("Similarity", "Original caption", "Masked caption"))
    masking.get_by_role("button", name="Caption both").click()
    holds(masking, "Masked caption", f"{MARKUP} 0.5")
    holds(masking, "Original caption", f"{MARKUP} 0.0")
    holds(masking, "Similarity", "0.77")  # the digits 1, 0, 0 against 1, 0, 5
    assert masking.locator("img[src=x]").count() == 0


def test_a_failing_captioner_gives_its_reason(masking, tmp_path):
    upload(masking, tmp_path / "narrow.png", png(Image.new("RGB", (99, 300))))
    expect(shown(masking)).to_have_js_property("naturalWidth", 99)
    masking.get_by_role("button", name="Caption both").click()
    holds(masking, "Progress", "out of memory")
    assert masking.locator(".toast-body.error, span.error").count() == 0

"""Caption speed in each precision, against a plain one-image `generate` loop and llama.cpp, in one run.

llama.cpp, which build_llama_cpp.sh builds, counts at its fastest precision on this CPU.
Exits with status 1 if a float32 caption differs from the plain loop's.
"""

import argparse
import socket
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import urlopen

import httpx2
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor
from transformers.utils import logging

from masking_bench.benchmark import LiveBenchmark
from masking_bench.grid import Grid
from masking_bench.sources.dispatch import list_source
from masking_bench.sources.listing import Selection
from vl_common.models.asking import Question, ask
from vl_common.models.captioners import Captioner, open_captioner
from vl_common.models.endpoint import data_url
from vl_common.models.local.model import CAPTION_BATCH_SIZE
from vl_common.models.local.weights import has_bfloat16
from vl_common.models.options import ModelOptions
from vl_common.models.protocol import Reply

Captioning = Callable[[Sequence[Image.Image]], list[str]]

GRID = Grid([0.25, 0.5, 0.75], [64], ["gray"], regions=["anywhere"], exact=True, placement="uniform")
PARTS = {"Idefics3VisionTransformer": "vision tower", "LlamaModel": "decoder"}
WARM_UP = Image.new("RGB", (640, 480), "gray")
"""None of the timed images, which llama.cpp would then have in its prompt cache."""
LLAMA_SLOTS = 8
MOST_TOKENS_OF_ONE_VIEW = 100


@contextmanager
def profile() -> Iterator[dict[str, float]]:
    """Seconds inside each of `PARTS`."""
    seconds = dict.fromkeys(PARTS.values(), 0.0)

    def tick(sign: int) -> Callable[..., None]:
        def hook(module: torch.nn.Module, *_: Any) -> None:
            if part := PARTS.get(type(module).__name__):
                seconds[part] += sign * time.perf_counter()

        return hook

    hooks = torch.nn.modules.module
    with hooks.register_module_forward_pre_hook(tick(-1)), hooks.register_module_forward_hook(tick(1)):
        yield seconds


def asked(captioner: Captioner) -> Captioning:
    def caption(images: Sequence[Image.Image]) -> list[str]:
        replies = ask(captioner.model, [Question(image, captioner.prompt) for image in images], quiet=True)
        if not all(isinstance(reply, Reply) for reply in replies):
            raise SystemExit(f"{captioner.name} failed: {replies}")
        return [reply.text for reply in replies if isinstance(reply, Reply)]

    return caption


def plain_loop(captioner: Captioner) -> Captioning:
    """The model card's usage, with the captioner's prompt, decoding, precision and image options."""
    settings, processor = captioner.settings, AutoProcessor.from_pretrained(captioner.name)
    model = AutoModelForImageTextToText.from_pretrained(captioner.name, dtype=settings["dtype"])
    turn = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": captioner.prompt}]}]
    text = processor.apply_chat_template(turn, add_generation_prompt=True)

    def caption(image: Image.Image) -> str:
        inputs = processor(text=text, images=[image], return_tensors="pt", **settings["image_options"])
        tokens = model.generate(**inputs, **settings["decoding"])
        return str(processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)).strip()

    return lambda images: [caption(image) for image in images]


@contextmanager
def llama_server(folder: Path, precision: str) -> Iterator[str]:
    """Its address, once it is ready. It has as many threads as torch."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [f"{folder}/build/bin/llama-server", "--alias", "llama.cpp", "-t", str(torch.get_num_threads())]
    command += ["-m", f"{folder}/{precision}.gguf", "--mmproj", f"{folder}/{precision}.mmproj.gguf"]
    command += ["-np", str(LLAMA_SLOTS), "-c", "8192", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError):
                    urlopen(f"http://127.0.0.1:{port}/health", timeout=5).close()
                    break
                time.sleep(0.2)
            else:
                raise SystemExit(f"the server ended; run it yourself to see why: {' '.join(command)}")
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def llama_cpp(url: str, ours: Captioner) -> Captioning:
    """With our prompt and length. A build that also encodes a tile would be no fair peer."""
    parts = [{"type": "image_url", "image_url": {"url": data_url(WARM_UP)}}, {"type": "text", "text": ours.prompt}]
    request = {"messages": [{"role": "user", "content": parts}], "max_tokens": 1}
    tokens = httpx2.post(f"{url}/chat/completions", json=request, timeout=300).json()["usage"]["prompt_tokens"]
    if tokens > MOST_TOKENS_OF_ONE_VIEW:
        raise SystemExit(f"llama.cpp reads {tokens} tokens, so more than one view; use build_llama_cpp.sh")
    limit = ours.settings["decoding"]["max_new_tokens"]
    assert isinstance(limit, int)
    return asked(open_captioner("llama.cpp", ModelOptions(endpoint=url, max_new_tokens=limit, concurrency=LLAMA_SLOTS)))


def timed(peers: dict[str, Captioning], images: Sequence[Image.Image]) -> tuple[dict[str, float], dict[str, list[str]]]:
    """Each one's seconds and captions. They take turns, a batch each, so that a machine's drift touches them alike."""
    seconds: dict[str, dict[str, float]] = {name: defaultdict(float) for name in peers}
    captions: dict[str, list[str]] = {name: [] for name in peers}
    for caption in peers.values():
        caption([WARM_UP])  # loads weights and warms kernels
    for first, (name, caption) in product(range(0, len(images), CAPTION_BATCH_SIZE), peers.items()):
        with profile() as parts:
            start = time.perf_counter()
            captions[name] += caption(images[first : first + CAPTION_BATCH_SIZE])
            total = time.perf_counter() - start
        shares = {**parts, "other": total - sum(parts.values())} if any(parts.values()) else {}
        for part, each in {"total": total, **shares}.items():
            seconds[name][part] += each
    for name, shares in seconds.items():
        print(f"{name:15}" + "".join(f"  {part} {each / len(images):.2f}" for part, each in shares.items()))
    return {name: shares["total"] for name, shares in seconds.items()}, captions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", type=Path, help="a folder of photographs; by default scikit-image's five")
    parser.add_argument("--photographs", type=int, default=4, help="each is captioned whole, and under three masks")
    parser.add_argument("--llama", type=Path, metavar="FOLDER", help="what build_llama_cpp.sh made")
    parser.add_argument("--no-plain-loop", action="store_true", help="leave out the slowest peer")
    given = parser.parse_args()
    logging.disable_progress_bar()
    with TemporaryDirectory() as scratch:
        listing = list_source(given.source, Selection(sample=given.photographs), 0, Path(scratch))
        images = [item.load() for item in LiveBenchmark(listing, GRID)]
    # Without its instructions, bfloat16 is slower than float32 on both sides.
    is_native = has_bfloat16("cpu") and torch.backends.cpu.get_cpu_capability() != "AVX2"
    ours, theirs = (["mixed", "bfloat16"], ["bf16"]) if is_native else ([], [])
    ours, theirs = ["float32", "int8", *ours], ["q8_0", "f16", *theirs]
    captioners = {name: open_captioner("smolvlm", ModelOptions(device="cpu", precision=name)) for name in ours}
    peers = {name: asked(captioner) for name, captioner in captioners.items()}
    if not given.no_plain_loop:
        peers["plain loop"] = plain_loop(captioners["float32"])
    print(f"{len(images)} images, {torch.get_num_threads()} threads; seconds a caption")
    with ExitStack() as stack:
        for precision in theirs if given.llama else ():
            url = stack.enter_context(llama_server(given.llama, precision))
            peers[f"llama.cpp {precision}"] = llama_cpp(url, captioners["float32"])
        seconds, captions = timed(peers, images)
    for peer in ("plain loop", "llama.cpp"):
        if best := min((name for name in seconds if name.startswith(peer)), key=seconds.__getitem__, default=None):
            print(f"speed-up over {best}: " + ", ".join(f"{name} {seconds[best] / seconds[name]:.2f}" for name in ours))
    for name, texts in captions.items():
        print(f"{name:15}  {sum(map(str.__eq__, texts, captions['float32']))} captions are float32's")
    raise SystemExit(captions["float32"] != captions.get("plain loop", captions["float32"]))


if __name__ == "__main__":
    main()

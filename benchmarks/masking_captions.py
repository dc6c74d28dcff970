"""Caption speed in each precision, against a plain one-image `generate` loop and llama.cpp, in one run.

It also shows what bfloat16 does to the captions and to their scores. docs/models.md says how to build llama.cpp.
Exits with status 1 if a float32 caption differs from the plain loop's.
"""

import argparse
import socket
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import urlopen

import numpy as np
import openai
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor
from transformers.utils import logging

from masking_bench.benchmark import LiveBenchmark
from masking_bench.grid import Grid, find_preset
from masking_bench.models.captioning import DEFAULT_BATCH_SIZE
from masking_bench.models.hub_captioner import HubCaptioner
from masking_bench.models.scoring import SentenceEmbedder
from masking_bench.sources.dispatch import list_source
from masking_bench.sources.listing import Selection
from vl_common.models.asking import Question, ask
from vl_common.models.endpoint import ServedModel, data_url
from vl_common.models.local.cpu_kernels import has_bfloat16_instructions
from vl_common.models.protocol import Reply

Captioning = Callable[[Sequence[Image.Image]], list[str]]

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


def plain_loop(captioner: HubCaptioner) -> Captioning:
    """The model card's usage, with the captioner's prompt, decoding, precision and image options."""
    recipe, processor = captioner.recipe, AutoProcessor.from_pretrained(captioner.name)
    model = AutoModelForImageTextToText.from_pretrained(captioner.name, dtype=captioner.settings["dtype"])
    turn = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": recipe.prompt}]}]
    text = processor.apply_chat_template(turn, add_generation_prompt=True)

    def caption(image: Image.Image) -> str:
        inputs = processor(text=text, images=[image], return_tensors="pt", **recipe.image_options)
        tokens = model.generate(**inputs, **recipe.decoding)
        return str(processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)).strip()

    return lambda images: [caption(image) for image in images]


@contextmanager
def llama_server(program: str, weights: str, projector: str) -> Iterator[str]:
    """Its address, once it is ready. It has as many threads as torch."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [program, "-m", weights, "--mmproj", projector, "--alias", "smolvlm", "-t", str(torch.get_num_threads())]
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


def llama_cpp(url: str, captioner: HubCaptioner) -> Captioning:
    """With the captioner's prompt and length. A build that also encodes a tile would be no fair peer."""
    prompt, limit = captioner.recipe.prompt, captioner.recipe.decoding["max_new_tokens"]
    parts = [{"type": "image_url", "image_url": {"url": data_url(WARM_UP)}}, {"type": "text", "text": prompt}]
    messages: Any = [{"role": "user", "content": parts}]
    completions = openai.OpenAI(base_url=url, api_key="none").chat.completions
    usage = completions.create(model="smolvlm", messages=messages, max_tokens=1).usage
    if not usage or usage.prompt_tokens > MOST_TOKENS_OF_ONE_VIEW:
        raise SystemExit(f"llama.cpp reads more than one view ({usage}); see docs/models.md")
    print(f"llama.cpp reads {usage.prompt_tokens} prompt tokens")
    model = ServedModel("smolvlm", url, max_new_tokens=limit, concurrency=LLAMA_SLOTS)

    def caption(images: Sequence[Image.Image]) -> list[str]:
        replies = ask(model, [Question(image, prompt) for image in images], quiet=True)
        if not all(isinstance(reply, Reply) for reply in replies):
            raise SystemExit(f"llama.cpp failed: {replies}")
        return [reply.text for reply in replies if isinstance(reply, Reply)]

    return caption


def timed(peers: dict[str, Captioning], images: Sequence[Image.Image]) -> tuple[dict[str, float], dict[str, list[str]]]:
    """Each one's seconds and captions. They take turns, a batch each, so that a machine's drift touches them alike."""
    seconds: dict[str, dict[str, float]] = {name: defaultdict(float) for name in peers}
    captions: dict[str, list[str]] = {name: [] for name in peers}
    for caption in peers.values():
        caption([WARM_UP])  # loads weights and warms kernels
    for first, (name, caption) in product(range(0, len(images), DEFAULT_BATCH_SIZE), peers.items()):
        with profile() as parts:
            start = time.perf_counter()
            captions[name] += caption(images[first : first + DEFAULT_BATCH_SIZE])
            total = time.perf_counter() - start
        shares = {**parts, "other": total - sum(parts.values())} if any(parts.values()) else {}
        for part, each in {"total": total, **shares}.items():
            seconds[name][part] += each
    for name, shares in seconds.items():
        print(f"{name:12}" + "".join(f"  {part} {each / len(images):.2f}" for part, each in shares.items()))
    return {name: shares["total"] for name, shares in seconds.items()}, captions


def compare_captions(captions: dict[str, list[str]], originals: Sequence[int]) -> None:
    """`originals` gives, for each image, the place of its unmasked original."""
    embedder = SentenceEmbedder(find_preset("default").embedder, device="cpu")
    vectors = {name: embedder.encode(texts) for name, texts in captions.items()}
    vectors = {name: each / np.linalg.norm(each, axis=1, keepdims=True) for name, each in vectors.items()}
    is_masked = np.arange(len(originals)) != originals
    for name, texts in captions.items():
        same = sum(text == plain for text, plain in zip(texts, captions["plain loop"], strict=True))
        cosine = (vectors[name] * vectors["plain loop"]).sum(1).mean()
        similarity = (vectors[name] * vectors[name][list(originals)]).sum(1)[is_masked].mean()
        print(
            f"{name:12}  the plain loop's caption {same}/{len(texts)}, mean cosine to it {cosine:.3f};"
            f" masked captions' mean similarity {similarity:.3f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", type=Path, help="a folder of photographs; by default scikit-image's five")
    parser.add_argument("--images", type=int, default=DEFAULT_BATCH_SIZE, help="originals and their masked copies")
    parser.add_argument("--llama", nargs=3, metavar=("LLAMA_SERVER", "MODEL.gguf", "MMPROJ.gguf"))
    given = parser.parse_args()
    if given.images < 2:
        parser.error("--images must be at least 2")
    logging.disable_progress_bar()
    with TemporaryDirectory() as scratch:
        benchmark = LiveBenchmark(list_source(given.source, Selection(), 0, Path(scratch)), Grid(regions=["anywhere"]))
        names, images = zip(
            *((item.row.image_id, item.load()) for item in islice(benchmark, given.images)), strict=True
        )
    captioner = HubCaptioner("smolvlm", device="cpu")
    instructions = "with" if has_bfloat16_instructions() else "without"
    print(f"{captioner.name}, {len(images)} images, {torch.get_num_threads()} threads {instructions} bfloat16", end=" ")
    print("instructions; seconds a caption")
    peers = {"plain loop": plain_loop(captioner)}
    peers |= {name: HubCaptioner("smolvlm", device="cpu", precision=name).caption for name in ("float32", "bfloat16")}
    with ExitStack() as stack:
        if given.llama:
            peers["llama.cpp"] = llama_cpp(stack.enter_context(llama_server(*given.llama)), captioner)
        seconds, captions = timed(peers, images)
    for peer, target in (("plain loop", 3), ("llama.cpp", 1.3)):
        if peer in seconds:
            ratios = ", ".join(f"{name} {seconds[peer] / seconds[name]:.2f}" for name in ("float32", "bfloat16"))
            print(f"speed-up over {peer}: {ratios} (target {target}, in bfloat16 and with its instructions)")
    compare_captions(captions, [names.index(name) for name in names])
    raise SystemExit(captions["float32"] != captions["plain loop"])


if __name__ == "__main__":
    main()

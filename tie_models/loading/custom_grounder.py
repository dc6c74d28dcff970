"""A researcher's own grounder: a `torch.nn.Module` in a file of theirs, which trains and is scored like ours.

    class Mine(torch.nn.Module):
        def __init__(self, vocab_size, token_size): ...
        def forward(self, input_ids, scenes, target=None): ...

With a `target` it returns `{"loss": ...}`, and without one `{"box": ...}`. Its code is never stored with a run, and
runs only when the user names it.
"""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_model, save_model
from torch import Tensor, nn
from transformers import PretrainedConfig

from clevr_implicit_builder.scenes.scene import HEIGHT, WIDTH
from tie_models.loading.checkpoints import CHECKPOINT
from vl_common.console import warn
from vl_common.errors import UserError
from vl_common.files.folders import file_checksum
from vl_common.files.textfiles import read_json
from vl_common.models.functions import import_function
from vl_common.models.hub import loading_model

WEIGHTS = "model.safetensors"


class CustomGrounder(nn.Module):
    """Gives the user's module what the training loop and `Grounder` need of a `PreTrainedModel`."""

    dtype = torch.float32

    def __init__(self, name: str, vocab_size: int, token_size: int | None) -> None:
        """Build the class that `name` gives as `file.py:Class`. `token_size` is None where scenes are pixels."""
        super().__init__()
        model_class, file = import_function(name, "grounder")
        if not (isinstance(model_class, type) and issubclass(model_class, nn.Module)):
            raise UserError(f"`grounder` {name} must be a subclass of torch.nn.Module")
        with _reporting(name, "calling it with vocab_size and token_size"):
            self.module = model_class(vocab_size=vocab_size, token_size=token_size)
        sizes = {"vocab_size": vocab_size, "token_size": token_size}
        self.config = PretrainedConfig(architectures=[model_class.__name__], code=file and file_checksum(file), **sizes)

    @classmethod
    def from_pretrained(cls, folder: Path, name: str) -> "CustomGrounder":
        saved = read_json(folder / "config.json")
        CHECKPOINT.check_version(saved.get("format_version"), folder / "config.json")
        model = cls(name, saved["vocab_size"], saved.get("token_size"))
        if model.config.code != saved.get("code"):
            warn(f"the file of {name} has changed since {folder.name} was trained")
        with loading_model(folder):
            load_model(model.module, folder / WEIGHTS)
        return model.eval()

    def save_pretrained(self, folder: Path) -> None:
        self.config.save_pretrained(folder)
        save_model(self.module, str(folder / WEIGHTS))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, input_ids: Tensor, scenes: Tensor, target: Tensor | None = None) -> Any:
        if target is not None:
            return self.module(input_ids, scenes, target)
        return {"confidence": torch.ones(len(scenes)), **self.module(input_ids, scenes)}


@contextmanager
def _reporting(name: str, action: str) -> Iterator[None]:
    """Report an error in the user's code, with its line in their file."""
    try:
        yield
    except Exception as error:
        file = Path(name.rpartition(":")[0])
        lines = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) == file]
        place = f" at line {lines[-1].lineno}" if lines else ""
        raise UserError(f"`grounder` {name}: {action} raised {type(error).__name__}{place}: {error}") from error


def check_interface(name: str, token_size: int | None) -> str | None:
    """Try the class on a made-up batch, so that a mistake in it shows before any training. Return its file's hash."""
    grounder = CustomGrounder(name, 32, token_size)
    rows, model = 3, grounder.module
    input_ids, target = torch.randint(1, 32, (rows, 7)), torch.full((rows, 4), 0.25)
    scenes = torch.rand((rows, 5, token_size) if token_size else (rows, 3, HEIGHT, WIDTH))

    def returned(output: Any, key: str, shape: tuple[int, ...], action: str) -> Tensor:
        found = output.get(key) if isinstance(output, Mapping) else None
        if not isinstance(found, Tensor) or found.shape != shape:
            wanted = f"a dict whose {key!r} is a tensor of shape {shape} for {rows} rows"
            raise UserError(f"`grounder` {name}: {action} must return {wanted}")
        return found

    with _reporting(name, action := "forward(input_ids, scenes, target)"):
        output = model.train()(input_ids, scenes, target)
    if not (loss := returned(output, "loss", (), action)).requires_grad or not list(model.parameters()):
        raise UserError(f"`grounder` {name}: its loss depends on no parameter, so it cannot learn")
    with _reporting(name, "the loss's backward pass"):
        loss.backward()
    with _reporting(name, action := "forward(input_ids, scenes)"), torch.inference_mode():
        output = model.eval()(input_ids, scenes)
    returned(output, "box", (rows, 4), action)
    if "confidence" in output:
        returned(output, "confidence", (rows,), action)
    return grounder.config.code

"""Recognises a Hub name, and explains why a model could not be loaded."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from traceback import walk_tb

from vl_common.errors import UserError, is_out_of_memory
from vl_common.privacy import without_private_details

_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"


def is_repo_id(name: str) -> bool:
    """Say whether `name` has the form `owner/name`."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII))


def is_hub_name(name: str) -> bool:
    """Say whether `name` means a repository. Where `runs` exists, `runs/typo` is a missing folder instead."""
    return is_repo_id(name) and not Path(name).parent.exists()


def public_name(name: str | Path) -> str:
    """Return what results call a model. They get shared, so a path to it is cut to its last part.

    >>> public_name("/home/me/checkpoints/step-900"), public_name("owner/name")
    ('step-900', 'owner/name')
    """
    return without_private_details(re.sub(r"^\.(?=[/\\].+[/\\].)", "", str(name)))


def split_revision(name: str | Path) -> tuple[str, str]:
    """Split `owner/name@revision` in two. A folder's name is never split, and the default revision is main."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return str(folder), "main"
    repo, _, revision = str(name).partition("@")
    return repo, revision or "main"


@contextmanager
def loading_model(name: str | Path) -> Iterator[None]:
    """Wrap `from_pretrained` calls, so that a missing, gated, damaged or unreachable model is a `UserError`.

    Inside, transformers does not ask a remote service to convert a repository that has only pytorch_model.bin.
    """
    users_choice = os.environ.get(_NO_CONVERSION)
    os.environ[_NO_CONVERSION] = "1"
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if (cause := _cause(error, name)) is None:
            raise
        raise UserError(f"cannot load the model {name}: {cause}") from error
    finally:
        if users_choice is None:
            os.environ.pop(_NO_CONVERSION, None)
        else:
            os.environ[_NO_CONVERSION] = users_choice


def _torchvision_advice() -> str:
    """Word the command that adds torchvision. Each torchvision needs one torch, so pip is told to keep the user's."""
    version = metadata.version("torch")
    command, build = f'pip install "clevr-implicit[torchvision]" "torch=={version}"', version.partition("+")[2]
    return f"{command}, with the --extra-index-url that your {build} build of torch came from" if build else command


def _cause(error: Exception, name: str | Path) -> str | None:
    """Return what to tell the user, or None for an error that is not theirs to put right."""
    if is_out_of_memory(error):
        return (
            "it ran out of memory. `device=auto` spreads a chat model over all the cards and the computer's own "
            "memory, and `precision=bfloat16` halves one that is in float32."
        )
    modules = {frame.f_globals.get("__name__") for frame, _ in walk_tb(error.__traceback__)}
    if "torch.serialization" in modules and not isinstance(error, PermissionError):
        # torch's own message advises turning `weights_only` off.
        return "its .bin file is damaged, or holds more than tensors and could run code."
    if not isinstance(error, OSError) and re.search("torchvision|num2words", str(error), re.IGNORECASE):
        return f"its processor needs the torchvision extra: {_torchvision_advice()}"
    # The HTTP client's and safetensors' errors share no base class with OSError.
    is_of_a_download = type(error).__module__.startswith(("http", "hugging", "safetensors"))
    if not (is_of_a_download or isinstance(error, ImportError | OSError | ValueError)):
        return None
    first_line = (str(error).strip().splitlines() or [type(error).__name__])[0][:300]
    advice = "" if Path(name).is_dir() else " Check its name, your connection and your access, or give a folder."
    return f"{first_line.rstrip('.')}.{advice}"

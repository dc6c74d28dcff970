"""The folder of a training run: one sub-folder for each stage."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vl_common.errors import UserError
from vl_common.formats import Format
from vl_common.hub import loading_model

RUN = Format("TIE run", 1)
BUNDLED = Path(__file__).with_name("bundled")

ARMS = ("implicit", "tie", "explicit")
"""What a grounder reads: the expression, TIE's prediction, or the true explicit text."""


def grounder_stage(arm: str) -> str:
    return f"mdetr-{arm}"


STAGES = ("detector", "prompt", "cloze", *map(grounder_stage, ARMS))


@dataclass(frozen=True)
class Run:
    folder: Path
    manifest: dict[str, Any]

    @classmethod
    def open(cls, name: str | Path | None) -> "Run":
        """A folder, a Hub repository, or for None the models that come with the package."""
        folder = BUNDLED if name is None else Path(name)
        if not folder.exists() and re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(name)) and not folder.parent.exists():
            from huggingface_hub import snapshot_download

            with loading_model(str(name)):
                folder = Path(snapshot_download(str(name), allow_patterns=["*.json", "*.safetensors"]))
        return cls(folder, RUN.read_manifest(folder))

    @property
    def preset(self) -> str:
        return self.manifest["settings"]["preset"]["name"]

    def has(self, stage: str) -> bool:
        return (self.folder / stage).is_dir()

    def stage(self, stage: str) -> Path:
        if not self.has(stage):
            raise UserError(f"{self.folder} has no trained {stage}: run `train_tie.py --stage {stage}` first")
        return self.folder / stage

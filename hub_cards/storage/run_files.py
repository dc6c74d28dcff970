"""Says which files of a training run are its results, as opposed to caches, unfinished stages and the user's own."""

from collections.abc import Iterator
from pathlib import Path

from vl_common.files import kinds
from vl_common.files.formats import MANIFEST

_OWN_FILES = (kinds.CARD, kinds.CURVES_PICTURE, kinds.SCENES_FILE, f"{kinds.STUDY_FOLDER}/{kinds.STUDY_REPORT}")
# For a stage with no manifest: what `save_pretrained` writes.
_STAGE_FILES = (
    *(kinds.CURVE_FILE, "config.json", "generation_config.json", "preprocessor_config.json"),
    *("model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "spiece.model"),
)


def stage_folders(run: Path) -> list[Path]:
    """List the finished stages. One that has lost its curve is known by the version that we put in its config."""
    with_curves = {path.parent for path in run.glob(f"[!.]*/{kinds.CURVE_FILE}")}
    with_configs = {path.parent for path in run.glob("[!.]*/config.json") if b'"format_version"' in path.read_bytes()}
    return sorted(with_curves | with_configs)


def listed_folders(run: Path) -> list[Path]:
    """List the stages, results and study whose own manifests list their files, or should."""
    reports = [*sorted(run.glob(f"{kinds.RESULTS_FOLDER}/[!.]*")), run / kinds.STUDY_FOLDER]
    written = [folder for folder in reports if _has_manifest(folder) or (folder / kinds.SCORES_FILE).is_file()]
    return [*filter(_has_manifest, stage_folders(run)), *written]


def unlisted_files(run: Path) -> Iterator[Path]:
    """Yield the files that no manifest lists. Those that a model must have are named even if they are missing."""
    yield from (run / name for name in _OWN_FILES if (run / name).is_file())
    yield from (run / name for name in kinds.TRAINING_RUN.read_manifest(run).get("model_files", []))
    for stage in stage_folders(run):
        yield from stage.glob(kinds.CARD)
        if not _has_manifest(stage):
            yield from (path for pattern in _STAGE_FILES for path in stage.glob(pattern))
            yield from (stage / "config.json", stage / kinds.CURVE_FILE)
            if not (stage / "model.safetensors.index.json").is_file():
                yield stage / "model.safetensors"


def _has_manifest(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()

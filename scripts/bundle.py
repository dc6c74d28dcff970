"""Copies a run's detector and general stages into the package, as its default model.

The paper's cloze model goes with them, and MDETR's `implicit` and `tie` arms, so that a diagnosis can show a model
before TIE and after it.

python scripts/bundle.py runs/tie
"""

import argparse
import shutil

from tie_models.modeling.prompt import RuleDesigner
from tie_models.runs import BUNDLED, CLOZE, DETECTOR, GENERAL_STAGES, STAGES, RunManifest, TrainingRun, arms_of
from vl_common.files.kinds import SCENES_FILE

MAX_BYTES = 15_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a finished run of the cpu preset on the default dataset")
    run = TrainingRun.open(parser.parse_args().run)
    stages = [DETECTOR, CLOZE, *arms_of(["mdetr"], ["implicit", "tie"]), *GENERAL_STAGES]
    size = sum(path.stat().st_size for stage in stages for path in run.stage(stage).iterdir())
    if size > MAX_BYTES:
        parser.error(f"those stages have {size:,} bytes, and the bundle may have {MAX_BYTES:,}")
    for stage in (*STAGES, *GENERAL_STAGES):  # the calibration and the example picture stay
        shutil.rmtree(BUNDLED / stage, ignore_errors=True)
    for stage in stages:
        ignored = shutil.ignore_patterns("README.md*")
        shutil.copytree(run.stage(stage), BUNDLED / stage, ignore=ignored, copy_function=shutil.copyfile)
    shutil.copyfile(run.folder / SCENES_FILE, BUNDLED / SCENES_FILE)
    settings = run.manifest["settings"]
    manifest: RunManifest = {
        "settings": settings,
        "versions": run.manifest["versions"],
        "command": f"accelerate launch train_tie.py --preset {run.preset} --seed {settings['seed']}",
        "designer": RuleDesigner.name,  # T5-small is 240 MB
    }
    TrainingRun(BUNDLED, manifest).write_manifest()


if __name__ == "__main__":
    main()

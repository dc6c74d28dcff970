"""Copies a run's detector, cloze model and best grounder into the package, as its default predictor.

python scripts/bundle.py runs/tie
"""

import argparse
import shutil

from tie_models.data.leakage import SCENES_FILE
from tie_models.modeling.prompt import RuleDesigner
from tie_models.runs import BUNDLED, RUN, STAGES, TrainingRun, grounder_stage
from vl_common.files.folders import write_atomic
from vl_common.files.formats import MANIFEST


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a finished run of the cpu preset on the default dataset")
    run = TrainingRun.open(parser.parse_args().run)
    stages = {stage: run.stage(stage) for stage in ("detector", "cloze", grounder_stage("tie", run.best_grounder()))}
    for stage in STAGES:  # the calibration stays
        shutil.rmtree(BUNDLED / stage, ignore_errors=True)
    for stage, folder in stages.items():
        shutil.copytree(
            folder, BUNDLED / stage, ignore=shutil.ignore_patterns("README.md*"), copy_function=shutil.copyfile
        )
    shutil.copyfile(run.folder / SCENES_FILE, BUNDLED / SCENES_FILE)
    command = f"accelerate launch train_tie.py --preset {run.preset} --seed {run.manifest['settings']['seed']}"
    # T5-small is 240 MB, so the bundle uses the rules.
    write_atomic(BUNDLED / MANIFEST, RUN.dumps({**run.manifest, "command": command, "designer": RuleDesigner.name}))


if __name__ == "__main__":
    main()

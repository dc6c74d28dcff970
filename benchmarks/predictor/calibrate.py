"""Fits the bundled predictor's `confidence` on our own renders, and puts it in the package.

clevr-implicit build --images 200 --seed 7 --configs hard,unanswerable --hard-rows 240 --out calibration
python benchmarks/predictor/calibrate.py calibration
"""

import argparse
import random
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from cases import FRAMINGS, as_written, described, framed, phrased, rows_of, unanswerable
from sklearn.linear_model import LogisticRegression

from tie_models import TiePipeline
from tie_models.data.batches import use_all_cores
from tie_models.predictor.answering import BUNDLED_CALIBRATION, CALIBRATION
from tie_models.predictor.result import AMBIGUOUS, NO_MATCH
from vl_common.console import track
from vl_common.files.folders import write_atomic

ROWS_OF_A_KIND = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    data, draw = parser.parse_args().data, random.Random(0)
    rows, hard, without_answer = (rows_of(data, config) for config in ("default", "hard", "unanswerable"))
    cases = [*as_written([*rows, *hard]), *phrased(rows, "validation", draw, each=3)]
    cases += described(draw.sample(rows, ROWS_OF_A_KIND), draw)
    for framing in FRAMINGS:
        cases += framed(draw.sample([*rows, *hard], ROWS_OF_A_KIND), framing, draw)
    cases += [*unanswerable(without_answer, NO_MATCH), *unanswerable(without_answer, AMBIGUOUS)]

    evidence: list[Mapping[str, float]] = []
    found: list[bool] = []

    def record(features: Mapping[str, float]) -> float:
        evidence.append(features)
        return 0.0

    use_all_cores()
    pipeline = replace(TiePipeline.from_pretrained(), calibration=record)
    for case in track(cases, "Predicting", len(cases)):
        result = pipeline(case.image, case.text)
        if len(evidence) > len(found):  # a text or a picture that was not understood has none
            found.append(case.is_found(result))
    model = LogisticRegression(C=3).fit([list(features.values()) for features in evidence], found)
    weights = dict(zip(evidence[0], model.coef_[0].round(4).tolist(), strict=True))
    record_of_fit = {"command": " && ".join(__doc__.splitlines()[2:]), "seed": 0, "rows": len(found)}
    fitted = {"weights": weights, "intercept": round(float(model.intercept_[0]), 4)}
    write_atomic(BUNDLED_CALIBRATION, CALIBRATION.dumps({**record_of_fit, **fitted}))
    print(fitted)


if __name__ == "__main__":
    main()

"""Holds the model at a run's root against the stages that it was made from."""

import pytest
import torch
import transformers

from tie_models.loading.stages import load_tie
from tie_models.modeling.tokens import to_pixels
from tie_models.runs import TrainingRun


def plain_pipeline(folder):
    return transformers.pipeline("referring-expression", model=str(folder), trust_remote_code=True, device="cpu")


def check_answers_as_its_stages(folder, rows):
    """Return the predictions of the code that the folder carries, once they are known to be the installed code's."""
    run, texts, images = TrainingRun.open(folder), [row["expression"] for row in rows], [row["image"] for row in rows]
    tie = load_tie(run, torch.device("cpu"), grounder=run.manifest["model_grounder"])
    answers = tie(texts, [tie.scene(image) for image in images])
    find = plain_pipeline(folder)
    assert type(find.model).__module__.startswith("transformers_modules.")
    predictions = find([{"image": image, "text": text} for image, text in zip(images, texts, strict=True)])
    for prediction, answer, image in zip(predictions, answers, images, strict=True):
        x, y, width, height = to_pixels(answer.box, image.size)
        assert list(prediction["box"].values()) == pytest.approx([x, y, x + width, y + height], abs=0.6)
        assert prediction["explicit"] == answer.explicit
        assert prediction["score"] == pytest.approx(answer.confidence, abs=1e-3)
    return predictions

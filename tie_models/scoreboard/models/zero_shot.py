"""A `transformers` zero-shot detector, such as Grounding DINO or OWLv2."""

from tie_models.scoreboard.models.interface import Entry, ScoredModel
from vl_common.errors import UserError
from vl_common.models.processes import process_group
from vl_common.models.revisions import find_model
from vl_common.replies import BoxFormat


def is_zero_shot_detector(entry: Entry) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES

    return find_model(str(entry.model)).model_type in MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES


def open_zero_shot_detector(entry: Entry) -> ScoredModel:
    from tie_models.modeling.checkpoints import quiet_transformers
    from tie_models.modeling.zero_shot import ZeroShotDetector

    name = str(entry.model)
    if entry.options.box_format:
        raise UserError(f"{name} is a detector, whose boxes need no --box-format")
    quiet_transformers()
    detector = ZeroShotDetector.from_pretrained(name, process_group().own_device(), entry.options.trust_remote_code)
    return ScoredModel(
        entry.shown_name,
        "zero-shot detector",
        BoxFormat("xyxy"),
        lambda _, image, text: detector(image(), text),
        {"revision": find_model(name).revision, "max_tokens": detector.max_tokens},
        detector.cuts_short,
        has_declared_format=False,
    )

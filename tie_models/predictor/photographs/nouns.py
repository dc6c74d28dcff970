"""Which of a detector's labels a noun names."""

import difflib
import re
from collections.abc import Collection

from clevr_implicit_builder.expressions.descriptions import plural

# COCO's supercategories (Lin et al., 2014), for a detector that knows only its categories.
_GROUPS = {
    "vehicle": "bicycle, car, motorcycle, airplane, bus, train, truck, boat",
    "outdoor": "traffic light, fire hydrant, stop sign, parking meter, bench",
    "animal": "bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe",
    "accessory": "backpack, umbrella, handbag, tie, suitcase",
    "sports": "frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove, skateboard, surfboard, "
    "tennis racket",
    "kitchen": "bottle, wine glass, cup, fork, knife, spoon, bowl",
    "food": "banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut, cake",
    "furniture": "chair, couch, potted plant, bed, dining table, toilet",
    "electronic": "tv, laptop, mouse, remote, keyboard, cell phone",
    "appliance": "microwave, oven, toaster, sink, refrigerator",
    "indoor": "book, clock, vase, scissors, teddy bear, hair drier, toothbrush",
}
_SYNONYMS = {
    "human": "person",
    "bike": "bicycle",
    "motorbike": "motorcycle",
    "plane": "airplane",
    "aeroplane": "airplane",
    "lorry": "truck",
    "ball": "sports ball",
    "glass": "wine glass",
    "mug": "cup",
    "doughnut": "donut",
    "sofa": "couch",
    "plant": "potted plant",
    "table": "dining table",
    "television": "tv",
    "phone": "cell phone",
    "fridge": "refrigerator",
}
# COCO numbers these and labels none of them, so a detector that lists them all can never find one.
_NEVER_LABELLED = {"street sign", "hat", "shoe", "eye glasses", "plate", "mirror", "window", "desk", "door", "blender"}
_EVERYTHING = ("objects", "things", "items")
_PACKAGING = re.compile(r"^(?:pieces|pairs|items) of | (?:items|objects|things|devices|pieces)$")


def learnt_labels(listed: Collection[str]) -> list[str]:
    """Those of a detector's labels that it can find."""
    empty = _NEVER_LABELLED if _NEVER_LABELLED.issubset(listed) else set()
    return [label for label in listed if label != "N/A" and label not in empty]


def _is_form_of(noun: str, name: str) -> bool:
    name = re.sub(r"[\s_-]+", " ", name.lower())
    return noun in (name, plural(name), f"{name}s", f"{name}es")


def labels_named(noun: str, labels: Collection[str]) -> list[str]:
    """The labels that a plural noun covers: its own, a synonym's, or its group's. Empty where it names none."""
    if noun in _EVERYTHING:
        return list(labels)
    for form in dict.fromkeys([noun, _PACKAGING.sub("", noun)]):
        if own := [label for label in labels if _is_form_of(form, label)]:
            return own
        for name, members in {**_SYNONYMS, **_GROUPS}.items():
            if _is_form_of(form, name):
                return [label for label in labels if label.lower() in members.split(", ")]
    return []


def nearest_nouns(noun: str, labels: Collection[str]) -> list[str]:
    """Nouns to suggest in place of one that the detector lacks."""
    known = [plural(label.lower()) for label in labels]
    contained = [name for name in known if name in noun.split()]
    return contained or difflib.get_close_matches(noun, known, 3) or known[:3]

"""TIE with no training, on colour questions about photographs of COCO's val2017.

python benchmarks/predictor/photographs.py COCO --reader google/siglip-base-patch16-224

The questions and their answers are model-labelled. The boxes are COCO's.
"""

import argparse
from pathlib import Path

from tie_models import PhotographPipeline
from tie_models.data.batches import use_all_cores
from vl_common.boxes import HIT_IOU, centre, iou
from vl_common.files.textfiles import read_json

# The image, the side, the rest of the text, and the answer: a status, or a category and its place from the left.
QUESTIONS: list[tuple[int, str, str, str | tuple[str, int]]] = [
    (255165, "front", "keyboards with the same color", ("keyboard", 1)),
    (255165, "left", "tvs with the same color", ("tv", 1)),
    (155341, "left", "vehicles with the same color", ("truck", 0)),
    (482585, "right", "trains with different color", ("train", 1)),
    (214753, "left", "people with different jacket color", ("person", 0)),
    (237517, "right", "bowls with the same color", ("bowl", 1)),
    (172648, "right", "people with the same jacket color", ("person", 1)),
    (530836, "left", "refrigerators with the same color", ("refrigerator", 0)),
    (482585, "left", "trains with the same color", "no match"),
    (155341, "right", "trucks with the same color", "no match"),
    (192699, "left", "people with the same shirt color", "no match"),
    (229997, "left", "birds with the same color", "ambiguous"),
    (269196, "right", "sheep with the same color", "ambiguous"),
    (516916, "left", "laptops with the same color", "ambiguous"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path, help="a folder with val2017/ and annotations/instances_val2017.json")
    parser.add_argument("--reader", help="the default is the pipeline's")
    options = parser.parse_args()
    folder = options.coco
    labels = read_json(folder / "annotations" / "instances_val2017.json")
    names = {category["id"]: category["name"] for category in labels["categories"]}
    use_all_cores()
    pipeline, right = PhotographPipeline.from_pretrained(reader=options.reader), 0
    for image, side, rest, answer in QUESTIONS:
        result = pipeline(folder / "val2017" / f"{image:012}.jpg", f"The {side} one of the only two {rest}")
        if isinstance(answer, str):
            is_right = result.status == answer
        else:
            ours = (each for each in labels["annotations"] if each["image_id"] == image)
            boxes = sorted((each["bbox"] for each in ours if names[each["category_id"]] == answer[0]), key=centre)
            is_right = result.status == "ok" and iou(result.bbox, boxes[answer[1]]) >= HIT_IOU
        right += is_right
        values = [value for each in result.candidates for value in each.values.values()]
        print(f"{'right' if is_right else 'wrong'}: {image}, {rest}: {result.status}, {values}", flush=True)
    print(f"{right} of {len(QUESTIONS)}")


if __name__ == "__main__":
    main()

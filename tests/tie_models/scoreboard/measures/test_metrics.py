import pytest

from tie_models.scoreboard.measures.metrics import scene_matches, values_match


@pytest.mark.parametrize(
    ("predicted", "kind", "right"),
    [
        ("blue red cube sphere", "different", True),
        ("red cube blue sphere", "different", False),
        ("blue red cube sphere", "same", False),
        ("red blue", "different", False),
    ],
)
def test_order_is_free_only_within_a_different_attribute(predicted, kind, right):
    assert values_match(predicted.split(), ["red", "blue", "cube", "sphere"], kind) == right


def test_a_scene_is_wrong_with_any_extra_missing_or_misread_object():
    cube = {"color": "red", "shape": "cube", "material": "metal", "size": "small", "bbox": [0, 0, 10, 10]}
    found = [[cube], [cube, cube], [], [{**cube, "size": "large"}], [{**cube, "bbox": [8, 0, 10, 10]}]]
    assert [scene_matches(objects, [cube]) for objects in found] == [True, False, False, False, False]

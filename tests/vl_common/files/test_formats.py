import copy
import json
from pathlib import Path
from typing import NotRequired

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vl_common.errors import UserError
from vl_common.files import kinds
from vl_common.files.formats import Format, fields

STORED = Path(__file__).parents[2] / "stored" / "v1"
FOLDERS = {
    "clevr-implicit": kinds.DATASET,
    "masked-images": kinds.MASKED_IMAGES,
    "masking-run": kinds.CAPTION_RUN,
    "scoreboard": kinds.SCOREBOARD,
    "tie-run": kinds.TRAINING_RUN,
    "tie-run/results/test": kinds.SCOREBOARD,
}
GRID = fields(ratios=list[float], name=NotRequired[str | None])
KIND = Format("test folder", 1, manifest=fields(grid=GRID, rows=dict[str, int]))
PATH = Path("out/manifest.json")
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"rows": {}}, "it has no grid"),
        ({"grid": {}, "rows": {}}, "it has no grid.ratios"),
        ({"grid": {"ratios": [1, "2"]}, "rows": {}}, 'grid.ratios.1 is "2", but it should be a valid number'),
        ({"grid": {"ratios": [], "name": 1}, "rows": {}}, "grid.name is 1, but it should be a valid string"),
        ({"grid": {"ratios": []}, "rows": {"test?": True}}, "rows.test? is true, but it should be a valid integer"),
        ({"files": ["/etc/a"]}, 'files.0 is "/etc/a", but it is outside the folder'),
        ({"checksums": []}, "checksums is [], but it should be a valid dictionary"),
    ],
)
def test_a_damaged_manifest_is_named_with_the_place_of_its_fault(fields, fault):
    with pytest.raises(UserError) as error:
        KIND.check(KIND.stamp(fields), PATH)
    assert str(error.value) == f"{PATH} is damaged: {fault}"


def test_optional_and_unknown_keys_pass():
    manifest = KIND.stamp({"grid": {"ratios": [0.5, 1], "later": 1}, "rows": {"test": 2}})
    assert KIND.check(manifest, PATH) == manifest


@pytest.mark.parametrize("name", FOLDERS)
@given(data=st.data())
def test_any_change_to_a_stored_manifest_passes_or_is_named(name, data):
    manifest = FOLDERS[name].read_manifest(STORED / name)
    changed = parent = copy.deepcopy(manifest)
    key = data.draw(st.sampled_from(sorted(parent)))
    while isinstance(parent[key], dict) and parent[key] and data.draw(st.booleans()):
        parent = parent[key]
        key = data.draw(st.sampled_from(sorted(parent)))
    parent[key] = data.draw(JSON)
    try:
        assert FOLDERS[name].check(json.loads(json.dumps(changed)), PATH) == changed
    except UserError as error:
        assert str(PATH) in str(error)

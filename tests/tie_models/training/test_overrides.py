import pytest
from hypothesis import given
from hypothesis import strategies as st

from tie_models.presets import CPU, PAPER
from tie_models.training.overrides import parse_assignments, read_settings, with_settings
from vl_common.errors import UserError


def from_yaml(tmp_path, text, encoding="utf-8"):
    (tmp_path / "settings.yaml").write_bytes(text.encode(encoding))
    return with_settings(CPU, read_settings(tmp_path / "settings.yaml"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_sets_rates_and_sizes_by_nested_or_dotted_keys(tmp_path, encoding):
    text = "cloze:\r\n  learning-rate: 1e-4\r\n\r\nsmall.grounder: {width: 128}\r\nlearning_rate: 0.5  # the rest\r\n"
    preset = from_yaml(tmp_path, text, encoding)
    assert (preset.cloze.learning_rate, preset.small.detector.learning_rate) == (1e-4, 0.5)
    assert (preset.small.grounder.width, preset.name) == (128, "cpu with changed settings")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cloze.lerning_rate: 1", "did you mean 'cloze.learning_rate'"),
        ("name: mine", "no setting 'name'"),
        ("steps: 1.5", "a whole number"),
        ("steps:", "a whole number"),
        ("batch_size: 0", "above 0"),
        ("learning_rate: .nan", "above 0"),
        ("small.cloze.width: 30", "multiple of its heads"),
        ("steps: 1\nsteps: 2", "twice"),
        ("a: &a {b: *a}", "alias"),
        ("- steps", "should hold settings"),
        ("steps: [", "not valid YAML"),
        ("#" * 70_000, "the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_setting_is_explained(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        from_yaml(tmp_path, text)


@pytest.mark.parametrize(
    ("preset", "stored", "key"),
    [
        (CPU, "small.dealt_rows", "small.synthetic_rows"),
        (CPU, "small.backbone", "small.detector_backbone"),
        (CPU, "small.backbone_rate", "small.detector_backbone_rate"),
        (PAPER, "pretrained.detr", "full_size.detr"),
        (PAPER, "pretrained.mdetr_rates.backbone", "full_size.mdetr_rates.vision_backbone"),
    ],
)
def test_a_key_as_manifests_store_it_sets_the_same_setting(preset, stored, key):
    assert with_settings(preset, {stored: 7}) == with_settings(preset, {key: 7}) != preset


@given(st.integers(1, 10**6), st.floats(1e-9, 10))
def test_assigned_values_arrive_whole_and_steps_overrule_epochs(steps, rate):
    preset = with_settings(PAPER, parse_assignments([f"grounder.steps={steps}", f"grounder.learning_rate = {rate}"]))
    assert (preset.grounder.over(999).steps, preset.grounder.learning_rate) == (steps, rate)
    assert preset.cloze == PAPER.cloze

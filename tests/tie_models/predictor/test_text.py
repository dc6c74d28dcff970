import pytest

from tie_models.predictor.language.text import normalise
from vl_common.errors import UserError


def test_case_spelling_spaces_and_a_full_stop_change_nothing():
    assert (
        normalise("  the LEFT  one with the same Colour ,shape, and size. ")
        == "The left one with the same color, shape and size"
    )


@pytest.mark.parametrize(("text", "message"), [(" . ", "empty"), ("red " * 200, "the limit is 300"), (None, "string")])
def test_unusable_text_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        normalise(text)

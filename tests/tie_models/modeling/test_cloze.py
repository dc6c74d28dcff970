import math

import pytest
import torch

from tie_models.modeling.strategies import ABSENT, MASKED, base, multi_step, multi_step_ahead, path_select
from tie_models.training.tasks.cloze import reordered

DEAD_END = [0.1, 0.1, 0.1, 0.7]


def scripted(table, otherwise=DEAD_END):
    """A model with three words and [NONE]. `table` maps the filled words to their probabilities at every mask."""

    def score(slots, rows):
        lines = [table.get(tuple(word for word in line if word >= 0), otherwise) for line in slots.tolist()]
        return torch.tensor(lines, dtype=torch.float64).log()[:, None].expand(-1, slots.shape[1], -1)

    return score


def test_only_multi_step_sees_its_earlier_answers():
    model = scripted({(): [0.6, 0.3, 0.1, 0.0], (0,): [0.1, 0.8, 0.1, 0.0]})
    slots = torch.tensor([[MASKED, MASKED], [MASKED, ABSENT], [ABSENT, ABSENT]])
    assert base(model, slots)[0].tolist() == [[0, 0], [0, ABSENT], [ABSENT, ABSENT]]
    filled, totals = multi_step(model, slots)
    assert filled.tolist() == [[0, 1], [0, ABSENT], [ABSENT, ABSENT]]
    assert totals.exp().tolist() == pytest.approx([0.48, 0.6, 1])


@pytest.mark.parametrize("seed", range(20))
def test_guessing_ahead_gives_multi_steps_answer(seed):
    generator, count = torch.Generator().manual_seed(seed), seed % 9
    prior, sway = torch.randn(8, 4, generator=generator), torch.randn(8, 5, 8, 4, generator=generator)

    def model(slots, rows):
        return (prior + 0.4 * sway[torch.arange(8), slots + 2].sum(1)).double()

    slots = torch.where(torch.arange(8) < count, MASKED, ABSENT)[None]
    (filled, total), (wanted, wanted_total) = multi_step_ahead(model, slots), multi_step(model, slots)
    assert filled.tolist() == wanted.tolist() and total.tolist() == pytest.approx(wanted_total.tolist(), abs=1e-5)


def test_path_select_backs_out_of_a_dead_end():
    model = scripted({(): [0.6, 0.3, 0.1, 0.0], (1,): [0.0, 0.0, 0.9, 0.1]})
    slots = torch.tensor([[MASKED, MASKED], [MASKED, ABSENT]])
    assert multi_step(model, slots)[0][0, 0] == 0
    filled, totals = path_select(model, slots)
    assert filled.tolist() == [[1, 2], [0, ABSENT]]
    assert totals[0].item() == pytest.approx(math.log(0.3 * 0.9))


def test_path_select_goes_back_more_than_one_slot():
    likely_first, likely_last = [0.6, 0.3, 0.1, 0.0], [0.0, 0.0, 1.0, 0.0]
    model = scripted({(): likely_first, (0,): likely_first, (1,): likely_last, (1, 2): likely_last})
    assert path_select(model, torch.full((1, 3), MASKED))[0].tolist() == [[1, 2, 2]]


def test_with_only_dead_ends_path_select_answers_as_multi_step():
    model, slots = scripted({(): [0.1, 0.6, 0.3, 0.0]}, [0.1, 0.1, 0.2, 0.6]), torch.full((1, 2), MASKED)
    assert path_select(model, slots)[0].tolist() == multi_step(model, slots)[0].tolist() == [[1, 2]]


def test_the_control_sorts_only_the_values_of_a_different_pair():
    words = ["red", "blue", "cube", "sphere"]
    answers = reordered(torch.tensor([[0, 1, 2, 3]] * 2), torch.tensor([True, False]), True, words)
    assert [[words[word] for word in line] for line in answers] == [["blue", "red", "cube", "sphere"], words]

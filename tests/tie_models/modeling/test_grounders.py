import math

import pytest
import torch

from tie_models.modeling.grounder import GROUNDERS
from tie_models.modeling.grounder_parts import Attention
from tie_models.modeling.tokens import BOX, GEOMETRY, SCORE, overlaps
from tie_models.modeling.vltvg import Verification, VltvgConfig
from tie_models.presets import Schedule
from tie_models.training.optimizer import make_optimizer


def test_verification_follows_its_formula():
    torch.manual_seed(0)
    module, image = Verification(VltvgConfig(width=4, heads=1)), torch.zeros(1, 1, 4)
    with torch.no_grad():
        module.said.weight.zero_()
        module.seen.bias.copy_(torch.eye(4)[0])
        for said, expected in ((0, 1.0), (1, math.exp(-2))):
            module.said.bias.copy_(torch.eye(4)[said])
            assert module(image, image, torch.ones(1, 1, dtype=torch.bool)).item() == pytest.approx(expected)


@pytest.mark.parametrize("queries", [1, 2, 5])
def test_attention_over_a_few_tokens_is_torchs_own(queries):
    torch.manual_seed(0)
    ours, peer = Attention(VltvgConfig(width=8, heads=2)), torch.nn.MultiheadAttention(8, 2, batch_first=True)
    with torch.no_grad():
        peer.in_proj_weight.copy_(torch.cat([ours.query.weight, ours.key.weight, ours.value.weight]))
        peer.in_proj_bias.copy_(torch.cat([ours.query.bias, ours.key.bias, ours.value.bias]))
    peer.out_proj = ours.output
    inputs = [torch.randn(3, count, 8) for count in (queries, 6, 6)]
    present = torch.arange(6) < torch.tensor([[6], [4], [1]])
    torch.testing.assert_close(ours(*inputs, present), peer(*inputs, key_padding_mask=~present)[0])


@pytest.mark.slow
@pytest.mark.parametrize("family", GROUNDERS.values())
def test_a_grounder_learns_to_follow_the_text(family):
    torch.manual_seed(1)
    model = family(family.config_class(vocab_size=20, width=16, layers=1, heads=2, feed_forward=32))
    objects = torch.zeros(2, 2, 15 + GEOMETRY)
    objects[..., :2], objects[..., SCORE] = torch.eye(2), 1
    objects[..., BOX] = target = torch.tensor([[0.2, 0.5, 0.1, 0.1], [0.8, 0.4, 0.1, 0.2]])
    ids, optimizer = torch.tensor([[2, 5], [2, 6]]), make_optimizer(model, Schedule(80, 2, 0.01))
    for _ in range(80):
        model(ids, objects, target)["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()
    assert overlaps(model(ids, objects)["box"], target)[0].min() > 0.7

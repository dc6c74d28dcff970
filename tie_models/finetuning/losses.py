"""The loss of supervised fine-tuning: the usual cross-entropy on the answers, and a term that knows numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from tie_models.finetuning import smolvlm
from tie_models.finetuning.batches import Batch


def answer_logits(model: Any, network: Any, batch: Batch) -> torch.Tensor:
    """Run the model on a batch, and return the logits of the answers' tokens alone: (tokens, vocabulary).

    Args:
        model: What is called, which may be wrapped for several processes.
        network: The `transformers` model inside it.
        batch: Its tensors are on the model's device.
    """
    rows, columns = batch["places"].unbind(1)
    images = {} if batch["features"] is None else smolvlm.image_inputs(network, batch["features"])
    head = network.get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, inputs: (inputs[0][rows, columns][None],)):
        return model(**batch["inputs"], **images, use_cache=False).logits[0].float()


@dataclass(frozen=True)
class AnswerLoss:
    """Cross-entropy, to which a near miss of a number costs less than a far one.

    To cross-entropy, 38 is as wrong for 41 as 90 is. So each digit also pays for the distance between the model's
    distribution over the digits and the true one. The digits after a number's first are partly noise, and count less.
    """

    digits: Sequence[int] = ()
    """The tokens of 0 to 9. Without them, this is plain cross-entropy."""
    distance_weight: float = 2.0
    later_digit_weight: float = 0.25

    @classmethod
    def for_tokenizer(cls, tokenizer: Any) -> "AnswerLoss":
        """Return the loss for a model. One that writes several digits as one token gets plain cross-entropy."""
        digits = tokenizer.convert_tokens_to_ids(list("0123456789"))
        return cls(digits) if tokenizer.encode("0123456789", add_special_tokens=False)[-10:] == digits else cls()

    def __call__(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return the loss of each of `targets`, (tokens,), which are whole answers one after another."""
        losses = functional.cross_entropy(logits, targets, reduction="none")
        if not self.digits:
            return losses
        digits = torch.tensor(self.digits, device=targets.device)
        true_digit = targets[:, None] == digits  # (tokens, 10)
        is_digit = true_digit.any(1)
        is_later = is_digit & is_digit.roll(1)  # an answer ends with the end of its turn, so none runs into the next
        distances = (logits[:, digits].softmax(1).cumsum(1) - true_digit.cumsum(1)).abs().sum(1)
        losses = losses + self.distance_weight * distances * is_digit
        return torch.where(is_later, self.later_digit_weight * losses, losses)

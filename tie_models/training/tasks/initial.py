"""Starting weights that spare the small transformers their first few thousand steps."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

from clevr_implicit_builder.scenes.schema import Schema
from tie_models.loading.checkpoints import load_model
from tie_models.modeling.words import value_ids
from vl_common.models.local.weights import load_part


@torch.no_grad()
def favour_similar_tokens(model: nn.Module, words: nn.Embedding, schema: Schema) -> None:
    """Make attention start out as similarity, with each attribute's values on axes of their own.

    With four heads, each head then begins by comparing one attribute. All of these weights go on to train.
    """
    width = words.embedding_dim
    share, counts = width // len(schema.values), [len(values) for values in schema.values.values()]
    if share >= max(counts):
        axes = [number * share + k for number, count in enumerate(counts) for k in range(count)]
        words.weight[value_ids(len(axes))] = words.weight.norm(dim=1).mean() * torch.eye(width)[axes]
    pairs: list[tuple[Any, Any]] = [
        (module.query, module.key) for module in model.modules() if hasattr(module, "query")
    ]
    for number, (query, key) in enumerate(pairs):
        # Every second layer mixes the attributes instead, and so compares whole objects.
        (nn.init.orthogonal_ if number % 2 else nn.init.eye_)(query.weight)
        key.weight.copy_(query.weight)


@torch.no_grad()
def use_pretrained_words(words: nn.Embedding, tokenizer: Any, language_model: str) -> None:
    """Replace the embeddings with a pretrained model's, turned to lie as near to the present ones as they can.

    A word of several pieces gets their mean. With fewer words than axes, the turn keeps every angle between them.
    """
    table = load_model(AutoModel, language_model).get_input_embeddings().weight.float()
    vocabulary = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    pieces = load_part(AutoTokenizer, language_model)(vocabulary, add_special_tokens=False)["input_ids"]
    vectors = torch.stack([table[ids].mean(0) for ids in pieces])
    vectors = functional.normalize(vectors - vectors.mean(0))
    left, _, right = torch.linalg.svd(vectors.T @ words.weight, full_matrices=False)  # orthogonal Procrustes
    words.weight.copy_(vectors @ left @ right * words.weight.norm(dim=1).mean())

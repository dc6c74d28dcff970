"""The chat model that is being taught: how it is loaded, given an adapter, asked and saved."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer
from transformers import AutoModelForImageTextToText

from clevr_implicit_builder.outputs.chat_examples import ChatExample
from tie_models.data.batches import gpu_data_workers
from tie_models.finetuning import smolvlm
from tie_models.finetuning.batches import Batch
from tie_models.finetuning.losses import AnswerLoss, answer_logits
from tie_models.finetuning.plan import Plan
from tie_models.finetuning.scaffold import Scaffold
from vl_common.errors import UserError
from vl_common.files.kinds import CARD
from vl_common.models.hub import loading_model
from vl_common.models.local.cpu_kernels import lower_vision_tower, speed_up
from vl_common.models.local.encoding import Encoder
from vl_common.models.local.generation import generate_replies
from vl_common.models.local.weights import choose_precision, has_bfloat16, load_checkpoint
from vl_common.models.options import ModelOptions
from vl_common.models.revisions import ModelVersion

REPLY_TOKENS = 96
"""The longest reply. TIE's reasoning about four attributes, with three boxes, takes about 60 tokens."""
_REPLIES_AT_A_TIME = 16
_WIDENING_LAYERS = ("gate_proj", "up_proj", "gate_up_proj")
"""LoRA leaves out these layers of the language model, whose wide outputs cost the most."""


def chat_encoder(model: ModelVersion, trust_remote_code: bool) -> Encoder:
    """Load a model's processor, and refuse a model that cannot hold a conversation. No weights are loaded."""
    encoder = None
    if "vision_config" in model.config and not model.family.only_captions:
        encoder = Encoder(model.name, model.family, ModelOptions(trust_remote_code=trust_remote_code))
    if encoder is None or not encoder.is_chat:
        raise UserError(
            f"{model.name} is not a chat model that takes images, so it cannot be fine-tuned. "
            "Name one that has a chat template, such as HuggingFaceTB/SmolVLM-256M-Instruct"
        )
    if model.has_adapter and model.base is None:
        raise UserError(f"{model.name} holds an adapter beside a model's weights: move the adapter to its own folder")
    return encoder


@dataclass(frozen=True)
class Student:
    """A chat model with an adapter that can learn."""

    model: PeftModel
    encoder: Encoder
    base: ModelVersion
    mixed_precision: torch.dtype | None
    """The 16-bit type in which it computes, or None for float32. The adapter's weights stay in float32."""
    scaffold: Scaffold | None

    @classmethod
    def load(cls, version: ModelVersion, encoder: Encoder, plan: Plan, device: str, trust_remote_code: bool) -> Self:
        """Load a model and give it a new adapter, or load an adapter so that it goes on learning."""
        base, dtype = version.base or version, choose_precision(None, device, version.config)
        network = load_checkpoint(
            AutoModelForImageTextToText, base.name, device=device, dtype=dtype, trust_remote_code=trust_remote_code
        )
        if version.model_type in smolvlm.MODEL_TYPES:
            smolvlm.set_image_size(encoder.processor, network.config, plan.image_size)
        torch.manual_seed(plan.seed)
        if version.has_adapter:
            with loading_model(version.name):
                model = PeftModel.from_pretrained(network, version.location, revision=version.branch, is_trainable=True)
            # At each checkpoint peft looks the base up by this name, and would ask the Hub for a relative path.
            model.peft_config["default"].base_model_name_or_path = base.location
        else:
            model = get_peft_model(network, _lora_config(network, plan))
        if plan.layers:
            smolvlm.keep_first_layers(network, plan.layers)
        for weight in model.parameters():
            if weight.requires_grad:
                weight.data = weight.data.float()
        mixed_precision = torch.bfloat16 if has_bfloat16(device) else None if device == "cpu" else torch.float16
        if plan.packs:
            _speed_up(network, mixed_precision, plan.keeps_features)
        scaffold = Scaffold(network, encoder) if plan.uses_scaffold and Scaffold.suits(network, encoder) else None
        return cls(model, encoder, base, mixed_precision, scaffold)

    @property
    def network(self) -> Any:
        """The `transformers` model, with the adapter's layers in it."""
        return self.model.get_base_model()

    @property
    def on_cpu(self) -> bool:
        """Whether the model computes on the CPU."""
        return bool(self.network.device.type == "cpu")

    @property
    def data_workers(self) -> int:
        """The number of other processes that prepare its batches. On a CPU they would only take cores from it."""
        return 0 if self.on_cpu else gpu_data_workers()

    def autocast(self) -> torch.autocast:
        """Return the context in which the model computes as it does in training."""
        return torch.autocast(self.network.device.type, self.mixed_precision, enabled=bool(self.mixed_precision))

    @cached_property
    def _answer_loss(self) -> AnswerLoss:
        return AnswerLoss.for_tokenizer(self.encoder.tokenizer)

    def loss(self, model: Any, batch: Batch) -> torch.Tensor:
        """Return a batch's loss in supervised training. `model` is ours, perhaps wrapped for several processes."""
        if self.scaffold:
            return self.scaffold.loss(model, batch)
        return self._answer_loss(answer_logits(model, self.network, batch), batch["targets"]).mean()

    def replies(self, examples: Sequence[ChatExample]) -> list[str]:
        """Ask the model each example's question, as `tie evaluate` would."""
        was_training, texts = self.model.training, []
        decoding: Any = {"do_sample": False, "num_beams": 1, "max_new_tokens": REPLY_TOKENS}
        self.model.eval()
        for start in range(0, len(examples), _REPLIES_AT_A_TIME):
            batch = examples[start : start + _REPLIES_AT_A_TIME]
            prompts = [self.encoder.full_text(example["prompt"][0]["content"]) for example in batch]
            inputs = self.encoder.inputs([example["images"][0] for example in batch], prompts)
            inputs = inputs.to(self.network.device, self.network.dtype)
            with torch.no_grad(), self.autocast():
                replies = generate_replies(self.network, self.encoder.tokenizer, inputs, decoding, True)
            texts += [reply.text for reply in replies]
        self.model.train(was_training)
        return texts

    def save(self, folder: Path, destination: Path) -> None:
        """Write the adapter and its processor into `folder`, which is to become `destination`."""
        config = self.model.peft_config["default"]
        config.revision = self.base.commit
        config.base_model_name_or_path = self.base.location
        if self.base.commit is None:
            beside = os.path.relpath(Path(self.base.location).resolve(), destination.resolve().parent)
            config.base_model_name_or_path = Path(beside).as_posix()
        self.model.save_pretrained(folder, save_embedding_layers=False)
        self.encoder.processor.save_pretrained(folder)
        (folder / CARD).unlink(missing_ok=True)  # peft's empty form


def _speed_up(network: Any, mixed_precision: torch.dtype | None, has_frozen_tower: bool) -> None:
    """Make SmolVLM's packed steps faster, without changing what they compute."""
    network.set_attn_implementation({"text_config": "eager"})  # the fused kind is slow with a mask for each row
    if has_frozen_tower and network.device.type == "cpu":
        if mixed_precision:
            lower_vision_tower(network.model.vision_model, "mixed")
        speed_up(network.model.vision_model)
    language_layers = [*network.model.text_model.modules(), network.lm_head]
    for layer in language_layers if mixed_precision else ():  # autocast would do it at every step
        if isinstance(layer, torch.nn.Linear) and not layer.weight.requires_grad:
            layer.weight = torch.nn.Parameter(layer.weight.to(mixed_precision), requires_grad=False)
        elif isinstance(layer, LoraLayer):
            layer.cast_input_dtype_enabled = False


def _lora_config(network: Any, plan: Plan) -> LoraConfig:
    """Put LoRA on the language model and the connector, and on the vision tower if that is trained.

    SmolVLM's connector is trained whole, since a low rank would let little more of the image through.
    """
    left_out = {network.get_output_embeddings()}
    if not plan.trains_tower:
        left_out.update(network.get_encoder("image").modules())
    if plan.layers:
        left_out.update(network.model.text_model.layers[plan.layers :].modules())
    is_smolvlm = network.config.model_type in smolvlm.MODEL_TYPES
    whole = [smolvlm.CONNECTOR, *smolvlm.norms_after(network, plan.layers)] if is_smolvlm else []
    linear = {name: layer for name, layer in network.named_modules() if isinstance(layer, torch.nn.Linear)}
    endings = (*_WIDENING_LAYERS, *whole)
    layers = [name for name, layer in linear.items() if layer not in left_out and not name.endswith(endings)]
    return LoraConfig(r=plan.rank, lora_alpha=plan.rank, target_modules=layers, modules_to_save=whole or None)

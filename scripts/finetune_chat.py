"""Fine-tunes a chat model with trl on the folder that `clevr-implicit export --format chat` wrote.

python scripts/finetune_chat.py chat --out runs/sft
python scripts/finetune_chat.py chat --out runs/grpo --model runs/sft --method grpo
"""

import argparse
from collections.abc import Sequence
from typing import Any

import torch
from datasets import load_dataset
from transformers import AutoModelForImageTextToText, AutoProcessor
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from tie_models import box_reward


def main(arguments: Sequence[str] | None = None) -> Any:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="the exported folder")
    parser.add_argument("--out", required=True, help="where to save the model")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--method", choices=["sft", "grpo"], default="sft")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=2, help="for grpo, the completions of one prompt")
    parser.add_argument("--learning-rate", type=float, default=5e-5)
    parser.add_argument("--held-out", type=int, default=4, help="rows for sft's loss before and after")
    given = parser.parse_args(arguments)

    splits = load_dataset(given.data)
    # One view of each image and a frozen vision tower keep a step within a CPU's reach.
    processor = AutoProcessor.from_pretrained(given.model, do_image_splitting=False)
    model = AutoModelForImageTextToText.from_pretrained(given.model, dtype=torch.float32)
    model.get_encoder("image").requires_grad_(False)
    on_gpu = torch.cuda.is_available()
    settings = {
        "output_dir": given.out,
        "max_steps": given.steps,
        "per_device_train_batch_size": given.batch_size,
        "per_device_eval_batch_size": given.batch_size,
        "learning_rate": given.learning_rate,
        "bf16": on_gpu and torch.cuda.is_bf16_supported(including_emulation=False),
        "gradient_checkpointing": on_gpu,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
    }
    parts = {"train_dataset": splits["train"], "processing_class": processor}
    if given.method == "grpo":
        config = GRPOConfig(**settings, num_generations=given.batch_size, max_completion_length=96)
        trainer: Any = GRPOTrainer(model, reward_funcs=box_reward, args=config, **parts)
        trainer.train()
    else:
        unseen = splits["validation" if "validation" in splits else "test"].shuffle(0)
        held_out = unseen.take(min(given.held_out, len(unseen)))
        # With no max_length, since cutting a prompt would cut the image's tokens.
        trainer = SFTTrainer(model, SFTConfig(**settings, max_length=None), eval_dataset=held_out, **parts)
        before = trainer.evaluate()["eval_loss"]
        trainer.train()
        print(
            f"Loss on {len(held_out)} held-out rows: {before:.3f} before, {trainer.evaluate()['eval_loss']:.3f} after."
        )
    trainer.save_model()
    return trainer


if __name__ == "__main__":
    main()

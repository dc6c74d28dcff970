"""`tie finetune`."""

from pathlib import Path
from typing import Annotated

import typer

from hub_cards.options import Public, PushToHub, publisher
from tie_models.finetuning.options import FinetuneOptions
from vl_common.models.options import with_model_options
from vl_common.models.processes import process_group


@with_model_options
def finetune(
    model: Annotated[str, typer.Option(help="A chat model, or an adapter to go on from, by Hub name or folder.")],
    out: Annotated[Path, typer.Option(help="The folder for the adapter.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an adapter that --out holds.")] = False,
    *,
    options: FinetuneOptions,
    push_to_hub: PushToHub = None,
    public: Public = False,
) -> None:
    """Teach a chat model to compare, and score it on twins before and after. Run it again to resume."""
    publish = publisher(push_to_hub, "model", public)

    from tie_models.finetuning.run import run_finetuning

    result = run_finetuning(model, out, options, overwrite)
    if not process_group().is_main:
        return
    if result.checks:
        from tie_models.finetuning.card import score_rows
        from tie_models.finetuning.checks import CHECKS_FOLDER

        for title, before, after in score_rows(result.checks):
            print(f"{title}: {before} before, {after} after")
        checks = out / CHECKS_FOLDER
        print(f"To test the gain, run: tie compare {checks / 'before'} {checks / 'after'} --out comparison")
    publish(out)

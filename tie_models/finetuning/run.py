"""The whole job of `tie finetune`: check the request, teach the model, save the adapter, and score it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from tie_models.finetuning.material import Material, open_material
from tie_models.finetuning.options import FinetuneKeywords, FinetuneOptions, check_extra
from vl_common.console import note
from vl_common.errors import UserError, is_disk_full, is_out_of_memory
from vl_common.files.folders import RUN_STATE
from vl_common.files.kinds import ADAPTER
from vl_common.models.cache import settings_key
from vl_common.models.hub import public_name
from vl_common.models.keywords import shows_options
from vl_common.models.memory import return_freed_memory
from vl_common.models.options import ModelOptions
from vl_common.models.processes import process_group
from vl_common.models.revisions import ModelVersion, find_model
from vl_common.models.work import Output, claim_output
from vl_common.provenance import provenance

if TYPE_CHECKING:
    from tie_models.finetuning.checks import Checks
    from tie_models.finetuning.plan import Plan
    from vl_common.models.local.encoding import Encoder

_USUAL_CHECK_ROWS = 128


@dataclass(frozen=True)
class FinetuneResult:
    """A finished adapter."""

    folder: Path
    """It can be named as the model wherever a chat model can."""
    checks: "Checks | None"
    """The scores on twins and the captions, before and after. It is None if `check_rows` was 0."""


@shows_options(FinetuneOptions)
def finetune(
    model: str | Path, out: str | Path, *, overwrite: bool = False, **options: Unpack[FinetuneKeywords]
) -> FinetuneResult:
    """Teach a chat model to find the object that a sentence refers to, as `tie finetune` does.

    A run that was stopped goes on when it is called again. Under `accelerate launch` the processes share the work.

    Example:
        taught = finetune("HuggingFaceTB/SmolVLM-256M-Instruct", "runs/smol", minutes=90)
        evaluate_model("clevr-implicit", taught.folder, limit=50)

    Args:
        model: A chat model that takes images, or an adapter to go on from, by Hub name or folder.
        out: The folder for the adapter.
        overwrite: Whether to replace an adapter that `out` holds. That one stays until the new one is finished.

    Returns:
        The adapter's folder, and its scores on twins before and after.
    """
    return run_finetuning(model, out, FinetuneOptions(**options), overwrite)


def run_finetuning(model: str | Path, out: str | Path, options: FinetuneOptions, overwrite: bool) -> FinetuneResult:
    """Do what `finetune` describes, with options that are built already."""
    check_extra()
    version, folder = find_model(str(model)), Path(out)
    if Path(version.location).resolve() == folder.resolve():
        raise UserError(f"`out` is the model that is being taught, which would be lost: choose another than {out}")

    from tie_models.data.batches import use_all_cores
    from tie_models.finetuning.card import write_adapter_card
    from tie_models.finetuning.checks import run_checks
    from tie_models.finetuning.plan import make_plan
    from tie_models.finetuning.student import chat_encoder

    group, checks = process_group(), None
    on_cpu = group.own_device() == "cpu"
    encoder, material = chat_encoder(version, options.trust_remote_code), open_material(options, on_cpu)
    plan = make_plan(options, version, material, on_cpu, group.size)
    use_all_cores()
    with claim_output(folder, ADAPTER, overwrite=overwrite) as output:
        work = {
            "model": public_name(version.name),
            "revision": version.revision,
            "material": material.description,
            "plan": asdict(plan),
        }
        output.begin(work, repeatable=True)
        if not group.gather([output.protects_results])[0]:
            scratch = folder / RUN_STATE / settings_key(work)
            _train(version, encoder, material, plan, output, scratch, options.trust_remote_code)
            return_freed_memory()
        elif group.is_main:
            note(f"{out} already holds this adapter, so it is not trained again")
        group.wait_for_everyone()
        if rows := _USUAL_CHECK_ROWS if options.check_rows is None else options.check_rows:
            asking = ModelOptions(trust_remote_code=options.trust_remote_code)
            checks = run_checks(version, folder, plan.style.convention, material.recipe, rows, asking, group)
            if group.is_main:
                write_adapter_card(folder, version.base or version, checks)
    return FinetuneResult(folder, checks)


def _train(
    version: ModelVersion,
    encoder: "Encoder",
    material: Material,
    plan: "Plan",
    output: Output,
    scratch: Path,
    trust_remote_code: bool,
) -> None:
    """Teach the model, and put the adapter into the output's folder. `scratch` lasts until that is done."""
    from tie_models.finetuning.card import write_adapter_card
    from tie_models.finetuning.student import REPLY_TOKENS, Student
    from tie_models.finetuning.teaching import teach

    folder, group = scratch.parents[1], output.group
    try:
        student = Student.load(version, encoder, plan, group.own_device(), trust_remote_code)
        taught = teach(student, material, plan, scratch, group)
    except Exception as error:
        if is_out_of_memory(error):
            raise UserError("training ran out of memory: lower `batch_size` or `image_size`") from None
        if is_disk_full(error):
            raise UserError(f"the disk of {folder} is full: free some space, and run this again to resume") from None
        raise
    if not group.is_main:
        return
    with output.stage() as stage:
        student.save(stage.result, folder)
        asking = {"prompt": plan.style.template, "box_format": str(plan.style.convention), "reply_tokens": REPLY_TOKENS}
        stage.manifest |= {
            "asking": asking,
            **taught.length._asdict(),
            "validation": [validation._asdict() for validation in taught.validations],
            **provenance("trl", "peft"),
        }
    write_adapter_card(folder, student.base, None)
    note(f"The adapter is in {folder}")

"""Times `tie finetune`'s training against trl's plain `SFTTrainer` loop, in questions a second.

python benchmarks/finetuning_speed.py --steps 6

Both get the same model, adapter, image size, questions and answers, and each has a process of its own. Our time
includes drawing the scenes and encoding each one once; every scene comes up as often as in a real run.
Both run every layer. Keeping only the first layers, as a CPU does by default, adds to the gain that this shows.
"""

import argparse
import math
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple


class Timing(NamedTuple):
    questions: int
    seconds: float
    cpu_seconds: float
    gigabytes: float


def timed(model: str, steps: int, is_ours: bool) -> Timing:
    """Train for some steps on lessons that ask questions, which is all but the start of a real run."""
    from datasets import Dataset
    from transformers import PrinterCallback
    from trl import SFTConfig, SFTTrainer

    from tie_models.data.batches import use_all_cores
    from tie_models.finetuning import lessons
    from tie_models.finetuning.material import open_material
    from tie_models.finetuning.options import FinetuneOptions
    from tie_models.finetuning.plan import Pace, fit_length, make_plan
    from tie_models.finetuning.student import Student, chat_encoder
    from tie_models.finetuning.teaching import kept_features
    from tie_models.finetuning.trainers import supervised_trainer
    from vl_common.models.processes import ProcessGroup
    from vl_common.models.revisions import find_model

    use_all_cores()
    lessons.LISTING_SHARE = 0
    options, version = FinetuneOptions(steps=steps), find_model(model)
    material = open_material(options, on_cpu=True)
    plan = make_plan(options, version, material, on_cpu=True, processes=1)
    scenes = fit_length(plan, Pace({}, math.nan), None).scenes
    course = lessons.Course(material, plan.style, plan.seed, scenes, steps * plan.batch_size)
    plan = replace(plan, packs=is_ours, uses_scaffold=False, layers=None)
    student = Student.load(version, chat_encoder(version, False), plan, "cpu", False)
    rows = [
        {
            "images": [lesson.image],
            "prompt": [{"role": "user", "content": question}],
            "completion": [{"role": "assistant", "content": answer}],
        }
        for lesson in map(course.lesson, range(course.length))
        for question, answer, _ in lesson.exchanges
    ]
    with TemporaryDirectory() as folder:
        began, cpu_began = time.perf_counter(), time.process_time()
        if is_ours:
            features = kept_features(student, course, Path(folder, "features"), ProcessGroup())
            trainer = supervised_trainer(student, course, plan, features, Path(folder), 1)
        else:
            settings = {"use_cpu": True, "bf16": bool(student.mixed_precision), "activation_checkpointing": False}
            config = SFTConfig(folder, num_train_epochs=1, max_length=None, save_strategy="no", **settings)
            trainer = SFTTrainer(student.model, config, None, Dataset.from_list(rows), None, student.encoder.processor)
        trainer.remove_callback(PrinterCallback)
        trainer.train()
        seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - cpu_began
    return Timing(len(rows), seconds, cpu_seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--steps", type=int, default=6)
    given, timings = parser.parse_args(), []
    for name, is_ours in (("tie finetune", True), ("SFTTrainer", False)):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            timings.append(timing := pool.submit(timed, given.model, given.steps, is_ours).result())
        print(f"{name}: {timing.questions / timing.seconds:.2f} questions a second, {timing.gigabytes:.1f} GB")
    ours, plain = timings
    print(f"{plain.seconds / ours.seconds:.1f} times as fast; {plain.cpu_seconds / ours.cpu_seconds:.1f} by CPU time")


if __name__ == "__main__":
    main()

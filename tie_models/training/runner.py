"""Does the jobs of a run: training a stage, caching what a finished stage says, and scoring a split."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import torch
from safetensors.torch import load, load_file, save

from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.vocabulary import SPLITS
from clevr_implicit_builder.storage.dataset import read_recipe
from tie_models.data.batches import shared_batches, use_all_cores
from tie_models.data.decoded_images import DecodedImages
from tie_models.data.examples import VALIDATION_ROWS, Examples, LabelledImages, SplitWithDetections
from tie_models.data.general_rows import with_crowds, with_descriptions
from tie_models.data.synthetic_scenes import synthetic_split
from tie_models.data.training_splits import Splits, refplus_examples
from tie_models.loading.checkpoints import reporting_bad_input
from tie_models.loading.saving import save_tie
from tie_models.loading.stages import load_designer, load_detector, load_filler, load_grounder
from tie_models.modeling.detector import Detector
from tie_models.modeling.prompt import RuleDesigner
from tie_models.modeling.regions import RegionDetector
from tie_models.modeling.tie import Designer
from tie_models.presets import Preset
from tie_models.runs import (
    ALPHABETICAL_CLOZE,
    CLOZE,
    CONTROL_ARMS,
    DETECTOR,
    GENERAL_ARM,
    GENERAL_GROUNDER,
    GENERAL_STARTS,
    PROMPT,
    Stage,
    TrainingRun,
)
from tie_models.scoreboard.engine import evaluate
from tie_models.scoreboard.interface import PreparedRun
from tie_models.scoreboard.predictions import design, fill_prompts
from tie_models.training.jobs import FITTING, DesignPrompts, Detect, FillTexts, Job, Report, Train
from tie_models.training.loop import Task, fit, make_accelerator
from tie_models.training.options import LoopOptions
from tie_models.training.tasks.cloze import cloze_task
from tie_models.training.tasks.detector import detector_task
from tie_models.training.tasks.grounder import grounder_task
from tie_models.training.tasks.prompt import prompt_task
from tie_models.training.tasks.regions import SCENE_LABELS, region_task, starting_region_detector, with_detected_labels
from tie_models.training.tasks.tagger import tagger_config, tagger_task
from vl_common.files.folders import file_checksum, write_atomic
from vl_common.files.formats import Format, fields
from vl_common.files.kinds import RESULTS_FOLDER
from vl_common.models.local.weights import quiet_transformers
from vl_common.seeds import derive_seed

T = TypeVar("T")

IMAGES_IN_A_FILE = 1000
"""The number of images in one file of cached features. A killed run loses at most one file."""
CACHE = Format("TIE cache", 1, record=fields(texts=list[str]))


class JobRunner:
    """Does a run's jobs, making each stage from those before it. The test split plays no part in training."""

    def __init__(self, run: TrainingRun, preset: Preset, data: str | Path, options: LoopOptions) -> None:
        use_all_cores()
        self.run, self.preset, self.data, self.options = run, preset, data, options
        self.accelerator = make_accelerator()
        self.config, self.seed = run.manifest["settings"]["config"], run.manifest["settings"]["seed"]
        self.schema, self.splits = run.schema, Splits(data, self.config)
        self._loaded: dict[tuple, Any] = {}

    def _once(self, key: tuple, make: Callable[[], T]) -> T:
        if key not in self._loaded:
            self._loaded[key] = make()
        return self._loaded[key]

    def _cached(self, name: str, stages: Sequence[Stage], compute: Callable[[], bytes | str]) -> Path:
        """Return the file that holds what `compute` gives. Its name has a hash of the weights of the `stages` used."""
        digest = hashlib.sha256()
        for stage in stages:
            for weights in sorted(self.run.stage(stage).glob("*.safetensors")):
                digest.update(bytes.fromhex(file_checksum(weights)))
        path = self.run.folder / "cache" / name
        path = path.with_stem(f"{path.stem}-v{CACHE.version}-{digest.hexdigest()[:12]}")
        missing = not path.exists()
        self.accelerator.wait_for_everyone()  # all processes must agree on whether to compute
        if missing:
            content = compute()
            if self.accelerator.is_main_process:
                write_atomic(path, content)
        self.accelerator.wait_for_everyone()
        return path

    def _cached_texts(self, name: str, stages: Sequence[Stage], compute: Callable[[], list[str]]) -> list[str]:
        return CACHE.read(self._cached(f"{name}.json", stages, lambda: CACHE.dumps({"texts": compute()})))["texts"]

    def examples(self, split: str, refplus: bool = False) -> Examples:
        """Return a split's rows, with all of their labels."""
        if refplus:
            return self._once(("refplus", split), lambda: refplus_examples(self.data, split, self.examples(split)))
        return self._once(("examples", split), lambda: Examples(self.splits.expressions(split), self.schema))

    def _allowed_rows(self, split: str, refplus: bool = False) -> Examples:
        """Return a split's rows, with only the labels that the preset may learn from."""
        if refplus or not self.preset.learns_from_referents:
            return self.examples(split, refplus)
        rows = self.splits.expressions
        return self._once(("allowed", split), lambda: Examples(rows(split).remove_columns(SCENE_LABELS), self.schema))

    def _labelled_images(self, split: str) -> LabelledImages:
        """Return what the detector learns from. Many photographs give no expression, and are of use all the same."""
        if self.schema.photographs:
            return LabelledImages(self.splits.photographs(split), self.schema)
        return self.examples(split)

    def _grids(self, split: str, detector: Detector) -> dict[str, torch.Tensor]:
        """Return the cached features of a frozen backbone, by `image_id`. There are none for the test split."""
        small = self.preset.small
        if not (
            isinstance(detector, RegionDetector) and small and not small.detector_backbone_rate and split in FITTING
        ):
            return {}
        examples, grids = self._allowed_rows(split), dict[str, torch.Tensor]()
        names = sorted(examples.first_rows)

        def compute(start: int) -> bytes:
            some = names[start : start + IMAGES_IN_A_FILE]
            shown = f"Features of {split} images {start + 1:,} to {start + len(some):,}, of {len(names):,}"
            found = shared_batches(lambda batch: [detector.grid(examples.image(one)) for one in batch], some, shown, 25)
            return save(dict(zip(some, found, strict=True)))

        for start in range(0, len(names), IMAGES_IN_A_FILE):
            grids |= load_file(self._cached(f"features-{split}-{start}.safetensors", [], partial(compute, start)))
        return grids

    def _detections(self, split: str, refplus: bool = False) -> dict[str, torch.Tensor] | None:
        """Return the trained detector's tokens by `image_id`, or None for models that read pixels."""
        if not self.preset.small:
            return None
        known: dict[str, torch.Tensor] = {}
        if refplus:  # most of its images are those of the implicit rows
            known = self._detections(split) or {}

        def detect() -> bytes:
            detector = self._detector()
            prepared = self._loaded.pop(("decoded", split), None) or self._grids(split, detector)
            return save(self._allowed_rows(split, refplus).detect(detector, known, prepared))

        name = f"objects-refplus-{split}.safetensors" if refplus else f"objects-{split}.safetensors"
        return self._once((name,), lambda: known | load(self._cached(name, [DETECTOR], detect).read_bytes()))

    def with_detections(self, split: str, refplus: bool = False) -> SplitWithDetections:
        """Return what the trained models are scored on."""
        return SplitWithDetections(self.examples(split, refplus), self._detections(split, refplus))

    def _scenes_to_fit(self, split: str, refplus: bool = False) -> SplitWithDetections:
        """Return what the cloze model and the grounders train and validate on."""
        if self.preset.synthetic_rows and not refplus:
            return self._once(("synthetic", split), partial(self._synthetic, split))
        scenes = SplitWithDetections(self._allowed_rows(split, refplus), self._detections(split, refplus))
        if self.preset.learns_from_referents and not refplus:
            return self._once(("detected labels", split), partial(with_detected_labels, scenes))
        return scenes

    def _synthetic(self, split: str) -> SplitWithDetections:
        count = self.preset.synthetic_rows if split == "train" else min(self.preset.synthetic_rows, VALIDATION_ROWS)
        recipe, seed = read_recipe(self.data), derive_seed(self.seed, split)

        def is_allowed(row: DatasetRow) -> bool:
            return self.config in ("default", row["kind"]) and recipe.allows_row(row)

        return synthetic_split(self._labelled_images(split), self.examples(split), count, is_allowed, seed)

    def _rows_to_fit(self, split: str, refplus: bool = False) -> Examples:
        """Return the rows of `_scenes_to_fit`, without a need for the detector."""
        if self.preset.synthetic_rows:
            return self._scenes_to_fit(split, refplus).examples
        return self._allowed_rows(split, refplus)

    def _detector(self) -> Detector:
        return load_detector(self.run, self.accelerator.device)

    @cached_property
    def designer(self) -> Designer:
        return load_designer(self.run, self.accelerator.device, RuleDesigner.name if self.preset.rule_prompts else None)

    def prompts(self, refplus: bool = False) -> dict[str, str]:
        """Return the designer's prompt for each text that is needed."""
        splits = SPLITS if refplus else FITTING
        texts = sorted({text for split in splits for text in self._rows_to_fit(split, refplus).column("expression")})
        if self.preset.rule_prompts:
            prompts = self.designer(texts)
        else:
            name = "refplus-prompts" if refplus else "prompts"
            prompts = self._cached_texts(name, [PROMPT], lambda: design(self.designer, texts))
        return dict(zip(texts, prompts, strict=True))

    def texts(self, grounder: Stage, split: str) -> list[str]:
        """Return the text that a grounder reads for each row."""
        if grounder.reads_tie_text:
            return self._tie_texts(split, grounder.reads_refplus)
        rows = self._rows_to_fit(split, grounder.reads_refplus)
        return rows.column("explicit" if grounder.arm == "explicit" else "expression")

    def _tie_texts(self, split: str, refplus: bool) -> list[str]:
        """Return the explicit text that the trained designer and cloze model give for each row."""
        scenes, prompts = self._scenes_to_fit(split, refplus), self.prompts(refplus)

        def fill() -> list[str]:
            filler = load_filler(self.run, CLOZE, self.accelerator.device)
            masked = [prompts[text] for text in scenes.examples.column("expression")]
            return [filling.explicit for filling in fill_prompts(filler, masked, scenes)]

        sources = [DETECTOR] if self.preset.small and not self.preset.synthetic_rows else []
        sources += [CLOZE] if self.preset.rule_prompts else [PROMPT, CLOZE]
        return self._cached_texts(f"refplus-tie-{split}" if refplus else f"tie-{split}", sources, fill)

    def _task(self, stage: Stage) -> Task:
        make: Callable[[], Task]
        if stage == DETECTOR and self.preset.learns_from_referents:
            make = self._region_task
        elif stage == DETECTOR:
            labelled, held_out = map(self._labelled_images, FITTING)
            images = self._once(("decoded", "train"), lambda: DecodedImages(labelled))
            make = partial(detector_task, self.preset, labelled, held_out, images)
        elif stage == PROMPT:
            rows, validation_rows = map(self._rows_to_fit, FITTING)
            make = partial(prompt_task, self.preset, rows, validation_rows, read_recipe(self.data))
        elif stage.arm == GENERAL_ARM:
            make = partial(self._general_task, stage)
        elif stage.family == CLOZE.family:
            train, validation = map(self._scenes_to_fit, FITTING)
            make = partial(cloze_task, self.preset, train, validation, alphabetical=stage == ALPHABETICAL_CLOZE)
        else:
            train, validation = (self._scenes_to_fit(split, stage.reads_refplus) for split in FITTING)
            texts = self.texts(stage, "train"), self.texts(stage, "validation")
            control = stage.arm if stage.arm in CONTROL_ARMS else None
            model = self.run.named_grounders.get(stage.family, stage.family)
            make = partial(grounder_task, self.preset, model, train, validation, *texts, control=control)
        torch.manual_seed(derive_seed("weights", self.seed, stage.family))  # the arms start from the same weights
        return make()

    def _general_task(self, stage: Stage) -> Task:
        """Prepare a stage of the published model. Its cloze model and grounder go on from the paper's."""
        general, device = self.preset.general, self.accelerator.device
        assert general
        if stage.family == PROMPT.family:
            return tagger_task(general, self.seed)
        preset = replace(self.preset, cloze=general.cloze, grounder=general.grounder)
        train, validation = map(self._scenes_to_fit, FITTING)
        crowds = general.crowded_rows if stage.family == CLOZE.family else general.crowded_rows // 3
        train = with_crowds(train, crowds, "train", self.seed)
        validation = with_crowds(validation, len(validation.rows), "validation", self.seed)
        if stage.family == CLOZE.family:
            filler = load_filler(self.run, GENERAL_STARTS[stage], device)
            filler.model.float()
            return cloze_task(preset, train, validation, start=filler)
        grounder = load_grounder(self.run, GENERAL_STARTS[stage], device)
        grounder.model.float()
        train, validation = (with_descriptions(split, tagger_config(), self.seed) for split in (train, validation))
        texts = train.examples.column("explicit"), validation.examples.column("explicit")
        return grounder_task(preset, stage.family, train, validation, *texts, start=grounder)

    def _region_task(self) -> Task:
        assert self.preset.small
        train, validation = map(self._allowed_rows, FITTING)
        detector = starting_region_detector(self.preset.small, train).to(self.accelerator.device)
        grids = self._grids("train", detector) | self._grids("validation", detector)
        return region_task(self.preset.small, detector, train, validation, grids)

    def _report(self, split: str) -> None:
        evaluate(
            self.data,
            PreparedRun(self.run.folder, self._detections(split), None if self.preset.rule_prompts else self.prompts()),
            split=split,
            config=self.config,
            out=self.run.folder / RESULTS_FOLDER / split,
            overwrite=True,
            grounder=list(self.run.named_grounders.values()) or None,
        )

    def _report_general(self, job: Report) -> None:
        """Score the published model, as the copy of it that `save_pretrained` writes."""
        detections, out = self._detections(job.split), self.run.folder / RESULTS_FOLDER / job.folder
        with TemporaryDirectory() as scratch:
            save_tie(self.run, Path(scratch, "model"), grounder=GENERAL_GROUNDER.name)
            model = PreparedRun(Path(scratch, "model"), detections)
            evaluate(self.data, model, name="TIE, general stages", split=job.split, out=out, overwrite=True)

    @quiet_transformers()
    def do(self, job: Job) -> None:
        match job:
            case Train(stage):
                with reporting_bad_input():
                    fit(self._task(stage), self.run.folder / stage, self.accelerator, self.seed, self.options)
            case Detect(split, refplus):
                self._detections(split, refplus)
            case DesignPrompts(refplus):
                self.prompts(refplus)
            case FillTexts(refplus):
                for split in FITTING:
                    self._tie_texts(split, refplus)
            case Report(split, general=False):
                self._report(split)
            case Report():
                self._report_general(job)

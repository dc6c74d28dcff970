"""Does the jobs of a run: training a stage, caching what a finished stage says, and scoring a split."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path

import torch
from safetensors.torch import load, save

from clevr_implicit_builder.scenes.vocabulary import KINDS, SPLITS
from tie_models.data.examples import VALIDATION_ROWS, Examples, LabelledImages, SplitWithDetections
from tie_models.data.made_up_scenes import made_up_split
from tie_models.data.training_splits import Splits, refplus_examples
from tie_models.evaluation import evaluate
from tie_models.modeling.batches import use_all_cores
from tie_models.modeling.checkpoints import quiet_transformers
from tie_models.modeling.detector import Detector
from tie_models.modeling.prompt import RuleDesigner, T5Designer
from tie_models.predictions import design, fill_prompts
from tie_models.predictor.pipeline import load_detector, load_filler
from tie_models.presets import Preset
from tie_models.runs import CONTROL_ARMS, TrainingRun
from tie_models.training.jobs import (
    FITTING,
    DesignPrompts,
    Detect,
    FillTexts,
    Job,
    Report,
    Train,
)
from tie_models.training.loop import LoopOptions, Task, fit, make_accelerator
from tie_models.training.tasks.cloze import cloze_task
from tie_models.training.tasks.detector import detector_task
from tie_models.training.tasks.grounder import grounder_task
from tie_models.training.tasks.prompt import prompt_task
from vl_common.files.folders import file_checksum, write_atomic
from vl_common.files.formats import Format, fields
from vl_common.files.kinds import RESULTS_FOLDER
from vl_common.seeds import derive_seed

CACHE = Format("TIE cache", 1, record=fields(texts=list[str]))


class Stages:
    """Makes each stage from the stages before it. The test split plays no part in training."""

    def __init__(self, run: TrainingRun, preset: Preset, data: str | Path, options: LoopOptions) -> None:
        quiet_transformers()
        use_all_cores()
        self.run, self.preset, self.data, self.options = run, preset, data, options
        self.accelerator = make_accelerator()
        self.config, self.seed = run.manifest["settings"]["config"], run.manifest["settings"]["seed"]
        self.schema, self.splits = run.schema, Splits(data, self.config)
        self._examples: dict[tuple[str, bool], Examples] = {}
        self._detected: dict[tuple[str, bool], SplitWithDetections] = {}
        self._made_up: dict[str, SplitWithDetections] = {}

    def _cached(self, name: str, stages: Sequence[str], compute: Callable[[], bytes | str]) -> Path:
        """The file that holds what `compute` returns. Its name has a hash of the weights of the `stages` behind it."""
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

    def _cached_texts(self, name: str, stages: Sequence[str], compute: Callable[[], list[str]]) -> list[str]:
        return CACHE.read(self._cached(f"{name}.json", stages, lambda: CACHE.dumps({"texts": compute()})))["texts"]

    def examples(self, split: str, refplus: bool = False) -> Examples:
        if (split, refplus) not in self._examples:
            if refplus:
                examples = refplus_examples(self.data, split, self.examples(split))
            else:
                examples = Examples(self.splits.expressions(split), self.schema)
            self._examples[split, refplus] = examples
        return self._examples[split, refplus]

    def labelled_images(self, split: str) -> LabelledImages:
        """What the detector learns from. Many photographs give no expression, and are of use all the same."""
        if self.schema.photographs:
            return LabelledImages(self.splits.photographs(split), self.schema)
        return self.examples(split)

    def with_detections(self, split: str, refplus: bool = False) -> SplitWithDetections:
        if (split, refplus) not in self._detected:
            examples, objects = self.examples(split, refplus), None
            if self.preset.small:
                known = dict(self.with_detections(split).objects or {}) if refplus else {}
                name = f"objects-{'refplus-' * refplus}{split}.safetensors"
                path = self._cached(name, ["detector"], lambda: save(examples.detect(self._detector(), known)))
                objects = known | load(path.read_bytes())
            self._detected[split, refplus] = SplitWithDetections(examples, objects)
        return self._detected[split, refplus]

    def _scenes_to_fit(self, split: str, refplus: bool = False) -> SplitWithDetections:
        """What the cloze model and the grounders train and validate on."""
        if refplus or not self.preset.dealt_rows:
            return self.with_detections(split, refplus)
        if split not in self._made_up:
            count = self.preset.dealt_rows if split == "train" else min(self.preset.dealt_rows, VALIDATION_ROWS)
            kinds = KINDS if self.config == "default" else [self.config]
            photographs, seed = self.labelled_images(split), derive_seed(self.seed, split)
            self._made_up[split] = made_up_split(photographs, self.examples(split), count, kinds, seed)
        return self._made_up[split]

    def _rows_to_fit(self, split: str, refplus: bool = False) -> Examples:
        """The rows of `_scenes_to_fit`, without a need for the detector."""
        return self._scenes_to_fit(split, refplus).examples if self.preset.dealt_rows else self.examples(split, refplus)

    def _detector(self) -> Detector:
        return load_detector(self.run, self.accelerator.device)

    @cached_property
    def designer(self) -> T5Designer | RuleDesigner:
        if self.preset.rule_prompts:
            return RuleDesigner(self.schema)
        designer = T5Designer.from_pretrained(self.run.stage("prompt"))
        designer.model.to(self.accelerator.device)
        return designer

    def prompts(self, refplus: bool = False) -> dict[str, str]:
        """The designer's prompt for each text that is needed."""
        splits = SPLITS if refplus else FITTING
        texts = sorted({text for split in splits for text in self._rows_to_fit(split, refplus).column("expression")})
        if self.preset.rule_prompts:
            found = self.designer(texts)
        else:
            name = "refplus-prompts" if refplus else "prompts"
            found = self._cached_texts(name, ["prompt"], lambda: design(self.designer, texts))
        return dict(zip(texts, found, strict=True))

    def texts(self, arm: str, split: str) -> list[str]:
        """What the grounders of `arm` read."""
        refplus = arm.startswith("refplus")
        if not arm.endswith("tie"):
            return self._rows_to_fit(split, refplus).column("explicit" if arm == "explicit" else "expression")
        scenes, prompts = self._scenes_to_fit(split, refplus), self.prompts(refplus)

        def transform() -> list[str]:
            filler = load_filler(self.run, "cloze", self.accelerator.device)
            masked = [prompts[text] for text in scenes.examples.column("expression")]
            return [filling.explicit for filling in fill_prompts(filler, masked, scenes)]

        sources = ["detector"] if self.preset.small and not self.preset.dealt_rows else []
        sources += ["cloze"] if self.preset.rule_prompts else ["prompt", "cloze"]
        return self._cached_texts(f"{arm}-{split}", sources, transform)

    def _task(self, stage: str) -> Task:
        family, _, arm = stage.partition("-")
        make: Callable[[], Task]
        if family == "detector":
            make = partial(detector_task, self.preset, *map(self.labelled_images, FITTING))
        elif family == "prompt":
            make = partial(prompt_task, self.preset, *map(self._rows_to_fit, FITTING))
        elif family == "cloze":
            train, validation = map(self._scenes_to_fit, FITTING)
            make = partial(cloze_task, self.preset, train, validation, alphabetical=arm == "alphabetical")
        else:
            train, validation = (self._scenes_to_fit(split, arm.startswith("refplus")) for split in FITTING)
            texts = self.texts(arm, "train"), self.texts(arm, "validation")
            control = arm if arm in CONTROL_ARMS else None
            make = partial(grounder_task, self.preset, family, train, validation, *texts, control=control)
        torch.manual_seed(derive_seed("weights", self.seed, family))  # the arms start from the same weights
        return make()

    def _report(self, split: str) -> None:
        evaluate(
            self.data,
            self.run.folder,
            split=split,
            config=self.config,
            out=self.run.folder / RESULTS_FOLDER / split,
            overwrite=True,
            objects=self.with_detections(split).objects,
            prompts=None if self.preset.rule_prompts else self.prompts(),
        )

    def do(self, job: Job) -> None:
        match job:
            case Train(stage):
                fit(self._task(stage), self.run.folder / stage, self.accelerator, self.seed, self.options)
            case Detect(split, refplus):
                self.with_detections(split, refplus)
            case DesignPrompts(refplus):
                self.prompts(refplus)
            case FillTexts(refplus):
                for split in FITTING:
                    self.texts("refplus-tie" if refplus else "tie", split)
            case Report(split):
                self._report(split)

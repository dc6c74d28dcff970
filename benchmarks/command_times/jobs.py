"""The jobs that are timed. Each is a command, the Python that does the same, and the inputs that both are given.

In a job's texts, `{out}` is a path for its result, `{size}` is `small` or `large`, `{n}` is that input's number, and
`{seed}` is the benchmark's seed. The command's result is kept as `NAME-SIZE`, and later jobs read it there.
"""

from dataclasses import dataclass

SMOLVLM, SIGLIP = "HuggingFaceTB/SmolVLM-256M-Instruct", "google/siglip-base-patch16-224"
DETR = "facebook/detr-resnet-50"

FLOORS = {
    "files": "import numpy, pyarrow.parquet, PIL.Image",
    "datasets": "import datasets",
    "renderer": "import datasets, numba",
    "model": "import transformers.modeling_utils, transformers.processing_utils",
    "model and datasets": "import datasets, transformers.modeling_utils, transformers.processing_utils",
    "trainer": "import peft; from trl import SFTTrainer",
    "embedder": "import sentence_transformers, matplotlib.figure",
    "figures": "import pyarrow.parquet, matplotlib.figure, scipy.special",
    "page": "import gradio, numba",
}
"""The imports that a kind of job cannot do without."""


@dataclass(frozen=True)
class Job:
    """One row of the table."""

    name: str
    title: str
    command: str | None
    function: str | None
    floor: str
    unit: str
    """What `small` and `large` count."""
    small: int
    large: int | None = None
    needs: tuple[str, ...] = ()
    """The jobs whose results it reads. Any that has not run yet is run first."""
    ready: str | None = None
    """For a server: the start of the line that it prints when it is ready, which is where the timing ends."""
    compiles: bool = False
    """Whether it starts without the compiled renderer, as the first build on a computer does."""

    @property
    def loads_models(self) -> bool:
        """Whether it spends seconds on importing torch, whatever its input."""
        return self.floor in ("model", "model and datasets", "trainer", "embedder")

    def number(self, size: str) -> int | None:
        """Return the number of `unit` in the `small` or the `large` input, or None if the job has no such input."""
        return self.small if size == "small" else self.large


INPUTS = "inputs"
"""The untimed step that writes a user's files, such as answers and photographs. See inputs.py."""
IMAGES, TWINS, PHOTOGRAPHS = (30, 500), (8, 384), (1, 40)
TABLE_ROWS, SCENES, REQUESTS = (100, 10_000), (2, 200), (1, 60)

# fmt: off
_DATASET = [
    Job("first-build", "`build`, the first time",
        "clevr-implicit build --images {n} --seed {seed} --out {out}", None,
        "renderer", "images", 10, compiles=True),
    Job("build", "`build`",
        "clevr-implicit build --images {n} --seed {seed} --out {out}",
        "clevr_implicit_builder.build_dataset('{out}', images={n}, seed={seed})",
        "renderer", "images", *IMAGES),
    Job("twins", "`build --configs diagnostic`",
        "clevr-implicit build --images 10 --configs diagnostic --diagnostic-rows {n} --seed {seed} --out {out}",
        "clevr_implicit_builder.build_dataset('{out}', images=10, configs='diagnostic', diagnostic_rows={n}, "
        "seed={seed})",
        "renderer", "twin rows", *TWINS),
    Job("shard", "`build --shard 0/1`",
        "clevr-implicit build --images {n} --shard 0/1 --seed {seed} --out {out}", None,
        "renderer", "images", 10, 200),
    Job("merge", "`clevr-implicit merge`",
        "clevr-implicit merge shard-{size} --out {out}",
        "clevr_implicit_builder.merge_shards(['shard-{size}'], '{out}')",
        "datasets", "images", 10, 200, needs=("shard",)),
    Job("import", "`build --source`",
        "clevr-implicit build --source inputs-{size}/labelled --attributes color,shape --noun object --out {out}",
        "clevr_implicit_builder.build_dataset('{out}', source='inputs-{size}/labelled', attributes='color,shape', "
        "noun='object')",
        "datasets", "labelled images", 30, 200, needs=(INPUTS,)),
    Job("stream", "`stream`",
        None, "import itertools; list(itertools.islice(clevr_implicit_builder.stream(seed={seed}), {n}))",
        "renderer", "rows", 1, 200),
    Job("render", "`render`",
        "clevr-implicit render inputs-{size}/scenes.json --out {out}",
        "clevr_implicit_builder.render_scenes('inputs-{size}/scenes.json', '{out}')",
        "renderer", "scenes", *SCENES, needs=(INPUTS,)),
    Job("verify", "`verify`",
        "clevr-implicit verify build-{size}", "clevr_implicit_builder.verify_dataset('build-{size}')",
        "files", "images", *IMAGES, needs=("build",)),
    Job("audit", "`audit`",
        "clevr-implicit audit build-{size}", "clevr_implicit_builder.audit_dataset('build-{size}')",
        "files", "images", *IMAGES, needs=("build",)),
    Job("show", "`show`",
        "clevr-implicit show build-{size} --out {out}.html",
        "clevr_implicit_builder.write_gallery('build-{size}', '{out}.html')",
        "files", "images", *IMAGES, needs=("build",)),
    *(Job(f"export-{kind}", f"`export --format {kind}`",
          f"clevr-implicit export build-{{size}} --format {kind} --out {{out}}",
          f"clevr_implicit_builder.export_dataset('build-{{size}}', '{{out}}', '{kind}')",
          "datasets", "images", *IMAGES, needs=("build",)) for kind in ("coco", "chat", "lmms-eval")),
    Job("push", "`hub-cards push --dry-run`",
        "hub-cards push build-{size} --repo-id owner/name --dry-run",
        "hub_cards.push('build-{size}', 'owner/name', dry_run=True)",
        "files", "images", *IMAGES, needs=("build",)),
]

_SCORING = [
    Job("evaluate-table", "`evaluate`, stored answers to a table",
        "tie evaluate inputs-{size}/table.csv --truth-format xywh --model inputs-{size}/table-answers.csv "
        "--box-format xyxy --out {out}",
        "tie_models.evaluate_model('inputs-{size}/table.csv', 'inputs-{size}/table-answers.csv', truth_format='xywh', "
        "box_format='xyxy', out='{out}')",
        "files", "rows", *TABLE_ROWS, needs=(INPUTS,)),
    Job("evaluate-function", "`evaluate`, a function that looks its answers up",
        "tie evaluate twins-{size} --config diagnostic --model inputs-{size}/lookup.py:answer --out {out}",
        "tie_models.evaluate_model('twins-{size}', 'inputs-{size}/lookup.py:answer', config='diagnostic', out='{out}')",
        "datasets", "twin rows", *TWINS, needs=(INPUTS,)),
    Job("diagnose", "`diagnose`, the same function",
        "tie diagnose twins-{size} --model inputs-{size}/lookup.py:answer --name diagnosed --out {out}",
        "tie_models.diagnose('twins-{size}', 'inputs-{size}/lookup.py:answer', out='{out}')",
        "datasets", "twin rows", *TWINS, needs=(INPUTS,)),
    Job("compare", "`compare`, two models",
        "tie compare evaluate-function-{size} diagnose-{size} --out {out}",
        "tie_models.compare_models(['evaluate-function-{size}', 'diagnose-{size}'], '{out}')",
        "datasets", "twin rows", *TWINS, needs=("evaluate-function", "diagnose")),
    Job("mask-rows", "`masking-bench build`, a referring set",
        "masking-bench build twins-{size} --config diagnostic --sample {n} --regions referent,partner,others "
        "--out {out}",
        "masking_bench.build_benchmark('twins-{size}', '{out}', masking_bench.Grid(regions=['referent', 'partner', "
        "'others']), selection=masking_bench.Selection(config='diagnostic', sample={n}))",
        "datasets", "images", 2, 24, needs=("twins",)),
    Job("evaluate-masked", "`evaluate`, that masked set",
        "tie evaluate mask-rows-{size} --model inputs-{size}/lookup.py:answer --out {out}",
        "tie_models.evaluate_model('mask-rows-{size}', 'inputs-{size}/lookup.py:answer', out='{out}')",
        "datasets", "images", 2, 24, needs=("mask-rows", INPUTS)),
    Job("evaluate-bundled", "`evaluate`, the bundled run",
        "tie evaluate twins-{size} --config diagnostic --limit {n} --out {out}",
        "tie_models.evaluate('twins-{size}', config='diagnostic', limit={n}, out='{out}')",
        "model and datasets", "rows", 8, 96, needs=("twins",)),
    Job("evaluate-siglip", "`evaluate`, SigLIP",
        f"tie evaluate twins-{{size}} --config diagnostic --limit {{n}} --model {SIGLIP} --out {{out}}",
        f"tie_models.evaluate_model('twins-{{size}}', '{SIGLIP}', config='diagnostic', limit={{n}}, out='{{out}}')",
        "model and datasets", "rows", 2, 6, needs=("twins",)),
    Job("self-tie", "`evaluate --tie self`, SmolVLM-256M",
        f"tie evaluate build-{{size}} --limit {{n}} --model {SMOLVLM} --tie self --answer choice --out {{out}}",
        f"tie_models.evaluate_model('build-{{size}}', '{SMOLVLM}', tie='self', answer='choice', limit={{n}}, "
        "out='{out}')",
        "model and datasets", "rows", 1, 3, needs=("build",)),
]

_MODELS = [
    Job("predict", "`predict`",
        "tie predict inputs-{size}/requests.csv --out {out}.jsonl",
        "list(tie_models.predict_requests(tie_models.TiePipeline.from_pretrained(), "
        "tie_models.read_requests('inputs-{size}/requests.csv')))",
        "model", "requests", *REQUESTS, needs=(INPUTS,)),
    Job("predict-photograph", "`predict`, DETR and SigLIP",
        f"tie predict inputs-{{size}}/cat.png 'the brown cat' --detector {DETR} --reader {SIGLIP}",
        f"tie_models.PhotographPipeline.from_pretrained('{DETR}', '{SIGLIP}')"
        "('inputs-{size}/cat.png', 'the brown cat')",
        "model", "photograph", 1, needs=(INPUTS,)),
    Job("save", "`save_pretrained`",
        None, "tie_models.TiePipeline.from_pretrained().save_pretrained('{out}')",
        "model", "model", 1),
    Job("pipeline", "`transformers.pipeline`, that saved model",
        None,
        "import csv, transformers; find = transformers.pipeline('referring-expression', model='save-small', "
        "trust_remote_code=True); [find(dict(image='inputs-{size}/' + row['image'], text=row['text'])) "
        "for row in csv.DictReader(open('inputs-{size}/requests.csv'))]",
        "model", "requests", *REQUESTS, needs=("save", INPUTS)),
    Job("train", "`train --preset smoke`",
        "tie train --preset smoke --data build-{size} --out {out}",
        "tie_models.train_tie('build-{size}', '{out}', preset='smoke')",
        "model and datasets", "images", IMAGES[0], needs=("build",)),
    Job("reproduce", "`reproduce --preset smoke`",
        "tie reproduce --preset smoke --data build-{size} --out {out}",
        "tie_models.reproduce('build-{size}', '{out}', preset='smoke')",
        "model and datasets", "images", IMAGES[0], needs=("build",)),
    Job("finetune", "`finetune`, SmolVLM-256M",
        f"tie finetune --model {SMOLVLM} --steps {{n}} --batch-size 1 --scenes {{n}} --check-rows 0 --out {{out}}",
        f"tie_models.finetune('{SMOLVLM}', '{{out}}', steps={{n}}, batch_size=1, scenes={{n}}, check_rows=0)",
        "trainer", "steps of one image", 1, 4),
    Job("demo", "`demo`, until it serves its page",
        "tie demo", "vl_demo.launch_demo(wait=False).close()",
        "page", "page", 1, ready="Open http"),
]

_MASKING = [
    Job("mask", "`masking-bench build`",
        "masking-bench build inputs-{size}/photographs --out {out}",
        "masking_bench.build_benchmark('inputs-{size}/photographs', '{out}')",
        "datasets", "photographs", *PHOTOGRAPHS, needs=(INPUTS,)),
    Job("caption", "`masking-bench run`, SmolVLM-256M",
        "masking-bench run inputs-{size}/photographs --sample {n} --ratios 0.5 --out {out}",
        "masking_bench.write_report(masking_bench.run_benchmark('inputs-{size}/photographs', '{out}', "
        "masking_bench.Grid(ratios=[0.5]), selection=masking_bench.Selection(sample={n})))",
        "embedder", "photograph", 1, needs=(INPUTS,)),
    Job("study", "`masking-bench run`, a quick function",
        "masking-bench run mask-{size} --captioner inputs-{size}/lookup.py:caption --judge none --feature-model none "
        "--out {out}",
        "masking_bench.write_report(masking_bench.run_benchmark('mask-{size}', '{out}', "
        "captioners=['inputs-{size}/lookup.py:caption'], judge=None), feature_model=None)",
        "embedder", "photographs", *PHOTOGRAPHS, needs=("mask",)),
    Job("merge-studies", "`masking-bench merge`",
        "masking-bench merge study-{size} study-{size} --feature-model none --out {out}",
        "masking_bench.write_report(masking_bench.merge_runs(['study-{size}'] * 2, '{out}'), feature_model=None)",
        "figures", "photographs", *PHOTOGRAPHS, needs=("study",)),
    Job("report", "`masking-bench report`",
        "masking-bench report study-{size} --feature-model none",
        "masking_bench.write_report('study-{size}', feature_model=None)",
        "figures", "photographs", *PHOTOGRAPHS, needs=("study",)),
]
# fmt: on

JOBS = {job.name: job for job in (*_DATASET, *_SCORING, *_MODELS, *_MASKING)}


@dataclass(frozen=True)
class SmallJob:
    """A command that does so little that its time is nearly all start-up."""

    title: str
    command: str
    needs: tuple[str, ...] = ()
    status: int = 0
    """The exit status that it should have."""


SMALL_JOBS = [
    SmallJob("`tie --help`", "tie --help"),
    SmallJob("Refusing `tie evaluate --tie absent`", "tie evaluate build-small --tie absent", ("build",), status=2),
    SmallJob("`clevr-implicit build --images 10`", "clevr-implicit build --images 10 --seed {seed} --out {out}"),
    SmallJob(
        "`tie compare` on one small folder", "tie compare evaluate-function-small --out {out}", ("evaluate-function",)
    ),
]

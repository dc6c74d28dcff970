site_name: clevr-implicit
hooks: [scripts/site_files.py]
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
validation:
  anchors: warn
nav:
  - README.md
  - Tutorials:
      - docs/tutorials/diagnose-and-improve.md
      - docs/tutorials/reproduce-the-paper.md
      - docs/tutorials/masking-study.md
  - Make data:
      - docs/guides/dataset.md
      - docs/guides/stream.md
      - docs/guides/photographs.md
      - docs/guides/labels.md
      - docs/guides/exports.md
      - docs/guides/new-comparison.md
  - Score a model:
      - docs/guides/scoring.md
      - docs/guides/models.md
      - docs/guides/answers.md
      - docs/guides/diagnosis.md
      - docs/guides/leaderboard.md
  - Train and publish:
      - docs/guides/finetuning.md
      - docs/guides/rewards.md
      - docs/guides/tie.md
      - docs/guides/publishing.md
  - Use our models:
      - docs/guides/published-model.md
      - docs/guides/predictor.md
      - docs/guides/demo.md
  - Mask images:
      - docs/guides/masking.md
      - docs/guides/masking-sources.md
      - docs/guides/masking-grounding.md
  - Results:
      - docs/results/tie.md
      - docs/results/finetuning.md
      - docs/results/diagnosis.md
      - docs/results/scoring.md
      - docs/results/predictor.md
      - docs/results/masking.md
      - docs/results/dataset.md
      - docs/results/models.md
      - docs/results/speed.md
  - Reference:
      - docs/reference/glossary.md
      - docs/reference/commands.md
      - docs/reference/api.md
      - docs/reference/papers.md
      - docs/reference/differences.md
      - docs/reference/intervals.md
      - docs/reference/dataset.md
      - docs/reference/photographs.md
      - docs/reference/labels.md
      - docs/reference/models.md
      - docs/reference/answers.md
      - docs/reference/diagnosis.md
      - docs/reference/finetuning.md
      - docs/reference/tie.md
      - docs/reference/predictor.md
      - docs/reference/masking.md
      - docs/reference/publishing.md
  - Project:
      - docs/reference/architecture.md
      - CHANGELOG.md
      - CONTRIBUTING.md

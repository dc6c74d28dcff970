"""All of scoring: the one engine, and the leaderboard (`comparison`) and the diagnosis (`diagnosis`) built on it.

`tie evaluate` builds its `options` and calls `engine.run_evaluation`. A row then takes this way to its score:

1. `rows` opens the dataset, and makes the row a `ReferringRow` with its `Label`, which no model sees.
2. `models` opens what the user named as an `OpenedModel`. The kinds of model that need more than a few lines have a
   file each: `chat`, `contrastive`, `answer_files` and `training_runs`.
3. `engine` locks the output folder, and checks by the record in `work` that it holds no other work.
4. `engine` makes the row a `Query`, in the wording that was asked for. The wording `tie` is written by a training run
   (`training_runs`), or by the chat model itself (`chat_tie`).
5. The model replies, and `reading` turns the reply into an `Answer`.
6. `measures.judging` holds the answer against the label, which gives a `ScoredRow`.
7. `measures.scoring` averages the scored rows into scores, for each measure in `measures.catalogue`. On a masked set,
   `curves` also scores each region at each ratio.
8. `report` lays the scores out, with `paper_tables` for TIE's stages, and `folders` stores the rows and the report.

The types that these steps hand to each other are in `interface`, and those that are stored are in `measures.records`.
"""

"""The study's tables, from its results.json."""

from collections.abc import Callable, Mapping
from functools import partial

from tie_models.reproduction.experiments import CONTROL_STRATEGIES
from tie_models.reproduction.findings import RULE
from tie_models.reproduction.results import StudyResults
from tie_models.runs import GROUNDER_FAMILIES, shown_size
from tie_models.scoreboard.measures.judging import ANOTHER_OBJECT, CAUSES, NO_OBJECT, PARTNER
from tie_models.scoreboard.measures.paper import TABLE_5, TABLE_6, TABLE_7
from tie_models.scoreboard.measures.records import Scores
from tie_models.scoreboard.measures.scoring import OUTERMOST
from tie_models.scoreboard.paper_tables import (
    KIND_GROUPS,
    NOT_COMPARABLE,
    cell_table,
    cloze_table,
    grounder_name,
    grounding_table,
    shown,
)
from tie_models.training.headline import model_title
from vl_common.outputs.documents import Block, Heading, Table
from vl_common.outputs.text import interval_text, number_text

ERROR_CAUSES = (PARTNER, ANOTHER_OBJECT, NO_OBJECT)
SPLITS = ("test", "validation")


def _beside_the_paper(title: str, remark: str, *tables: Block) -> list[Block]:
    return [Heading(title), f"{remark} {NOT_COMPARABLE}", *tables]


def finding_blocks(results: StudyResults) -> list[Block]:
    """Tabulate the verdict on each of the paper's claims."""
    rows = [[one["claim"], interval_text(one["gap"], signed=True), one["verdict"]] for one in results["findings"]]
    models = " and ".join(model_title(results["parameters"], family) for family in GROUNDER_FAMILIES)
    return [Heading("The paper's findings"), f"Judged on {models}. {RULE}", Table(["Finding", "Gap", "Here"], rows)]


def main_tables(results: StudyResults) -> list[Block]:
    """Make the paper's Tables 3 and 4, for each split."""
    parameters = results["parameters"]

    def by_split(make: Callable[[Scores, str], Table]) -> list[Block]:
        return [
            block for name in SPLITS for block in (Heading(name.capitalize(), 3), make(results["scores"][name], name))
        ]

    return [
        *_beside_the_paper(
            "Table 3: cloze accuracy",
            f"The paper trains a model for each column. Here one, with {shown_size(parameters['cloze'])} parameters, "
            "serves all.",
            *by_split(cloze_table),
        ),
        *_beside_the_paper(
            "Table 4: grounding accuracy at IoU 0.5",
            "A grounder has the same start and steps on every text, but after TIE it also has the cloze model.",
            *by_split(partial(grounding_table, parameters=parameters)),
        ),
    ]


def _by_split(
    title: str, scores: Mapping[str, Scores], metric: str, papers: Mapping[str, Mapping[str, float]], key: str
) -> list[str]:
    """Make a table's row: for each split, our score on `metric`, and the paper's figure under `key` if it has one."""
    row = [title]
    for split in SPLITS:
        row += [shown(scores[split], metric), number_text(papers[split].get(key), 2)]
    return row


def contrast_tables(results: StudyResults) -> list[Block]:
    """Make the paper's Tables 5 to 7, in which a grounder reads other texts than it trained on."""
    scores = results["scores"]
    table_5 = [
        _by_split(
            model_title(results["parameters"], family),
            scores,
            f"grounding/{family}/refplus-on-implicit",
            TABLE_5,
            family,
        )
        for family in GROUNDER_FAMILIES
    ]
    table_5.append(_by_split("Outermost object", scores, OUTERMOST, TABLE_5, OUTERMOST))
    titles = {"refplus": "Before TIE", "refplus-tie": "After TIE", "changed": "Texts that TIE changed"}
    table_6 = [_by_split(title, results["refplus"], metric, TABLE_6, metric) for metric, title in titles.items()]
    table_7 = [
        [
            model_title(results["parameters"], family),
            *(text.replace("tie", "TIE's") for text in transfer.split("-on-")),
            shown(scores["validation"], f"grounding/{family}/{transfer}"),
            f"{theirs:.2f}",
        ]
        for family in GROUNDER_FAMILIES
        for transfer, theirs in TABLE_7[family].items()
    ]
    header = ["Test, ours", "Test, paper", "Validation, ours", "Validation, paper"]
    source = f"The single-referent expressions come from {results['refplus_source']}."
    return [
        *_beside_the_paper(
            "Table 5: trained on single-referent expressions, given implicit ones",
            source,
            Table(["Model", *header], table_5),
        ),
        *_beside_the_paper(
            "Table 6: TIE on single-referent expressions",
            f"{source} Each VLTVG trains on the kind of text that it is given.",
            Table([model_title(results["parameters"], "vltvg"), *header], table_6),
        ),
        *_beside_the_paper(
            "Table 7: trained on one text, given another",
            "On the validation split, as in the paper.",
            Table(["Model", "Trained on", "Given", "Ours", "Paper"], table_7),
        ),
    ]


def control_tables(results: StudyResults) -> list[Block]:
    """Make the tables that the paper does not have: our controls, baselines and counts of errors."""
    scores = results["scores"]["test"]
    control = [
        [strategy.capitalize(), order, *(shown(scores, f"cloze/{prefix}{strategy}", group) for group in KIND_GROUPS)]
        for strategy in CONTROL_STRATEGIES
        for order, prefix in (("either object first", ""), ("alphabetical", "alphabetical-"))
    ]
    designers = [
        [group, str(found["texts"]), f"{found['t5']:.1f}", f"{found['rules']:.1f}"]
        for group, found in results["designers"].items()
    ]
    baselines = [
        [metric.removeprefix("baseline/"), *(shown(scores, metric, group) for group in KIND_GROUPS)]
        for metric in sorted(scores, key=lambda metric: -scores[metric]["all"]["mean"])
        if metric.startswith("baseline/")
    ]
    errors = [
        [
            grounder_name(family, arm, results["parameters"]),
            str(sum(counts[cause] for cause in ERROR_CAUSES)),
            *(str(counts[name]) for name in (*ERROR_CAUSES, "misread")),
        ]
        for family, arms in results["errors"].items()
        for arm, counts in arms.items()
    ]
    return [
        Heading("Control: the order of two values"),
        "Nothing in an image says which value of a pair comes first, so Base, which fills both masks at once, can "
        "name one value twice. The control trains again with each pair of values in alphabetical order. Test split.",
        Table(["Strategy", "Order in training", "Same", "Different", "All"], control),
        Heading("T5 against the rules"),
        "Exact prompts on generated texts, whose wordings and nouns are held out from training and validation.",
        Table(["Texts", "Count", results["designer"], "Rules"], designers),
        Heading("Baselines that compare nothing"),
        "They get the true boxes and the text. Those that learn are fitted on the training split. Test split.",
        Table(["Baseline", "Same", "Different", "All"], baselines),
        Heading("Errors"),
        " ".join(["Test rows.", *(f"{cause.capitalize()}: {CAUSES[cause]}" for cause in ERROR_CAUSES)]),
        "A scene is misread if the detector got it wrong and exact reasoning over its objects misses too.",
        Table(["Model and text", "Misses", *map(str.capitalize, ERROR_CAUSES), "Of all, on a misread scene"], errors),
        Heading("By kind and number of attributes"),
        cell_table(scores, results["parameters"]),
    ]

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml
from huggingface_hub import DatasetCard, ModelCard, parse_eval_result_entries
from markdown_it import MarkdownIt
from PIL import Image

import hub_cards
from hub_cards.outputs.cards import local_name, with_name, write_card
from masking_bench import load_run, summarize
from vl_common.outputs.text import markdown_text

from card_snippets import run_snippet


def card_of(folder):
    return (folder / "README.md").read_text("utf-8")


def test_users_text_stays_text():
    page = MarkdownIt().enable("table").render(markdown_text("<b>[a](b)</b> | *c*\n# d"))
    assert page == "<p>&lt;b&gt;[a](b)&lt;/b&gt; | *c* # d</p>\n"


@pytest.mark.slow
@pytest.mark.parametrize("artifact", ["tiny_dataset", "masked_images", "masking_run", "tie_run"])
def test_every_card_has_a_picture_its_provenance_and_its_terms(request, artifact):
    folder = request.getfixturevalue(artifact)
    versions = json.loads((folder / "manifest.json").read_text())["versions"]
    for path in folder.rglob("README.md"):
        card = (ModelCard if artifact == "tie_run" else DatasetCard)(path.read_text("utf-8"))
        assert card.data.tags
        pictures = re.findall(r"!\[.+?\]\((.+?)\)", card.text)
        assert {Image.open(path.parent / picture).format for picture in pictures} == {"PNG"}
        assert all((path.parent / link).is_file() for link in re.findall(r"\]\((.+?)\)", card.text))
        assert re.search(r"(?is)seed.*fingerprint[^`]*`[0-9a-f]{16}`", card.text)
        assert all(f"{library} {version}" in card.text for library, version in versions.items())
        assert all(f"\n\n## {title}" in card.text for title in ("Limits", "Licence", "Citations"))
        assert "|" not in re.sub(r"(?s)<code.*?</code>", "", MarkdownIt().enable("table").render(card.text)).replace(
            "&lt;/b&gt; | mean", ""
        )


def test_a_snippet_runs_as_written_beside_its_folder(masked_images, monkeypatch):
    monkeypatch.chdir(masked_images.parent)
    assert run_snippet(card_of(masked_images)) == run_snippet(with_name(card_of(masked_images), str(masked_images)))
    assert local_name(masked_images / "data") == "masked/data"


def test_cards_claim_no_licence_for_a_users_images(masked_images, masking_run):
    for card in map(DatasetCard, map(card_of, (masked_images, masking_run))):
        assert card.data.license is None
        assert "claims no licence" in card.text
        assert "| photos | not stated | 3 |" in card.text


def test_a_results_card_gives_the_saved_score_and_its_datasets_fingerprint(masked_images, masking_run):
    card, (summary,) = card_of(masking_run), summarize(load_run(masking_run))
    assert f"| {summary.resilience.mean:.3f} | {summary.floor:.3f} |" in card  # too few images for an interval
    assert "<b>" not in card
    assert re.search(r"`[0-9a-f]{16}`", card_of(masked_images)).group() in card


def test_a_runs_scores_are_the_saved_ones_in_both_of_the_hubs_formats(tie_run, tiny_dataset, tmp_path):
    from tie_models.runs import TrainingRun
    from tie_models.scoreboard.measures.paper import TABLE_4
    from tie_models.training.cards import EVAL_RESULTS, write_cards

    run = shutil.copytree(tie_run, tmp_path / "run")
    results = json.loads((run / "results/test/results.json").read_text())
    for family in ("mdetr", "vltvg"):
        results["scores"][f"grounding/{family}/tie"]["all"].update(mean=61.234, low=60, high=62)
    results["data"] = "owner/dataset"
    (run / "results/test/results.json").write_text(json.dumps(results))
    write_cards(TrainingRun.open(run))
    for folder in (run, run / "mdetr-tie"):
        index = {
            (each.metric_config, each.dataset_split): each.metric_value
            for each in ModelCard(card_of(folder)).data.eval_results
        }
        assert index["grounding/mdetr/tie", "test"] == 61.23
        assert not any(word in metric for metric, _ in index for word in ("explicit", "solver", "outermost"))
        assert "61.2 [60.0, 62.0]" in card_of(folder)
    assert f"61.2 [60.0, 62.0] | {TABLE_4['test']['mdetr']['tie']:.2f} |" in card_of(run / "mdetr-tie")
    entries = parse_eval_result_entries(yaml.safe_load((run / EVAL_RESULTS).read_text()))
    assert [entry.value for entry in entries if entry.task_id == "grounding_default_test"] == [61.23]
    tasks = yaml.safe_load((tiny_dataset / "eval.yaml").read_text())["tasks"]
    assert {entry.task_id for entry in entries} <= {task["id"] for task in tasks}
    assert {entry.dataset_id for entry in entries} == {"owner/dataset"}
    assert not (tie_run / EVAL_RESULTS).exists()  # its dataset is a local folder
    assert all("Preset: smoke" in entry.notes for entry in entries)


def test_a_runs_cards_name_each_models_size(tie_run):
    from tie_models.runs import TrainingRun, shown_size

    size = shown_size(TrainingRun.open(tie_run).parameters("mdetr-tie"))
    assert f"| `Mdetr` | {size} |" in card_of(tie_run)
    assert f"| Accuracy at IoU 0.5, MDETR {size} on TIE's explicit text | test |" in card_of(tie_run / "mdetr-tie")


def test_the_cards_of_a_run_on_photographs_borrow_nothing_from_clevr(tie_run, tmp_path):
    from clevr_implicit_builder.scenes.schema import Group, Schema
    from tie_models.runs import TrainingRun
    from tie_models.scoreboard.measures.paper import TABLE_4
    from tie_models.training.cards import render_cards

    run = TrainingRun.open(shutil.copytree(tie_run, tmp_path / "run"))
    schema = Schema({"<b>type": ("rook", "pawn")}, (Group("pieces", ("<b>type",)),))
    run.manifest.update(schema=schema.stored(), designer="rules")
    shutil.rmtree(run.folder / "prompt")
    for path in run.folder.glob("results/*/results.json"):
        path.write_text(json.dumps({**json.loads(path.read_text()), "data": "chess", "photographs": True}))
    cards = render_cards(run)
    assert all(words in cards["."] for words in ("only two pieces", "Rules add masks", "TiePipeline"))
    for card in map(ModelCard, cards.values()):
        assert (card.data.license, "clevr" in card.data.tags) == (None, False)
        assert {each.dataset_name for each in card.data.eval_results or ()} <= {"chess"}
        borrowed = "CLEVR's", "Johnson", "Apache", "<b>", f"{TABLE_4['test']['mdetr']['tie']:.2f}"
        assert not any(words in card.text for words in borrowed)


def test_an_unfinished_run_claims_no_score(tie_run, tmp_path):
    from tie_models.runs import TrainingRun
    from tie_models.training.cards import EVAL_RESULTS, write_cards

    run = shutil.copytree(tie_run, tmp_path / "run")
    for name in ("results", "mdetr-tie", "vltvg-tie"):
        shutil.rmtree(run / name)
    write_cards(TrainingRun.open(run))
    card = card_of(run)
    assert "has not been scored" in card
    assert ModelCard(card).data.eval_results is None
    assert not (run / EVAL_RESULTS).exists()
    of_run, of_stage = (run_snippet(with_name(each, str(run))) for each in (card, card_of(run / "detector")))
    assert of_run.split()[:-1] == of_stage.split()[:-1]  # the last word is a hash of the stage that a card loads


def test_a_card_that_the_user_edited_is_kept(tmp_path):
    write_card(tmp_path, "first\n")
    write_card(tmp_path, "second\n")
    assert [path.name for path in tmp_path.iterdir()] == ["README.md"]
    edited = card_of(tmp_path).replace("second", "mine")
    (tmp_path / "README.md").write_text(edited)
    write_card(tmp_path, "third\n")
    assert (tmp_path / "README.md.old").read_text() == edited
    assert card_of(tmp_path).startswith("third\n")


def test_each_card_has_a_rendered_example_whose_links_work():
    examples = Path(hub_cards.__file__).with_name("examples")
    assert {"clevr-implicit", "masked-images", "masking-results", "tie"} <= {path.name for path in examples.iterdir()}
    for path in examples.rglob("README.md"):
        assert all((path.parent / link).is_file() for link in re.findall(r"\]\((.+?)\)", path.read_text("utf-8")))

"""The parts of a card that describe a run's one model, and the card of a model that was saved on its own."""

from dataclasses import dataclass
from typing import NotRequired, TypedDict

from clevr_implicit_builder.expressions.wording import texts
from hub_cards.outputs.cards import local_name, render_card
from hub_cards.outputs.install import install_command
from tie_models.runs import GENERAL_GROUNDER, Stage, TrainingRun

EXAMPLE_PICTURE = "example.png"
"""A rendered scene that every saved model carries, so that the first block of its card runs as it stands."""
_EXAMPLE = texts("same", "left", ["color"], ["yellow"])
_FREE_WORDING = "Two things have the same colour. Find the one further left."
GROUNDING_TASK = "zero-shot-object-detection"
"""The nearest of the Hub's own tasks."""


class CardMetadata(TypedDict):
    """The fields that start the YAML header of each of a run's cards."""

    license: NotRequired[str]
    language: list[str]
    library_name: str
    tags: list[str]


@dataclass(frozen=True)
class RunFacts:
    """What every card of a run says about it. The macros of tie_parts.md.j2 take one."""

    run: TrainingRun

    @property
    def name(self) -> str:
        return local_name(self.run.folder)

    @property
    def photographs(self) -> bool:
        return self.run.schema.photographs

    @property
    def grounder(self) -> Stage | None:
        """The grounder in the model at the run's root, or None if it has no such model."""
        return Stage.named(self.run.manifest["model_grounder"]) if self.run.manifest.get("model_files") else None

    @property
    def by_rules(self) -> bool:
        """Whether rules add the masks, in place of T5."""
        return "designer" in self.run.manifest

    @property
    def is_general(self) -> bool:
        """Whether the model at the run's root is made of the general stages, and so reads any wording."""
        return self.grounder == GENERAL_GROUNDER or self.run.manifest.get("is_general_copy", False)

    @property
    def picture(self) -> str:
        return EXAMPLE_PICTURE

    @property
    def sentence(self) -> str:
        """A sentence of the kind that the model was trained on. For CLEVR's scenes it is true of the picture."""
        if self.is_general:
            return _FREE_WORDING
        schema, example = self.run.schema, _EXAMPLE
        if schema.photographs:
            group = schema.groups[0]
            attribute = "color" if "color" in group.attributes else group.attributes[0]
            example = texts("same", "left", [attribute], [schema.values[attribute][0]], noun=group.noun)
        return example.explicit if self.grounder and self.grounder.arm == "explicit" else example.expression

    @property
    def install(self) -> str | None:
        return install_command()

    @property
    def metadata(self) -> CardMetadata:
        """The card's header. Weights that learned from a user's photographs get no licence from us."""
        tags = ["referring-expression-comprehension", "visual-reasoning"]
        library = "transformers" if self.grounder else "clevr-implicit"
        if self.photographs:
            return {"language": ["en"], "library_name": library, "tags": tags}
        return {"license": "apache-2.0", "language": ["en"], "library_name": library, "tags": [*tags, "clevr"]}


def model_card(run: TrainingRun) -> str:
    """Render the card of a folder that `save_pretrained` wrote. It has no results, so the card gives no score."""
    facts = RunFacts(run)
    return render_card("tie_model.md.j2", {**facts.metadata, "pipeline_tag": GROUNDING_TASK}, facts=facts)

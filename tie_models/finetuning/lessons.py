"""Decides what is asked about a scene, in training and in validation."""

from dataclasses import dataclass, replace
from functools import lru_cache

from clevr_implicit_builder.expressions.descriptions import object_text
from clevr_implicit_builder.outputs.chat_examples import ChatExample, ChatStyle, chat_example
from clevr_implicit_builder.scenes.rows import DatasetRow
from tie_models.finetuning.batches import Exchange, Lesson
from tie_models.finetuning.material import Material, Scene
from vl_common.seeds import Stream

LISTING_QUESTION = "List the objects."
LISTING_SHARE = 0.25
"""The first part of training, which only lists objects. That teaches the model to see them, at few tokens each."""
_QUESTIONS, _PLAIN_QUESTIONS = 5, 3
"""The most questions in a lesson, apart from the list, and the most of them that describe their object."""


@dataclass(frozen=True)
class Course:
    """The lessons of one run, in order. Each depends only on its number, so a resumed run gets the same ones."""

    material: Material
    style: ChatStyle
    seed: int
    scenes: int
    """The number of different scenes. They come round again, in a new order and with new questions."""
    length: int
    """The number of lessons."""

    def lesson(self, number: int) -> Lesson:
        """Return a lesson for supervised training: a list of the objects, plain questions, and the scene's rows."""
        scene_number, chance = self._scene_number(number), Stream("lesson", self.seed, number)
        scene = self.material.scene(scene_number)
        exchanges = [self._listing(scene, chance)] if scene.objects else []
        if not scene.objects or number >= LISTING_SHARE * self.length:
            plain = chance.shuffled(self._plain_examples(scene))[:_PLAIN_QUESTIONS]
            rows = chance.shuffled(scene.rows)[: _QUESTIONS - len(plain)]
            exchanges += map(exchange_of, plain)
            exchanges += (exchange_of(self._example(scene, row), row.get("partner") is not None) for row in rows)
        return Lesson(scene_number, scene.image, exchanges, scene.objects)

    def problem(self, number: int) -> ChatExample:
        """Return one row as a problem for reinforcement learning."""
        scene = self.material.scene(self._scene_number(number))
        return self._example(scene, Stream("problem", self.seed, number).choice(scene.rows))

    def validation_examples(self) -> dict[str, list[ChatExample]]:
        """Return one question of each kind about each validation scene, by the name of its score."""
        scenes = list(map(self.material.validation, range(self.material.validation_count)))
        plain = [example for scene in scenes for example in self._plain_examples(scene)[:1]]
        own = [self._example(scene, scene.rows[0]) for scene in scenes]
        return {"plain text": plain, "implicit text": own} if plain else {"accuracy": own}

    def _scene_number(self, number: int) -> int:
        turn, place = divmod(number, self.scenes)
        return _order(self.seed, turn, self.scenes)[place] if turn else place

    def _example(self, scene: Scene, row: DatasetRow) -> ChatExample:
        return chat_example({**row, "image": scene.image}, self.style, self.material.schema)

    def _plain_examples(self, scene: Scene) -> list[ChatExample]:
        """Ask for each object by its values, as in "The small red rubber cube". These need no reasoning."""
        style, examples = replace(self.style, reasoning="none"), []
        for index, thing in enumerate(scene.objects):
            if text := object_text(scene.objects, index, scene.image.width):
                examples.append(chat_example({"image": scene.image, "expression": text, "bbox": thing["bbox"]}, style))
        return examples

    def _listing(self, scene: Scene, chance: Stream) -> Exchange:
        """List the objects in a random order, so that a place can only be found from its object's name."""
        places = (self.style.named_place(thing, scene.image.size) for thing in chance.shuffled(scene.objects))
        return Exchange(LISTING_QUESTION, " ".join(places))


def exchange_of(example: ChatExample, compares: bool = False) -> Exchange:
    """Return the question and the answer of a chat example."""
    return Exchange(example["prompt"][0]["content"], example["completion"][0]["content"], compares)


@lru_cache(maxsize=2)
def _order(seed: int, turn: int, scenes: int) -> list[int]:
    return Stream("order of scenes", seed, turn).shuffled(range(scenes))

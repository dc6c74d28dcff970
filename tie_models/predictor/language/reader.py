"""A small recurrent network, over pretrained word vectors, that reads a sentence into a `Meaning`."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import nn

from clevr_implicit_builder.scenes.vocabulary import ATTRIBUTES, KINDS, SIDES, VALUES
from tie_models.predictor.language.meaning import Meaning, Reading, from_dataset_wording
from tie_models.predictor.language.spelling import UNKNOWN, Vocabulary, plain_words
from tie_models.predictor.language.text import normalise, tidied
from tie_models.runs import BUNDLED
from vl_common.files.folders import write_atomic
from vl_common.files.formats import Format

READER = Format("TIE sentence reader", 1)
BUNDLED_READER = BUNDLED / "reader"

FORMS = (*KINDS, "mixed", "description", "beyond", "nothing")
"""`mixed` compares both ways at once. `beyond` refers to an object in a way that the predictor cannot follow."""
QUESTIONS: dict[str, tuple[str | None, ...]] = {
    "form": FORMS,
    "side": (None, *SIDES),
    **{f"compared {name}": (None, *KINDS) for name in ATTRIBUTES},
    **{name: (None, *values) for name, values in VALUES.items()},
}
"""What the network decides about a sentence, and the possible answers."""
LEAST_CERTAINTY = 0.35

_HELP = 'Try a description, such as "the red cube", or "the left of the two objects with the same color".'
REFUSALS = {
    "beyond": "The text asks for something that the predictor cannot read, such as a relation to another object, "
    f"or a thing or attribute that CLEVR lacks. {_HELP}",
    "nothing": f"The text does not seem to refer to an object. {_HELP}",
    "unsure": f"The meaning of the text is unclear. {_HELP}",
}


class SentenceNetwork(nn.Module):
    vectors: torch.Tensor

    def __init__(self, words: int, taught: int, vector_size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.zeros(words, vector_size, dtype=torch.int8))
        self.projection = nn.Linear(vector_size, width)
        # Pretrained vectors barely tell "left" from "right", so each taught word learns a correction.
        self.corrections = nn.Embedding(taught + 1, width, padding_idx=taught)
        nn.init.zeros_(self.corrections.weight)
        self.lstm = nn.LSTM(width, width, num_layers=2, batch_first=True, bidirectional=True)
        answers = sum(map(len, QUESTIONS.values()))
        self.head = nn.Sequential(nn.Linear(3 * width, 3 * width), nn.GELU(), nn.Linear(3 * width, answers))

    def forward(self, ids: torch.Tensor) -> dict[str, torch.Tensor]:
        """Logits for each of QUESTIONS. `ids` is (sentences, words), with no padding."""
        vectors = self.vectors[ids] / 32
        corrections = self.corrections(ids.clamp(max=self.corrections.padding_idx))
        if self.training:  # a taught word often looks like a neighbour that was not taught
            untaught = torch.rand(*ids.shape, 1) < 0.25
            vectors = vectors + torch.randn_like(vectors) * torch.where(untaught, 0.55, 0.15)
            corrections = corrections * ~untaught
        words = self.projection(vectors) + corrections
        pooled = torch.cat([self.lstm(words)[0], words], -1).amax(1)
        return dict(zip(QUESTIONS, self.head(pooled).split(list(map(len, QUESTIONS.values())), -1), strict=True))


def _reading(chances: Mapping[str, dict[Any, float]], warnings: Sequence[str]) -> Reading:
    """The likeliest meaning, from each question's probabilities."""
    forms = chances["form"]
    form = max(forms, key=forms.__getitem__)
    if form in REFUSALS:
        return Reading(None, 0.0, (REFUSALS[form],))
    certainty, answers = forms[form], {}
    for question, options in chances.items():
        if question.startswith("compared") and form != "mixed":  # the form has settled which way they compare
            options = {None: 1.0} if form == "description" else {None: options[None], form: 1 - options[None]}
        if question != "form":
            answers[question] = max(options, key=options.__getitem__)
            certainty *= options[answers[question]]
    same, different = (tuple(name for name in ATTRIBUTES if answers[f"compared {name}"] == kind) for kind in KINDS)
    values = tuple((name, answers[name]) for name in ATTRIBUTES if answers[name])
    meaning = Meaning(same, different, answers["side"], values)
    if certainty < LEAST_CERTAINTY or meaning.compares == (form == "description"):
        return Reading(None, 0.0, (REFUSALS["unsure"],))
    return Reading(meaning, certainty, tuple(warnings))


class SentenceReader:
    def __init__(self, network: SentenceNetwork, vocabulary: Vocabulary) -> None:
        self.network, self.vocabulary = network, vocabulary

    @classmethod
    def from_pretrained(cls, folder: Path = BUNDLED_READER) -> "SentenceReader":
        config = READER.read(folder / "config.json")
        vocabulary = Vocabulary(config["words"].split(), config["taught"])
        network = SentenceNetwork(len(vocabulary.words), vocabulary.taught, config["vector_size"], config["width"])
        network.load_state_dict(load_file(folder / "model.safetensors"))
        return cls(network.eval(), vocabulary)

    def save_pretrained(self, folder: Path, provenance: Mapping[str, Any]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        save_file(self.network.state_dict(), folder / "model.safetensors")
        width, vector_size = self.network.projection.weight.shape
        sizes = {"width": width, "vector_size": vector_size, "taught": self.vocabulary.taught}
        config = {**provenance, **sizes, "words": " ".join(self.vocabulary.words)}
        write_atomic(folder / "config.json", READER.dumps(config))

    @torch.inference_mode()
    def __call__(self, text: str) -> Reading:
        """One text at a time, so that the result cannot depend on a batch."""
        ids, warnings = [], []
        for word in plain_words(text) or [UNKNOWN]:
            mended = self.vocabulary.mended(word)
            ids += [self.vocabulary.numbers[part] for part in mended]
            if mended == [UNKNOWN]:
                warnings.append(f'The word "{word}" is unknown.')
            elif mended != [word]:
                warnings.append(f'"{word}" was read as "{" ".join(mended)}".')
        chances = {
            question: dict(zip(QUESTIONS[question], logits[0].softmax(0).tolist(), strict=True))
            for question, logits in self.network(torch.tensor([ids])).items()
        }
        return _reading(chances, list(dict.fromkeys(warnings)))


@cache
def bundled_reader() -> SentenceReader:
    return SentenceReader.from_pretrained()


def read_sentence(text: str) -> Reading:
    """What a text about a CLEVR scene means."""
    meaning = from_dataset_wording(normalise(text))
    return Reading(meaning) if meaning else bundled_reader()(tidied(text))

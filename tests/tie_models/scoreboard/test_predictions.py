from clevr_implicit_builder.storage.dataset import load_split
from tie_models import TiePipeline
from tie_models.data.examples import Examples, SplitWithDetections
from tie_models.scoreboard.predictions import design, fill_prompts


def test_only_new_texts_reach_the_designer():
    asked = []

    def designer(texts):
        asked.extend(texts)
        return [text.upper() for text in texts]

    assert design(designer, ["new", "old", "new"], {"old": "kept", "unused": "too"}) == ["NEW", "kept", "NEW"]
    assert asked == ["new"]


def test_each_row_gets_its_own_answer_whatever_its_batch(tiny_dataset):
    tie = TiePipeline.from_pretrained().tie
    split = SplitWithDetections.by(tie.detector, Examples(load_split(tiny_dataset, "train")))
    prompts = split.examples.column("prompt")
    lengths = [len(prompt.split()) for prompt in prompts]
    assert lengths != sorted(lengths)
    alone = [tie.filler([prompt], split.scenes([number]))[0].explicit for number, prompt in enumerate(prompts)]
    assert [filling.explicit for filling in fill_prompts(tie.filler, prompts, split)] == alone

"""Texts beyond the dataset's one wording, to teach T5 what a comparison is and then to test it.

The splits share no sentence frame, no attribute noun outside CLEVR's, and no cue but "same" and "different".
The test wordings are those of the `paraphrased` config.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from clevr_implicit_builder.expressions.kinds import PAPER_KINDS, comparison_kind
from clevr_implicit_builder.expressions.wording import listed
from clevr_implicit_builder.scenes.vocabulary import ATTRIBUTES, COLORS, MASK, MATERIALS, SHAPES, SIDE_WORDS, SIZES
from vl_common.seeds import Stream

Pair = tuple[str, str]
"""A text and its prompt."""
GROUPS = ("new wordings", "new nouns", "both new", "with a landmark", "no comparison")


@dataclass(frozen=True)
class Phrases:
    """The words from which one split's texts are drawn."""

    wordings: dict[str, Sequence[str]]
    """The sentences of each kind of comparison. They hold {attributes}, and may use {side}, {things} and {thing}."""
    nouns: Sequence[str]
    things: Sequence[str]
    """Words for an object, whose plurals end in -s."""
    landmark: Sequence[str]
    plain: Sequence[str]


def _split(text: str) -> list[str]:
    return [part.strip() for part in text.split("|")]


def _wordings(frames: str, field: str = "attributes", **cues: str) -> list[str]:
    """Combine each frame with each cue of the grammatical kind that it has a place for."""
    return [
        frame.replace(f"<{name}>", f"{cue} {{{field}}}")
        for frame, (name, options) in product(_split(frames), cues.items())
        for cue in _split(options)
        if f"<{name}>" in frame
    ]


_TRAIN_FRAMES = """
    The {side} one of two {things} with <have> | Find the {side} {thing} among the two with <have>
    | Two {things} have <have>; take the one at the {side} | Among the {things} with <have>, choose the {side} one
    | A single couple shows <have>: mark the {side} {thing} | Which {things} have <have>? Show the {side} one
    | The {side} {thing} having <have> compared with another
    | The {side} one of the two {things} with <have> in the image
    | The {side} one of the two {things} that <verb> | Look for {things} which <verb>, and give the {side} one
    | Only two {things} <verb>; which is at the {side}? | From the {things} that <verb>, select the {side} {thing}
    | The {side} one of a couple that is <be> | Two {things} are <be>, so point to the {side} one
    | There are two {things} <be>: return the {side} {thing}
    | The {side} {thing} of those which are <be> in this picture
    | Locate the {things} with <have> and box the {side} one | See which {things} <verb> and name the one at the {side}
"""
# The same frames with words that compare nothing. Without them, T5 masks any attribute that follows an adjective.
_DESCRIPTIONS = _wordings(
    _TRAIN_FRAMES,
    "noun",
    have="""a lovely | an ugly | a bright | a typical | an impressive | a modest | a striking | an ordinary | a rare
        | the wrong | the best | a new | no | a faded | an awkward | hidden | their natural | a bold | great""",
    verb="""grew in | changed in | excel in | hide their | display their | lost their | improved in | need more
        | have an interesting | are known for their""",
    be="rich in | poor in | average in | perfect in | strange in | famous for their | labelled by | sorted by",
)
_PLAIN = _split(
    """The {target} | The {target} left of the {other} | The {target} behind the {other}
    | The {side} {thing} | The {target} in front of the {other} | The {target} right of the {other}
    | What {noun} is the {thing}? | The {thing} with a strange {noun}
    | The {side} one of the two {things} | Describe the {noun} of the {target}
    | Two {things} have a nice {noun}; take the {side} one
    | The {thing} that changed in {noun}"""
)
_VALIDATION_FRAMES = """
    Spot the couple of {things} with <have> and circle whichever is {side} | Some {things} <verb>. I want the {side} one
    | Given two {things} that look <be>, highlight the {side} {thing}
"""

PHRASES = {
    "train": Phrases(
        {
            "same": _wordings(
                _TRAIN_FRAMES,
                have="the same | equal | a common | similar | equivalent | uniform | the very same | like | twin",
                verb="agree in | agree on | have the same | are equal in | keep one | both have one | use a common",
                be="alike in | equal in | the same in | similar in | indistinguishable by | consistent in | one in",
            ),
            "different": _wordings(
                _TRAIN_FRAMES,
                have="different | a different | distinct | contrasting | unequal | opposite | separate | conflicting",
                verb="vary in | disagree on | diverge in | contrast in | have different | do not agree in | clash in",
                be="distinct in | different in | unequal in | not alike in | distinguishable by | inconsistent in",
            ),
        },
        _split(
            """height | weight | width | age | brand | style | pattern | texture | length | speed | price | breed
            | model | hat | job | mood | temperature | direction | volume | flavor | font | uniform number | hair color
            | finish | tone | fabric | logo | outfit | type | thickness | language | origin | rank | shade
            | gesture | function | shirt | eye color | depth | label | theme | grade | purpose | design | angle | smell
            | owner | species"""
        ),
        _split("object | object | thing | item | car | dog | bottle | player | chair | book | cup | bird | girl | toy"),
        _split(
            """The {target} with the same {attributes} as the {other}
            | The {target} that has the same {attributes} as the {other}
            | Any {thing} of the same {attributes} as the {other}
            | Find the {target} having the same {attributes} as a {other}"""
        ),
        [*_DESCRIPTIONS, *_PLAIN * 15],  # so that either kind is drawn about as often
    ),
    "validation": Phrases(
        {
            "same": _wordings(_VALIDATION_FRAMES, have="corresponding", verb="coincide in", be="comparable in"),
            "different": _wordings(_VALIDATION_FRAMES, have="diverse", verb="deviate in", be="disparate in"),
        },
        _split("diameter | haircut | altitude | cuisine | genre | density | nationality | sleeve length"),
        _split("horse | lamp | student"),
        ["Select a {target} of the same {attributes} as that {other}"],
        _split(
            """Circle a {target} beside that {other} | A {thing} whose {noun} is unusual
            | Spot the {thing} of remarkable {noun} | Some {things} show a pleasant {noun}. I want the {side} one
            | Given {things} with unknown {noun}, highlight the {side} {thing}
            | Highlight whichever {thing} lacks {noun}"""
        ),
    ),
    "test": Phrases(
        {kind: comparison_kind(kind).paraphrases for kind in PAPER_KINDS},
        _split("posture | gender | movement | symptom | expression | orientation | occupation | make | skin tone"),
        _split("person | cosmetic | drug"),
        [
            "The {things} that have the same {attributes} as the {other}",
            "The {target} that is the same {attributes} as the {other}",
        ],
        [
            "The {target} that is nearest to the {other}",
            "The second one of the {things} from the {side}",
            "A {thing} with an odd {noun}",
            "The {target} whose {noun} stands out",
        ],
    ),
}
_FAMILIAR = {
    kind.name: [kind.template, f"The {{side}} one of two {{things}} with {kind.cue} {{attributes}}"]
    for kind in map(comparison_kind, PAPER_KINDS)
}


def _described(stream: Stream) -> str:
    words = [stream.choice(values) for values in (SIZES, COLORS, MATERIALS) if stream.random() < 0.4]
    return " ".join([*words, stream.choice([*SHAPES, "object"])])


def _pair(phrases: Phrases, group: str, stream: Stream) -> Pair:
    kind, count = stream.choice(PAPER_KINDS), 1 + stream.below(4)
    nouns = phrases.nouns if group in ("new nouns", "both new") else ATTRIBUTES
    if group == "with a landmark":
        kind, count, wordings = "same", 1, phrases.landmark
    elif group == "no comparison":
        wordings = phrases.plain
    else:
        wordings = (_FAMILIAR if group == "new nouns" else phrases.wordings)[kind]
    wording, thing, names = stream.choice(wordings), stream.choice(phrases.things), stream.shuffled(nouns)[:count]
    fields = {
        "side": stream.choice(list(SIDE_WORDS.values())),
        "thing": thing,
        "things": f"{thing}s",
        "target": _described(stream),
        "other": _described(stream),
        "noun": stream.choice(stream.choice([ATTRIBUTES, phrases.nouns])),
    }
    text, prompt = (
        wording.format(**fields, attributes=listed([masks + name for name in names]))
        for masks in ("", f"{MASK} " * comparison_kind(kind).masks)
    )
    return text, prompt


def prompt_pairs(split: str, group: str, count: int) -> list[Pair]:
    """Draw seeded texts from one of GROUPS. What is "new" in them is new to the dataset, and to the other splits."""
    stream = Stream("prompt corpus", split, group)
    return [_pair(PHRASES[split], group, stream) for _ in range(count)]

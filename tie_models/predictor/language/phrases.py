"""Settles what a word is from its neighbours, where the lexicon alone cannot: "shape", "both", "'s", an open noun."""

from collections.abc import Callable
from functools import partial

from inflection import singularize

from clevr_implicit_builder.expressions.descriptions import plural
from tie_models.predictor.language.meaning import DISTANCES, NOUN
from tie_models.predictor.language.words import Token, Vocabulary, pattern, rewritten, spelled, words_of

CUE = "(same|different|odd|unique)"
HEAD = "(one|thing|noun|them|things|nouns|pair)"
_DETERMINER = "(which|all|the|a|other|only|number|one (?=value+ (thing|noun)|thing|noun))"
_ADJECTIVE = "(non? value ((comma|and|comma and) (?=non? value))?|non? side (other|and (?=side))?|rank|number)"
NOUN_PHRASE = (
    f"({_DETERMINER}* ({_ADJECTIVE}|{CUE}|attribute|every|non (?=noun|nouns))* {HEAD}+"  # "the two same-colored cubes"
    f"|(all|the|a|only)* (which|other|number) {_ADJECTIVE}*"  # "the two"
    "|the only? (rank|non? side|non? value)+ (?!attribute|value|side)"  # "the second leftmost"
    "|it)"
)

Rewrite = Callable[[list[Token]], list[Token]]


def _joined(tag: str, value: object, run: list[Token]) -> Token:
    return Token(tag, value, words_of(run))


def _as(tag: str) -> Rewrite:
    """Return a rewrite that gives the run's last token another tag."""
    return lambda run: [*run[:-1], run[-1]._replace(tag=tag)]


def _shape_as_thing(run: list[Token]) -> list[Token]:
    return _as("things" if run[-1].words.endswith(("s", "stuff")) else "thing")(run)


def _plural_shape_as_things(run: list[Token]) -> list[Token]:
    """Read a plural "shapes" as things, as in "the two same-colored shapes"."""
    return _as("things")(run) if run[-1].words.endswith("s") else run


def _value_with_its_attribute(run: list[Token]) -> list[Token]:
    """Leave just "red" of "red in color" or "whose color is red"."""
    (value,) = (token for token in run if token.tag in ("value", "noun"))
    (attribute,) = (token for token in run if token.tag in ("attribute", "shape"))
    if value.value[0] != attribute.value:
        return run
    return [*(token for token in run if token.tag in ("is", "has", "not", "except")), value._replace(tag="value")]


def _filled_masks(run: list[Token]) -> list[Token]:
    """Part the values of an explicit text, such as "the same red color", from the attributes that are compared."""
    values = [token._replace(tag="value") for token in run if token.tag in ("value", "noun")]
    return [*values, Token("with"), *(token for token in run if token.tag not in ("value", "noun"))]


def _alternatives(run: list[Token]) -> list[Token]:
    """Make "red or blue" one value that allows both."""
    options = [token.value for token in run if token.tag in ("value", "noun", "nouns")]
    allowed = tuple(dict.fromkeys(value for _, values in options for value in values))
    name, *other_names = {name for name, _ in options}
    return run if other_names else [_joined(run[-1].tag, (name, allowed), run)]


def _owner_last(*tags: str) -> Rewrite:
    """Return a rewrite of "on the cube's left" to "left of the cube". What is owned takes the first of `tags`."""

    def rewrite(run: list[Token]) -> list[Token]:
        owner = run[1:-2] if run[0].tag in ("to", "of", "with", "has") else run[:-2]
        return [run[-1]._replace(tag=tags[0]), *map(Token, tags[1:]), *owner]

    return rewrite


def _open_attribute(run: list[Token]) -> list[Token]:
    """Turn "color of hair" and "color shirt" into "hair color" and "shirt color"."""
    words = [token.value if token.tag == "attribute" else token.words for token in run if token.tag != "of"]
    words = [*words[1:], words[0]] if run[0].tag == "attribute" else words
    return [_joined("attribute", " ".join(words), run)]


def _open_noun(run: list[Token]) -> list[Token]:
    noun = _joined("noun", None, run)
    is_plural = singularize(noun.words) != noun.words
    return [Token("nouns" if is_plural else "noun", (NOUN, (plural(noun.words),)), noun.words)]


def _with_open_words(tokens: list[Token]) -> list[Token]:
    """Read an unknown word as a noun where a noun phrase needs one, and as an attribute where a comparison does."""
    before = "the|a|all|which|other|only|number|side|rank|value|non|of"
    noun = f"(?<={before}) unknown+ (?!unknown|value|noun|nouns|attribute)"
    first = pattern(f"{noun}|noun|nouns").search(spelled(tokens))
    if first is None:
        return tokens
    head, tail = rewritten(tokens[: first.end()], noun, _open_noun), tokens[first.end() :]
    word = "(unknown|noun|nouns)"
    name = f"(side? {word}+ attribute?|attribute of? {word}) (?!unknown|the)"
    if pattern(CUE).search(spelled(tail)):
        tail = rewritten(tail, f"{word}+ attribute|(?<=with) {word}+ (?=(is|has)? not? the? {CUE})", _open_attribute)
        tail = rewritten(tail, f"(?<={CUE}) {name}|(?<={CUE} (of|to|a)) {name}", _open_attribute)
        while (longer := rewritten(tail, f"(?<=attribute (and|or|comma)) {name}", _open_attribute)) != tail:
            tail = longer
    return head + rewritten(tail, noun, _open_noun)


def _noun_as_color(vocabulary: Vocabulary, run: list[Token]) -> list[Token]:
    """Read a noun before another as a color, as in "the orange car"."""
    color = vocabulary.value_of("color", run[0].words)
    return [_joined("value", ("color", (color,)), run)] if color else run


def _as_place(run: list[Token]) -> list[Token]:
    return run if run[0].value in DISTANCES else [_joined("place", run[0].value, run)]


def _rank_as_adjective(run: list[Token]) -> list[Token]:
    """Turn CLEVR-Ref+'s "second one of the red cubes from left" into "second leftmost red cube"."""
    rank, _one, _of, _the, *values, head, end = run
    if rank.value < 0:
        return run
    return [rank, end._replace(tag="side"), *values, _singular(head)]


def _any_other_as_the(run: list[Token]) -> list[Token]:
    """Turn CLEVR-Ref+'s opening "any other red cubes" into "the red cube"."""
    opening, _other, *values, head = run
    return [opening._replace(tag="the"), *values, _singular(head)]


def _singular(head: Token) -> Token:
    return head._replace(tag=head.tag.removesuffix("s"))


def _dropped(run: list[Token]) -> list[Token]:
    return []


def _if_words(start: str | tuple[str, ...], rewrite: Rewrite) -> Rewrite:
    """Return a rewrite for only those runs whose first words begin so."""
    return lambda run: rewrite(run) if run[0].words.startswith(start) else run


_VALUE, _NAMED = "(value|noun)", "(attribute|shape)"
_FILLED, _LAST_OF_A_LIST = f"{_VALUE} {_NAMED}", f"shape (?!(and|or|comma)+ {_NAMED})"
_IS_COMPARED = f"(is|has)? not? the? {CUE} (?!(of|to)? {_NAMED})"
_RULES: tuple[tuple[str, Rewrite], ...] = (
    # "behind and left of the cube"; "on the left of the picture", and a "behind" that nothing follows
    (
        f"(relation|place) and relation {NOUN_PHRASE}",
        _if_words(("behind", "in front"), lambda run: [run[0]._replace(tag="relation"), *run[3:], *run[1:]]),
    ),
    ("relation (scene|(?=stop|comma|and|but|ask|of|with|that|is|$))", _as_place),
    ("(of|to)? scene", _dropped),
    # Numbers that count no objects: "is both red and shiny"; "in both color and size"; "with two different colors"
    (f"(?<=is|has|with|not) number (?!of|{HEAD})", _if_words("both", _dropped)),
    (f"number (?={_NAMED} and|(of|to) {_NAMED}|side and|place)", _if_words("both", _dropped)),
    (f"(?<=with|has|of) number (?=different {_NAMED} (?!{HEAD}))", _dropped),
    # In "matches the cube in shape", the shape is what is compared. A second head keeps it apart from the cube.
    (f"{CUE} (of|to|with|as)? the value* noun (?=(of|to) shape)", lambda run: [*run, Token("thing")]),
    # A value beside its attribute: "different red blue color"; "the same red color"; "red in color"; "color is red"
    (f"(?<=different|comma|and) {_VALUE}{{2}} (?={_NAMED})", _alternatives),
    (f"(?<=same|different) {_FILLED} ((comma|and) {_FILLED})*", _filled_masks),
    (f"(?<=with|has|of) (the|a) {_FILLED} (?!{HEAD})|{_VALUE} (of|to)? {_NAMED}", _value_with_its_attribute),
    (f"{_NAMED} (that? is|has)? (not|except)? a? {_VALUE} (?!{HEAD})", _value_with_its_attribute),
    # "Shape" is an attribute in "its shape" and "share a shape". It is a thing in "the red shape", "two shapes",
    # "the shape on the left" and "which shape of the two". Anywhere else it is an attribute.
    ("the shape", _if_words(("its", "their"), _as("attribute"))),
    (f"({CUE}|attribute and) (of|to)? (the|a) shape", _as("attribute")),
    (f"(?<=side|rank|value|other|all|them) {_LAST_OF_A_LIST} (?!{CUE} {HEAD})", _shape_as_thing),
    (f"((?<=number|which)|(?<=pair of)|(?<=attribute) {CUE}?) {_LAST_OF_A_LIST}", _plural_shape_as_things),
    (f"(?<=the|a) {_LAST_OF_A_LIST} (?!of (the|a)|{_IS_COMPARED})", _shape_as_thing),
    ("which shape (?=of (the|them))", _if_words("which", _shape_as_thing)),
    (f"{CUE} .* which shape", lambda run: _shape_as_thing(run) if run[-2].words == "which" else run),
    ("shape", _as("attribute")),
    # "the second one of the cubes from left"; "any other things that have the same size as the cube"
    ("rank one of the value* (thing|noun|things|nouns) end", _rank_as_adjective),
    ("^ all other value* (thing|noun|things|nouns) (?=(with|of)+ the same)", _if_words("any", _any_other_as_the)),
    # "red, blue or green"; "the red and blue ones"; "the not so big cube"
    ("(value|noun|nouns) (comma a? (value|noun|nouns))* comma? or a? (value|noun|nouns)", _alternatives),
    ("value (comma value)* and value (?=value* (them|things|nouns))", _alternatives),
    ("(?<=the|a) not ask? (?=value)", lambda run: [_joined("non", None, run)]),
    # "on the cube's left"; "has the cube's color"; "the cube's partner"; "the pair's left one"; "the one's in front"
    (f"(to|of) {NOUN_PHRASE} 's side", _owner_last("relation")),
    (f"(with|has) {NOUN_PHRASE} 's attribute", _owner_last("attribute", "same", "as")),
    (f"{NOUN_PHRASE} 's other", _owner_last("partner")),
    ("(?<=pair|them|things|nouns|attribute) 's", _as("comma")),
    ("(?<=one) 's (?=place|relation|not|the|a|side (stop|comma|$))", _as("is")),
    # "have one color"; "has a partner of the same size"; "has a color twin"; "shares its color with no other"
    ("(?<=has|of|with) one (?=attribute)", _as("same")),
    ("(?<=with|has) other", _if_words("a ", lambda run: [Token("as"), *run])),
    (
        "(?<=with|has) a (same* attribute* same one|same attribute+ thing)",
        lambda run: [*run[1:-1], Token("as"), Token("other")],
    ),
    ("same (?=the? attribute+ unique)", _dropped),
    # "cubes do not count"; "the cube which is"; "is nearest the cube"; "first, find"; "where the cube is"; "that cube"
    ("except (?=stop|comma|$)", _as("aside")),
    ("(?<=one|thing|noun|them|things|nouns|pair|number) which (?!one|thing|of)", _as("that")),
    (
        "(?<=one|thing|noun|is|that) side (?=the (value|noun|side))",
        _if_words(("nearest", "closest"), lambda run: [_joined("relation", "nearest", run)]),
    ),
    ("(^|(?<=stop|comma|ask)) rank (?=ask|comma)", _as("ask")),
    ("(^|(?<=stop|comma|ask)) with", _if_words("where", _as("ask"))),
    ("(?<=ask) that|that (?=value+ (thing|noun|one)|thing|noun|pair)", _as("the")),
)
"""Patterns of tags, and how each run that matches is rewritten. They apply in order."""


def read_phrases(words: list[str], vocabulary: Vocabulary) -> list[Token]:
    """Return the tokens that the parser reads. Words that say nothing, such as "please", are left out."""
    tokens = [token for token in vocabulary.tokens(words) if token.tag != "filler"]
    tokens = rewritten(tokens, "(?<=the|a) ask", _as("unknown"))  # in "the flag", no one is asked to flag anything
    if vocabulary.is_open:
        tokens = rewritten(tokens, "noun (?=noun|nouns|one|thing|things)", partial(_noun_as_color, vocabulary))
        tokens = _with_open_words(tokens)
    for tags, rewrite in _RULES:
        tokens = rewritten(tokens, tags, rewrite)
    return tokens

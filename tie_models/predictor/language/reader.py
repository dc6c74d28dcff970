"""Reads a sentence into a `Meaning`, or names the words that it could not account for.

The reader goes through the tokens once. A noun phrase opens a mention, and what follows it adds to that mention. The
landmark of a relation is read in the same way, by a reader of its own. A token that fits nowhere stops the reading.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from PIL import ImageColor

from clevr_implicit_builder.expressions.descriptions import plural
from clevr_implicit_builder.expressions.wording import listed
from clevr_implicit_builder.scenes.schema import CLEVR
from tie_models.predictor.language.comparisons import CUES
from tie_models.predictor.language.meaning import OPPOSITES, Meaning, Reading, Relation
from tie_models.predictor.language.mentions import (
    NO_LANDMARK,
    SECOND_OBJECT,
    UNCLEAR_DENIAL,
    Mention,
    Statements,
    checked,
    negation,
    said_by,
    side_among,
)
from tie_models.predictor.language.phrases import CUE, HEAD, NOUN_PHRASE, read_phrases
from tie_models.predictor.language.words import (
    Cursor,
    NotUnderstood,
    Token,
    Vocabulary,
    pattern,
    plain_words,
    spelled,
    words_of,
)

GUESS = 0.85
"""The factor by which each guess, such as a mended spelling, lowers a reading's certainty."""

_COMPARING = f"({CUE}|attribute|every|only)"
_A_COMPARISON = f"(of|the|a)* {_COMPARING}+ (?!{HEAD}|{_COMPARING})"
_MORE_ATTRIBUTES = "(and|or|comma)+ (of|to|the)* attribute"
_AFTER_A_LANDMARK = (
    f"(of|to|with|the|a)* ({CUE}|attribute|every)|(?<=attribute) {_MORE_ATTRIBUTES}"  # "matches the cube in color"
    f"|comma? (and|but) (is|has|with|not|of|the|a)* {CUE} of? attribute (?=stop|comma|$)"  # "but a different size"
)
_ONE_OBJECT = "the (value|side)* (noun|thing|one)"
_ASKS_FOR_A_SIDE = "(which (one|thing)? is|thing comma)$"  # "Two things match. Which is left?"
_UNKNOWN_DESCRIPTION = "(the|a|value) unknown"
_MOST_LISTED_VALUES = 12
_NO_RELATION = "which is no relation that the reader knows"
_QUESTIONS = {
    f"(^|(?<=stop)) (is|has|it the) .?|(?<=comma) (is|has) not? {NOUN_PHRASE}": "which asks for a yes or a no",
    f"which same? attribute (?!{CUE}|thing|pair)|which is the attribute (of|stop|$)": "which asks for an attribute",
}
_DISTANCES = {
    "closest to": "nearest",
    "nearest to": "nearest",
    "farthest from": "farthest",
    "furthest from": "farthest",
}


@lru_cache(maxsize=1024)  # a dataset or a folder of images repeats its sentences
def read_sentence(text: str, vocabulary: Vocabulary | None = None) -> Reading:
    """Read what a text refers to. The default vocabulary is CLEVR's.

    >>> read_sentence("Two things match in colour. Not the left one.").meaning.wording()
    'The right one of the only two objects with the same color'
    >>> read_sentence("the cube under the sphere").warnings
    ('Not understood: "under".',)
    """
    vocabulary, written = vocabulary or Vocabulary.of(CLEVR), plain_words(text)
    mended = {word: vocabulary.mended(word) for word in written}
    guesses = [f'"{word}" was read as "{known}".' for word, known in mended.items() if word != known]
    tokens = read_phrases([mended[word] for word in written], vocabulary)
    if unknown := dict.fromkeys(f'"{token.words}"' for token in tokens if token.tag == "unknown"):
        return Reading(None, 0.0, (f"Not understood: {', '.join(unknown)}.", *_known_values(tokens, vocabulary)))
    try:
        reference = _Reader(Cursor(tokens, vocabulary, guesses)).read()
        if reference.is_bare:
            raise NotUnderstood([], "which says nothing that tells objects apart")
    except NotUnderstood as refusal:
        return Reading(None, 0.0, (f'Not understood: "{refusal.words or text}", {refusal}.',))
    return Reading(reference.meaning, GUESS ** len(guesses), tuple(guesses))


def _known_values(tokens: list[Token], vocabulary: Vocabulary) -> list[str]:
    """Return sentences that list the values which could stand in place of an unknown word, such as "pink" or "cone"."""
    unknown = [token.words for token in tokens if token.tag == "unknown"]
    if vocabulary.is_open or all(" " in words for words in unknown):  # such a phrase is one that the lexicon refuses
        return []
    if any(word in ImageColor.colormap for word in unknown):
        names = [name for name in vocabulary.attributes if name in ("color", "colour")]
    else:
        names = list(vocabulary.attributes) if pattern(_UNKNOWN_DESCRIPTION).search(spelled(tokens)) else []
    return [
        f"The known {plural(name)} are {listed(values)}."
        for name in names
        if 1 < len(values := vocabulary.values[name]) <= _MOST_LISTED_VALUES
    ]


class _Reader:
    """Reads one reference: a whole sentence or, if `is_inner`, a landmark or an exclusion inside one."""

    def __init__(self, cursor: Cursor, is_inner: bool = False) -> None:
        self.cursor, self.start = cursor, cursor.place
        # An open vocabulary has no complete list of attributes, so "identical" means nothing definite in it.
        self.said = Statements(() if cursor.vocabulary.is_open else cursor.vocabulary.attributes, is_inner)
        self.clause: list[Mention] = []
        """The mentions since the last comma, full stop or request."""
        self.subject: Mention | None = None
        """The mention that the next words describe."""
        self.denial: list[Token] = []
        """A "not" that waits for what it denies."""
        self.has_just_denied = False

    def read(self) -> Mention:
        cursor = self.cursor
        while cursor.place < len(cursor.tokens) and not (self.said.is_inner and self._has_ended()):
            self._refuse_a_question()
            self._read_next()
        self._refuse_a_waiting_denial()
        return self.said.joined(cursor.tokens[self.start : cursor.place])

    def _has_ended(self) -> bool:
        """Say whether the next words belong to the outer reference."""
        cursor = self.cursor
        if not self.said.mentions or (self.said.compared and cursor.sees(_MORE_ATTRIBUTES)):
            return False
        first = self.said.mentions[0]
        if cursor.sees(f"of {NOUN_PHRASE}") and not cursor.sees(_A_COMPARISON):
            return not (first.is_pronoun or first.meaning.sides)  # "behind the left one of the cubes"
        if cursor.sees(NOUN_PHRASE):
            return not cursor.follows("of", "is", "not")
        if cursor.sees("is|has"):
            return not cursor.follows("that", "attribute")
        if cursor.sees("that is"):
            return first.is_plural
        return bool(cursor.sees("comma|stop|ask|and|but|or|except|aside|'s|end"))

    def _refuse_a_question(self) -> None:
        """Refuse a question that no box can answer. "Which cube is red?" refers to an object, and passes."""
        for tags, reason in _QUESTIONS.items():
            if question := self.cursor.sees(tags):
                raise NotUnderstood(question, reason)
        question = self.cursor.sees(f"^ which is the (side|value)* (thing|noun) (?!.* {CUE})")
        if (question and question[0].words == "what") or (self.said.is_inner and self.cursor.sees("which")):
            raise NotUnderstood(question, "which asks what an object is, and not where")

    def _read_next(self) -> None:
        cursor = self.cursor
        if self._read_late_landmark() or self._read_joint() or self._read_denial():
            return
        if cursor.sees(NOUN_PHRASE):
            self._read_mention()
        elif tokens := cursor.take(_COMPARING):
            self.said.compared += [*self._spent_denial(), *tokens]
            if self._sees_a_compared_landmark():
                self._read_compared_landmark()
        elif tokens := cursor.take("relation|beside"):
            self._read_relation(tokens[0])
        elif tokens := cursor.take("rank? (side|place|end)+ rank?|rank|non? value+"):
            if self.denial and (more := cursor.sees("and value")):
                raise NotUnderstood([*self.denial, *tokens, *more], "which can be read in two ways")
            self._refuse_a_lone_side(tokens)
            said = Mention.of(tokens).meaning
            self._subject().add(negation(checked(said, tokens)) if self._spent_denial() else said)
        elif not self._read_preposition():
            raise NotUnderstood(cursor.sees(".{1,3}"))

    def _refuse_a_lone_side(self, tokens: list[Token]) -> None:
        """Refuse a word such as "right" that has no noun or preposition, as in "that's right" or "what is left?"."""
        before = spelled(self.cursor.tokens[: self.cursor.place - len(tokens)])
        if not all(token.is_plain_side for token in tokens) or pattern("(one|thing|noun) (to|of)$").search(before):
            return
        if not (self.said.compared and pattern(_ASKS_FOR_A_SIDE).search(before)):
            raise NotUnderstood(tokens, 'which describes nothing on its own. Name a place, as in "on the right"')

    # Mentions

    def _open(self, mention: Mention) -> Mention:
        self.said.mentions.append(mention)
        self.clause.append(mention)
        self.subject = mention
        return mention

    def _subject(self) -> Mention:
        return self.subject or self._open(Mention(compared_from=len(self.said.compared)))

    def _read_noun_phrase(self) -> Mention:
        """Read one noun phrase, or several that "and" joins into a group."""
        cursor, start = self.cursor, len(self.said.compared)
        members = [Mention.of(cursor.take(NOUN_PHRASE))]
        while members[-1].meaning.values and cursor.take(f"and (?=(the|a|all)* (value+ {HEAD}|noun|nouns))"):
            members.append(Mention.of(cursor.take(NOUN_PHRASE)))
        tokens = [token for member in members for token in member.tokens]
        self.said.compared += [token for token in tokens if token.tag in (*CUES, "attribute", "every")]
        if len(members) == 1:
            return Mention(tokens, members[0].meaning, start)
        return Mention(
            tokens, Meaning("all", members=tuple(checked(each.meaning, each.tokens) for each in members)), start
        )

    def _read_mention(self) -> None:
        cursor, said = self.cursor, self.said
        if self.denial and not cursor.sees(f"(the|a)? (every|attribute)* {CUE}"):
            return self._read_exclusion(self._spent_denial())
        said.compared += self._spent_denial()  # "they are not twins"
        follows_is, follows_of, mention = cursor.follows("is"), cursor.follows("of"), self._read_noun_phrase()
        fronted = said.mentions[0] if len(said.mentions) == 1 and not said.mentions[0].tokens else None
        if follows_is and self.subject and not mention.is_plural and not self.subject.is_plural:
            self.subject.add(mention.meaning)  # "which is the red one"
            self.subject.tokens += [token for token in mention.tokens if token.tag == "other"]
        elif follows_of and self.subject and mention.has("other") and mention.is_plural:
            # In "the leftmost of the rest", the rest is what the sentence left before this pick.
            said.mentions.insert(said.mentions.index(self.subject), mention)
            self.clause.append(mention)
            self.subject = mention
        elif mention.has("other") and not all(each.is_bare or each.is_plural for each in self.clause):
            raise NotUnderstood(mention.tokens, SECOND_OBJECT)
        elif fronted and not fronted.meaning.sides:  # "behind the cube, two things match"
            said.mentions, self.clause = [], []
            self._open(mention).add(fronted.meaning)
        else:
            self._open(mention)
        if mention.has("same") and not mention.is_plural and cursor.sees(f"of {_ONE_OBJECT}"):
            self._read_compared_landmark()  # "the twin of the red cube"

    def _read_inner(self, opening: list[Token], alone: bool = False) -> Mention:
        """Read the reference that follows `opening`. With `alone`, that is its noun phrase and nothing more."""
        cursor = self.cursor
        phrase = Mention(cursor.sees(NOUN_PHRASE))
        if not phrase.tokens:
            raise NotUnderstood([*opening, *cursor.sees(".")], "which names no object")
        if alone or phrase.has("other", "it"):
            mention = self._read_noun_phrase()
            return Mention(mention.tokens, checked(mention.meaning, mention.tokens))
        inner = _Reader(cursor, is_inner=True)
        mention = inner.read()
        self.said.compared += inner.said.compared
        was_added_to = mention.meaning.relations or (mention.meaning.sides and not phrase.has("side"))
        if was_added_to and self.subject and opening[0].tag not in ("not", "except"):
            cursor.guesses.append(f'What follows "{words_of(phrase.tokens)}" was taken to describe it.')
        return mention

    # Words that link

    def _read_joint(self) -> bool:
        """Read punctuation, a conjunction or a verb, which decide what the next words are about."""
        if tokens := self.cursor.take("comma|stop|and|but|or"):
            self._refuse_a_waiting_denial()
            self._read_conjunction(tokens[0])
        elif tokens := self.cursor.sees(f"(?<=one|thing|noun) ask {_ONE_OBJECT}"):  # "the thing touch the cube"
            raise NotUnderstood(tokens, _NO_RELATION)
        elif tokens := self.cursor.take("ask"):
            self.clause, self.subject = [], None
        elif (tokens := self.cursor.take("is|has")) and (tokens[0].tag == "is" or tokens[0].words == "has"):
            self._pass_over_a_plural()
        return bool(tokens)

    def _pass_over_a_plural(self) -> None:
        """Find the subject of a singular verb. In "which of the cubes is red", that is not the cubes."""
        compared, subject = self.said.compared, self.subject
        singular = next((each for each in reversed(self.clause) if not each.is_plural), None)
        if singular and singular is not subject:
            self.subject, singular.compared_from = singular, len(compared)
        elif subject and subject.has("things", "nouns") and not self.cursor.sees(f"not? the? {CUE}"):
            self.subject = None

    def _read_conjunction(self, joint: Token) -> None:
        cursor = self.cursor
        if joint.tag == "or" and not cursor.sees(f"(of|to|the|a|has|with)* {_COMPARING}"):
            if not self.has_just_denied:
                raise NotUnderstood(cursor.tokens[max(0, cursor.place - 2) : cursor.place + 2], "which offers a choice")
            self.denial = [joint._replace(tag="not")]  # "neither red nor a cube"
        elif joint.tag == "but" and self.subject and self.subject.has("a", "all") and cursor.sees(NOUN_PHRASE):
            self._read_exclusion([joint])  # "any cube but the red one"
        elif self.said.compared:
            self.said.compared.append(joint)
        if joint.tag == "stop" or (joint.tag == "comma" and not cursor.sees(f"that|with|value|and|{_A_COMPARISON}")):
            self.clause, self.subject = [], None
        elif cursor.sees(NOUN_PHRASE):
            self.clause = []

    def _read_preposition(self) -> bool:
        """Pass over a word that only links others. It may bring in a group, but never another object."""
        cursor = self.cursor
        if cursor.sees("as other") or (
            self.said.compared and cursor.sees(f"as {NOUN_PHRASE}|(of|to|with) (a|only)* other")
        ):
            self._read_compared_landmark()
            return True
        follows_a_request, links = cursor.follows("ask"), cursor.take("of|to|with|between|as|that|the|a|all")
        if not links or follows_a_request or links[0].tag in ("that", "the", "a", "all"):
            return bool(links)
        if links[0].tag == "of" and not cursor.sees("[^stop]"):
            raise NotUnderstood(links, "which nothing follows")
        following, singular = Mention.of(cursor.sees(NOUN_PHRASE)), [each for each in self.clause if not each.is_plural]
        if following.is_plural or cursor.sees(f"{NOUN_PHRASE} and {NOUN_PHRASE}"):
            picks_between = links[0].tag == "between" and any(
                each.meaning.sides or each.has("which") for each in singular
            )
            is_accounted_for = links[0].tag == "of" or not singular or following.has("same") or picks_between
        else:
            is_accounted_for = not following.tokens or (following.is_bare and not singular)
        if not is_accounted_for:
            raise NotUnderstood([*links, *following.tokens], _NO_RELATION)
        return True

    # Negation and exclusion

    def _read_denial(self) -> bool:
        cursor = self.cursor
        if tokens := cursor.take("not"):
            self.denial = [] if self.denial else tokens
        elif tokens := cursor.take(f"except (?={_A_COMPARISON}|to attribute)"):  # "identical except in color"
            self.said.compared += tokens
        elif tokens := cursor.take("except|partner"):
            self._refuse_a_waiting_denial()
            if tokens[0].tag == "partner":
                self._open(Mention([Token("other"), *tokens]))
            self._read_exclusion(tokens)
        elif tokens := cursor.take("aside"):
            if not self.clause or (len(self.clause) > 1 and self.clause[-1].has("the", "number")):
                raise NotUnderstood(tokens, UNCLEAR_DENIAL)
            self.said.excluded.append(self.clause.pop())
            self.said.mentions.remove(self.said.excluded[-1])
            self.subject = None
        return bool(tokens)

    def _read_exclusion(self, opening: list[Token]) -> None:
        cursor, subject = self.cursor, self.subject
        if tokens := cursor.take(f"value+ (?!value|{HEAD})"):  # "other than red"
            return self._subject().add(negation(Mention.of(tokens).meaning))
        # In "the one that is not a cube on the left", the place is not the cube's.
        excluded = self._read_inner(opening, alone=not cursor.sees("all? the|one|them|side"))
        if subject and opening[0].words == "no" and cursor.sees("is|has"):  # "the cube that no ball is behind"
            raise NotUnderstood([*opening, *excluded.tokens], SECOND_OBJECT)
        cursor.take("aside")
        self.has_just_denied = True
        if excluded.is_bare and excluded.has("other") and excluded.meaning.quantifier == "the":
            return  # "the left one, not the other"
        if subject and opening[0].tag == "not" and not excluded.has("the") and not excluded.is_bare:
            subject.add(negation(excluded.meaning))  # "two things that are not cubes"
        else:
            self.said.excluded.append(excluded)

    def _spent_denial(self) -> list[Token]:
        denial, self.denial, self.has_just_denied = self.denial, [], bool(self.denial)
        return denial

    def _refuse_a_waiting_denial(self) -> None:
        if self.denial:
            raise NotUnderstood(self.denial, UNCLEAR_DENIAL)

    # Relations

    def _read_landmark(self, subject: Mention, opening: list[Token]) -> Mention:
        """Read a landmark. "It" and "them" stand for all that the sentence said before it came to `subject`."""
        cursor, said, phrase = self.cursor, self.said, self.cursor.sees(NOUN_PHRASE)
        if len(phrase) != 1 or not (phrase[0].tag == "it" or phrase[0].words == "them"):
            return self._read_inner(opening)
        cursor.take(".")
        place, start = said.mentions.index(subject), subject.compared_from
        turns_to_subject = place and subject.tokens and self.clause == [subject]  # a new clause, about a new object
        earlier = Statements(said.attributes, True, said.mentions[:place], said.compared[:start], said.excluded)
        self.said = Statements(said.attributes, said.is_inner, said.mentions[place:], said.compared[start:])
        self.clause, subject.compared_from = [subject], 0
        landmark = earlier.joined(cursor.tokens[self.start : cursor.place])
        agrees = landmark.is_plural == (phrase[0].tag == "them")
        if landmark.is_bare or earlier.compared or not (turns_to_subject and agrees):
            raise NotUnderstood([*opening, *phrase], "since it is not clear what that stands for")
        return landmark if landmark.is_plural else Mention(landmark.tokens, replace(landmark.meaning, quantifier="the"))

    def _read_relation(self, link: Token) -> None:
        cursor, follows_a_subject = self.cursor, self.subject is not None
        subject, is_denied, kind = self._subject(), bool(self._spent_denial()), link.value or "beside"
        if link.words.startswith(("on ", "at ")) and cursor.take("them (?!value|noun|nouns|things|number|with)"):
            landmark = Mention([Token("other")])  # "the one on the left of them"
        else:
            landmark = self._read_landmark(subject, [link])
        self.has_just_denied = is_denied and not cursor.sees(f"or {NOUN_PHRASE}")
        if side := side_among(link, subject, landmark, follows_a_subject):
            if landmark.meaning.comparison:
                cursor.guesses.append(f'"{link.words.capitalize()}" was taken to pick one of the two.')
            self.said.mentions.append(Mention([Token("them")], landmark.meaning))
            place = Meaning(sides=(side,), places=() if link.only_ranks else (side,))
            return subject.add(negation(place) if is_denied else place)
        if landmark.is_bare or (kind not in OPPOSITES and (is_denied or landmark.meaning.quantifier != "the")):
            raise NotUnderstood([link, *landmark.tokens], NO_LANDMARK)
        if link.tag == "beside":
            cursor.guesses.append(f'"{link.words.capitalize()}" was read as "near, and nearest to".')
        subject.add(Meaning(relations=(Relation(kind, landmark.meaning, is_denied),)))

    def _read_late_landmark(self) -> bool:
        """Read a relation whose words come in another order than "the cube in front of the ball"."""
        cursor, subject = self.cursor, self.subject
        if subject is None or self.denial:
            return False
        if tokens := cursor.take("with the? other one? that? is? (side|place|relation it)"):
            side = tokens[-2 if tokens[-1].tag == "it" else -1]  # "the one whose partner is nearer"
            subject.add(negation(checked(said_by(side._replace(tag="side")), tokens)))
        elif tokens := cursor.take(f"(with|has) (?={NOUN_PHRASE} that? is? relation it)"):
            landmark = self._read_inner(tokens, alone=True)  # "the cube with a ball behind it"
            link = cursor.take("that? is? relation it")[-2]
            if link.value not in OPPOSITES or landmark.is_bare:
                raise NotUnderstood([*landmark.tokens, link], NO_LANDMARK)
            subject.add(Meaning(relations=(Relation(OPPOSITES[link.value], landmark.meaning),)))
        elif len(subject.meaning.sides) == 1 and (links := cursor.sees(f"(to|of) (?={_ONE_OBJECT})")):
            kinds = filter(None, (_DISTANCES.get(f"{token.words} {links[0].words}") for token in subject.tokens))
            if kind := next(kinds, None):  # "the closest cube to the ball"
                tokens = cursor.take(".")
                subject.change(sides=())
                self._read_relation(links[0]._replace(value=kind))
        return bool(tokens)

    def _sees_a_compared_landmark(self) -> bool:
        """Say whether the comparison goes on to name another object, as in "shares its color with the cube"."""
        phrase = Mention(self.cursor.sees(f"(of|to|with)? (?=the|a|all|other|it) {NOUN_PHRASE}"))
        if not phrase.tokens or phrase.has("same", "different") or self.subject is None or self.subject.is_plural:
            return False
        return not phrase.is_plural or phrase.has("other") or phrase.tokens[0].words in ("from", "to", "with")

    def _read_compared_landmark(self) -> None:
        cursor = self.cursor
        singular = (each for each in reversed(self.said.mentions) if not each.is_plural)
        subject = self.subject = self.subject or next(singular, None) or self._open(Mention())
        link = cursor.take("as|of|to|with")
        landmark = self._read_landmark(subject, link or self.said.compared[-1:])
        cursor.take("'s")
        while more := cursor.take(_AFTER_A_LANDMARK):
            self.said.compared += more
        self.said.compare(subject, landmark)

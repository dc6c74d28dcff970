"""Decides whether a reply declines, which is to say that there is nothing to point at. An unreadable reply does not.

Words decline when they deny that the object exists, is in the picture, fits the text or can be found. A negation that
only describes an object, as in "the cup with no handle" or "the man who is not smiling", does not. The rule knows
English and Chinese.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .finding import DEEPEST_NESTING, four_numbers, json_and_text, plain_answer
from .names import plain_name

DECLINING_STATUSES = (
    *("no match", "ambiguous", "not understood", "declined", "unanswerable"),
    *("not found", "not present", "not visible", "absent", "no object", "no target"),
)

# The patterns read text in lower case, with single spaces and with contractions spelled out.
_WORD = r"[\w'-]{1,20} "
_PICTURE = r"(?:image|picture|photo|photograph|scene|frame|shot|screenshot|screen|page|view|visual|depiction)"
_SOFTENERS = (
    r"(?:(?:actually|really|currently|clearly|even|anywhere|seem|seems|appear|appears|look|like|to|be|been"
    r"|able|possible|manage) ){0,4}"
)
_OPENS_CLAUSE = (
    r"(?:^\W{0,9}|[.!?:;,(>—] ?"
    r"|\b(?:but|and|so|because|since|as|that|while|although|though|sorry|afraid|unfortunately|however) )"
)
_NOT_IN_A_DESCRIPTION = r"(?<!who )(?<!that )(?<!which )"
# "No doubt", "nothing but" and "no other" introduce an answer.
_IDIOM = r"(?!(?:doubt|problem|worries|wonder|need|question|matter|mistaking|other|else|but|more than|less than)\b)"
_NOTHING = rf"(?:no|zero|(?<!\d\.)0(?= [a-z])|nothing|nobody|none|neither) {_IDIOM}"
_SHOW = r"(?:show|showcase|contain|include|depict|feature|display|capture|have|has|hold)s?"
_FIND = r"(?:see|find|found|locate|spot|detect|identify|observe|notice|recogni[sz]e|make out|pinpoint|discern|confirm)"
_IS_THERE = (
    r"(?:present|visible|apparent|evident|available|applicable|detectable|identifiable|discernible|there|here|exists?"
    r"|found|seen|shown|pictured|depicted|featured|displayed|included|detected|identified|observed|spotted"
    r"|located(?! \w)|in (?:sight|view|frame)|(?:in|part of) this"
    rf"|(?:in|within|inside|on|part of) (?:the|this|that|your) (?:{_WORD}){{0,2}}{_PICTURE}(?!'s))"
)
_DENIALS = [
    # The whole reply is a word for nothing.
    r"^\W{0,9}(?:json )?(?:no|(?:(?:null|nil|nan),? ?){1,4}|n/a|nothing|false|\[[\[ \]]{0,4}\]|\{ ?\})\W{0,9}$",
    r"^\W{0,9}(?:(?:object|target|element) )?missing\W{0,9}$",
    # Something does not exist: "No umbrella is visible", "there appears to be no cube", "I see nothing like that".
    rf"{_OPENS_CLAUSE}{_NOTHING}\w",
    rf"\bthere (?:{_WORD}){{0,4}}?(?:is|are|was|were|be|exists?) (?:\w{{1,12}}ly )?(?:{_NOTHING}|not (?!only|just))",
    r"\bthere (?:does|do|did) not (?:seem|appear|look)\b",
    rf"\b(?:{_FIND}s?|shows|detected|returned|yield(?:s|ed)|reveal(?:s|ed)|(?:turned|came) up) "
    rf"(?:{_NOTHING}|(?:nothing|empty)\b(?! but))",
    r"\bno (?:such|match|matching|matches|objects?|pairs?|two|unique|single|box|bounding|answer|target|valid)\b",
    rf"\bnothing (?:{_WORD}){{0,4}}(?:match|fit)",
    # The picture lacks it: "the photo does not show an umbrella", "this image contains no people".
    rf"\b(?:{_PICTURE}|it|this) (?:{_WORD}){{0,2}}(?:(?:does|do|did) not|fails) {_SOFTENERS}{_SHOW}\b",
    rf"\b{_PICTURE} (?:{_WORD}){{0,3}}(?:{_SHOW} {_NOTHING}|lacks|(?:is|be) missing|(?:devoid|void|empty) of)",
    rf"\b{_PICTURE} (?:is|of (?:{_WORD}){{1,3}}?) ?without (?:any|an?)\b",
    # Something else is there: "I only see cats, not a dog".
    rf"(?:\bi (?:only )?see|\b{_PICTURE} (?:only )?{_SHOW}|\bthere (?:is|are)) [^.]{{1,60}}, (?:but )?not (?:an?|any) ",
    # It is not there: "the umbrella is not visible", "it does not seem to be in the photo", "it is absent".
    rf"(?<!who is )(?<!that is )\bnot {_SOFTENERS}{_IS_THERE}\b",
    rf"{_NOT_IN_A_DESCRIPTION}\b(?:does|do|did) not {_SOFTENERS}"
    r"(?:appear(?! to| \w+ing)|match|fit|contain|single out)\b",
    rf"{_NOT_IN_A_DESCRIPTION}\b(?:does|do) not {_SOFTENERS}(?:correspond to|refer to|apply to|describe) any",
    rf"{_NOT_IN_A_DESCRIPTION}\b(?:is|are) not (?:among|one of) (?:the|them|those|these)\b",
    r"\b(?:absent|absence of|non-?existent|nowhere)\b",
    rf"{_NOT_IN_A_DESCRIPTION}\b(?:is|are) (?:off[ -](?:screen|camera|frame)|hidden from (?:view|sight))\b",
    r"\b(?:is|are|be) missing\b(?! (?:an?|its|his|her|their|one|two|some)\b)",
    rf"\b(?:is|are|be) (?:out of|outside(?: of)?) (?:the |this )?(?:{_PICTURE}|sight)\b",
    # The model cannot find it: "I could not locate one", "unable to find it".
    rf"(?:\b(?:i|we) (?:{_WORD}){{1,2}}|\bcan |\bcould |(?:^|\bbut )(?:do |did )?)not {_SOFTENERS}"
    rf"(?:{_FIND}|seeing|finding)\b",
    rf"\b(?:(?:can|could) not|unable to|not able to|not possible to|impossible to|fail(?:ed)? to) (?:{_WORD}){{0,2}}"
    rf"(?:{_FIND}|identif|determin|locat|tell|answer|provide|give|point)",
    rf"\bi (?:do not (?:think|believe)|doubt) (?:that )?(?:there|(?:the|this) {_PICTURE} {_SHOW})\b",
    # Nothing fits, or several things do.
    r"\b(?:none|neither|ambiguous|unanswerable|declined?|not understood|not unique)\b",
    rf"\b(?:more than one|multiple|several) (?:(?:{_WORD})?(?:pair|match|candidate)|objects? (?:match|fit))",
    # The same in Chinese. 无 also starts ordinary words, such as those for drone, wireless and sleeveless.
    r"没有|不存在|不包含|[找看]不[到见]|[未没]能?(?:找到|发现|检测|看到|见|出现)|不在[图画照]|无法|(?:^|[中里内上并])无(?![人线袖色])",
]
_DENIES = re.compile("|".join(_DENIALS))
_REPORTS_A_FAULT = re.compile(
    rf"\W{{0,9}}(?:{_WORD}){{0,3}}\w{{0,30}}(?:error|exception|traceback)\b(?!.{{0,40}}\b(?:object|target|match))"
)
"""Matches a program's message that was stored in place of a reply, such as "Error 404: model not found"."""
_CONTRACTIONS = {"can't": "can not", "cannot": "can not", "n't": " not", "there's": "there is", "i'm": "i am"}
_SPECIAL_TOKEN = re.compile(r"<\|\w{1,30}\|>|</?(?:s|eos|pad|b?box|points?|end_of_\w{1,20})>")
_EMPTY_BOX_TOKENS = re.compile(r"<(?:b?box|points?|\|(?:box_start|begin_of_box|det)\|)>[\[\] ]{0,6}<")

_KEY_OF_ANSWERS = re.compile(r"\w*box\w*|\w*answer|points?(?:2d)?|coordinates")
_KEY_OF_FINDINGS = re.compile(r"\w*(?:objects|detections|results|predictions|matches|instances|regions|targets)")
_KEY_OF_PRESENCE = re.compile(r"(?:is|object|target)?(?:found|exists?|present|detected|visible)")
_KEY_OF_STATUS = re.compile(r"status|(?:final)?answer|result")
_FIELD_IN_TEXT = re.compile(r"\b(\w{1,30})[\"']? ?[:=] ?[\"']?([a-zA-Z_ ]{2,20})")
"""Matches a field of a reply that is not JSON, as in `'status': 'no match'` or `found=False`."""
_KEY_OF_THINKING = re.compile(r"think|thought|reasoning")


def _words(text: str) -> str:
    return " ".join(text.lower().replace("_", " ").replace("\u2019", "'").split())


def is_declining_status(status: object) -> bool:
    """Say whether a status, such as "no match" or `NOT_FOUND`, means that there is nothing to point at."""
    return isinstance(status, str) and _words(status) in DECLINING_STATUSES


def _field_declines(name: object, value: object) -> bool:
    if _KEY_OF_PRESENCE.fullmatch(plain_name(name)):
        return value is False or (isinstance(value, str) and _words(value) in ("false", "no"))
    return bool(_KEY_OF_STATUS.fullmatch(plain_name(name))) and is_declining_status(value)


def withdraws_its_answer(reply: Any) -> bool:
    """Say whether a reply declines although it may hold a box.

    It does so by a `status` such as "no match", by a field such as `"found": false`, or by a box of zeros.
    """
    answer = plain_answer(reply)
    if isinstance(answer, str):
        parsed = [piece for piece in json_and_text(answer) if not isinstance(piece, str)]
        answer = parsed[-1] if parsed else dict(_FIELD_IN_TEXT.findall(answer))
    if isinstance(answer, list) and answer:
        answer = answer[0]
    if isinstance(answer, Mapping) and any(_field_declines(name, value) for name, value in answer.items()):
        return True
    return set(four_numbers(reply) or ()) in ({0}, {-1})


def _text_declines(text: str) -> bool:
    if _EMPTY_BOX_TOKENS.search(text):
        return True
    words = _words(_SPECIAL_TOKEN.sub(" ", text).replace("*", "").replace("\n", " . "))
    for contraction, spelled_out in _CONTRACTIONS.items():
        words = words.replace(contraction, spelled_out)
    return not _REPORTS_A_FAULT.match(words) and bool(_DENIES.search(words.replace("```json .", "")))


def _telling_values(fields: Mapping[Any, Any]) -> list[Any]:
    """Return the values of a JSON object that hold its answer. Other empty fields, such as `error`, say nothing."""
    by_name = {plain_name(name): value for name, value in fields.items()}
    if answers := [value for name, value in by_name.items() if _KEY_OF_ANSWERS.fullmatch(name)]:
        return answers
    if findings := [value for name, value in by_name.items() if _KEY_OF_FINDINGS.fullmatch(name)]:
        return findings
    if list(by_name.values()) == [[]]:
        return [[]]
    return [value for name, value in by_name.items() if value and not _KEY_OF_THINKING.search(name)]


def _says_no(reply: Any, depth: int) -> bool:
    if depth > DEEPEST_NESTING:
        return False
    reply = plain_answer(reply)
    if isinstance(reply, str):
        parsed = [piece for piece in json_and_text(reply) if not isinstance(piece, str)]
        return _text_declines(reply) or any(_says_no(piece, depth + 1) for piece in parsed)
    if isinstance(reply, Mapping):
        return not reply or any(_says_no(value, depth + 1) for value in _telling_values(reply))
    if isinstance(reply, list | tuple):
        return all(_says_no(item, depth + 1) for item in reply)
    return reply is None


def declines(reply: Any) -> bool:
    """Say whether a reply declines: by None, an empty list, a box of zeros, a status, or words to that effect.

    Words beside a box do not decline, because the model has still pointed at something.

    >>> declines("The picture doesn't show an umbrella."), declines("The cup with no handle.")
    (True, False)
    """
    if withdraws_its_answer(reply):
        return True
    return four_numbers(reply) is None and _says_no(reply, 0)

"""Finds the places where a reply marks an answer: boxes, tags, #### and "the answer is"."""

import dataclasses
import re
from typing import Literal

from jaxrefl.verifiers import notation, prose, unit_names

LONGEST = 2000  # In characters. With this limit and the next, a degenerate reply is cheap.
_MOST_MARKS = 24

_BOX = re.compile(r"\\(?:boxed|fbox|framebox)\b\s*")
_GOES_ON = re.compile(r"\d|\n[ \t]*+\w")
_INNER_BOX = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*+)\}")
_TAGS = [
    re.compile(
        r"<(?:final_)?answer>((?:(?!<(?:final_)?answer>).)*?)</(?:final_)?answer>",
        re.DOTALL | re.IGNORECASE,
    ),
    # #### also begins a Markdown heading, so it counts on the last line, or before a number alone.
    re.compile(r"(?<!#)####(?!#)[ \t]*+(?:([^\n]{0,2000}+)\s*+\Z|(-?\$?[\d,./]*\d)[ \t]*\n)"),
    re.compile(r'"(?:final_)?answer": ?(?:"([^"\n]*)"|(-?[\d.]+))(?=\s*[,}])'),
    # A number that opens the reply, and is then explained.
    re.compile(
        r"\A\**(-?\$?\d[\d,./]*+)\**(?=\s+\**Explanation\b| is the (?:correct )?answer[,.])"
    ),
]
_PHRASE = re.compile(
    r"""(?: \b(?:answers?(?:\ to\ (?:the|this|your)\ (?:question|problem))?
             | (?:correct|right|best)\ (?:option|choice))
        \**(?:(?:,\ \w+,)?\s(?:is|are|(?:would|will|should|must)\ be)\b:?|\ ?[:=]|\ [-—](?=\ ))
      | ^[#* ]{0,8}(?:final\ )?answer\**[ \t]*(?=\n)
      | 答案[是为]?[:\uff1a]? )
    (?:\*\*(?=\s|:))?:?""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
# "I hope this answer is helpful" speaks about an answer and gives none.
_COMMENT = re.compile(
    r"(?:(?:also|indeed|therefore|very|not) )?(?:correct|right|helpful|clear|easy|simple|valid"
    r"|unique|consistent|reasonable|accurate|based|rounded|verified|confirmed|obtained|found"
    r"|supported|given|shown|as|in (?:the|its|simplest|lowest)|above|below|see)\b(?! ?\$?\d)"
)
_MARKDOWN_LIST = re.compile(r"(?: *(?:[-*]|\d\.) +\S.*(?:\n|\Z))+")
_MORE_LINES = re.compile(
    r"(?:[ \t]*\n[-* ]*(?:-?\d[\d.,/]*(?<!\.)|\(?[A-Z]\)?)[ \t]*(?=\n|\Z))+|(?:\n[A-Z][a-z]+$){2,}",
    re.MULTILINE,
)
_MARKUP = re.compile(r"\\[()\[\]]|\\q?quad|\\\\|\\[,;! ]|[$*&]")
# Other scales are left out, since a question may well ask "How many dozen?".
_SCALE = re.compile(r"(?:thousand|[mb]illion)\b(?!-)|\\(?:times|cdot) ?10\^(?:\{-?\d+\}|\d)")


@dataclasses.dataclass(frozen=True)
class Mark:
    """An answer that a reply marks.

    Attributes:
      text: the answer. That of a box which never closes is empty.
      kind: "tag" stands for `<answer>`, `####`, JSON's "answer" and a number that opens the reply.
      start: where a box or a tag starts in the reply, or where a phrase ends.
      end: where the answer ends.
      unit: what follows a box or a tag and belongs to its value, such as "km", "%" or "million".
      line: after a phrase, the whole rest of the line, of which `text` is the first sentence.
      is_comment: whether it seems to speak about an answer, as "this answer is correct" does.
    """

    text: str
    kind: Literal["box", "tag", "phrase"]
    start: int
    end: int
    unit: str = ""
    line: str = ""
    is_comment: bool = False


def boxes(reply: str) -> list[Mark]:
    """The boxes of `reply`, in order. A box inside another is part of the outer one's text."""
    found: list[Mark] = []
    for box in list(_BOX.finditer(reply))[-_MOST_MARKS:]:
        if found and box.start() < found[-1].end:
            continue
        if reply.startswith("{", box.end()):
            end = notation.group_end(reply, box.end())
            text = _INNER_BOX.sub(r"\1", reply[box.end() + 1 : end - 1]) if end else ""
        else:
            text = re.split(r"[\s$]", reply[box.end() :], maxsplit=1)[0]
            end = box.end() + len(text)
        end = end or box.end()  # It never closes.
        found.append(Mark(notation.trimmed(text), "box", box.start(), end, _unit_at(reply, end)))
    # An empty box, as in "I put it in \boxed{}", undoes neither another box nor what follows it.
    filled = [box for box in found if box.text or reply[box.end - 2 : box.end] != "{}"]
    return filled or [box for box in found if not _GOES_ON.search(reply, box.end)]


def _unit_at(reply: str, position: int) -> str:
    """The percent sign, or the scale and the unit, that start at `position`. Else ""."""
    line = plain(reply[position : position + 60].partition("\n")[0]).strip()
    if re.match(r"\\?%|percent\b", line):
        return "%"
    scale = _SCALE.match(line)
    unit, rest = unit_names.leading(line[scale.end() if scale else 0 :])
    is_whole = not re.match(r"\s*[\\^/_=+(\d{-]", rest)
    return line.removesuffix(rest) if unit and is_whole else scale[0] if scale else ""


def tags(reply: str) -> list[Mark]:
    found = sorted((m for tag in _TAGS for m in tag.finditer(reply)), key=re.Match.start)
    return [
        Mark(unwrapped(m[m.lastindex or 0]), "tag", *m.span(), unit=_unit_after_tag(m))
        for m in found[-_MOST_MARKS:]
    ]


def _unit_after_tag(tag: re.Match[str]) -> str:
    return _unit_at(tag.string, tag.end()) if tag[0].endswith(">") else ""


def phrases(reply: str) -> list[Mark]:
    found = []
    for phrase in list(_PHRASE.finditer(reply))[-_MOST_MARKS:]:
        rest = reply[phrase.end() : phrase.end() + LONGEST]
        start = phrase.end() + len(rest) - len(rest.lstrip())
        rest = re.split(r"</answer>|<\|", rest.lstrip(), maxsplit=1)[0]
        length = prose.sentence_end(notation.masked(rest))
        length += rest[length : length + 1] in ("$", ")", "]")  # The stop was inside a formula.
        text = unwrapped(prose.without_remark(rest[:length]))
        if more := _MORE_LINES.match(rest, length):
            text = ", ".join([text, *more[0].split()])
        is_steps = False
        if "\n" in reply[phrase.end() : start] and (listed := _MARKDOWN_LIST.match(rest)):
            entries = [unwrapped(line.split(maxsplit=1)[1]) for line in listed[0].splitlines()]
            text, length = ", ".join(entries), len(listed[0].rstrip())
            is_steps = any(len(entry.split()) > 3 for entry in entries)
        before = reply[max(0, phrase.start() - 5) : phrase.start()].lower()
        is_comment = is_steps or bool(_COMMENT.match(text)) or before in ("this ", "that ")
        line = unwrapped(rest.partition("\n")[0])
        text = "" if is_steps else text
        found.append(Mark(text, "phrase", phrase.end(), start + length, "", line, is_comment))
    return found


def plain(text: str) -> str:
    """The words of a piece of a reply, which may begin or end inside a formula."""
    return re.sub(" +", " ", _MARKUP.sub(" ", notation.without_styles(text, " ").replace("~", "")))


def unwrapped(text: str) -> str:
    """`text`, trimmed, and without its delimiters if it is one formula."""
    text = notation.trimmed(text)
    formula = next(notation.formulas(text), None) if len(text) <= LONGEST else None
    if formula and (formula.start, formula.end) == (0, len(text)):
        return notation.trimmed(formula.text)
    return text

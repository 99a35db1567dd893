"""Puts transcripts before a judge, inside tags that the transcripts cannot contain.

As with MIME's boundaries, the text is never escaped. Instead the tags get a suffix that it lacks.
"""

import dataclasses
import functools
import hashlib
import html
import itertools
import re
import unicodedata
from collections.abc import Iterator, Mapping

from jaxrefl import prompts
from jaxrefl.episodes import Episode
from jaxrefl.messages import Message
from jaxrefl.quoting import Text, joined, spared

_ROLES = ("system", "user", "assistant", "tool")
_SOMETHING_LIKE_A_TAG = re.compile(r"<\s*/|<\w|&#|" + r"[\W_]*".join("verdict"))


@dataclasses.dataclass(frozen=True)
class _Part:
    """A message of a transcript. If it is `spare`, it may be shortened to fit the context."""

    tag: str
    text: Text
    spare: bool

    @property
    def words(self) -> str:
        """The text without the marks of its pictures, which the judge does not read as tags."""
        return "".join(x for x in joined([self.text]).parts() if isinstance(x, str))


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """What a judge is shown.

    Attributes:
      episode: the one that the verdict is about.
      shown: the transcripts in their order, by the names of their tags.
      notes: a template for what the judge is told beside each.
    """

    episode: Episode
    shown: Mapping[str, Episode]
    notes: str = ""

    def wrap(self, name: str, text: str) -> str:
        """`text` between this case's tags of that name."""
        return f"<{name}{self._suffix}>{text}</{name}{self._suffix}>"

    def find(self, text: str, *names: str) -> list[tuple[str, str]]:
        """The name and content of each pair of this case's tags in `text`, in order."""
        return [(match[1].lower(), match[2]) for match in self._pairs(*names).finditer(text)]

    def without(self, text: str, name: str) -> str:
        """`text` without each pair of this case's tags of that name."""
        return self._pairs(name).sub("", text).strip()

    def message(self, before: str, after: str) -> Message:
        """The transcripts between two texts. What the model itself wrote is never shortened."""
        lines: list[Text] = [before]
        for name, parts in self._parts.items():
            lines += ["", f"<{name}{self._suffix}>"]
            for part in parts:
                tag = f"{part.tag}{self._suffix}"
                lines += [f"<{tag}>", spared(part.text, part.spare), f"</{tag}>"]
            lines.append(f"</{name}{self._suffix}>")
        return joined([*lines, "", after], "\n")

    def _pairs(self, *names: str) -> re.Pattern[str]:
        name, suffix = "|".join(map(re.escape, names)), self._suffix
        content = f"(?:(?!<(?:{name}){suffix}>).)*?"
        pattern = rf"<({name}){suffix}>({content})</\1{suffix}>"
        return re.compile(pattern, re.DOTALL | re.IGNORECASE | re.ASCII)

    @functools.cached_property
    def _parts(self) -> dict[str, list[_Part]]:
        return {name: list(_parts(episode, self.notes)) for name, episode in self.shown.items()}

    @functools.cached_property
    def _suffix(self) -> str:
        """The tags' suffix. Small judges cannot copy one, so a text with no tags gets none."""
        text = "\n".join(part.words for parts in self._parts.values() for part in parts).lower()
        if not any(map(_SOMETHING_LIKE_A_TAG.search, (text, _as_it_may_be_quoted(text)))):
            return ""
        digest = hashlib.sha256(text.encode(errors="replace"))
        while (suffix := digest.hexdigest()[:6]) in text:
            digest.update(b".")
        return f"-{suffix}"


def _parts(episode: Episode, notes: str) -> Iterator[_Part]:
    """The plain transcript: no guidance that a retry was given, and no reasoning blocks."""
    if tools := [*itertools.chain.from_iterable(message.tools for message in episode.opening)]:
        yield _Part("tools", "\n".join(tools), spare=True)
    yield from (_part(message, spare=False) for message in episode.opening)
    for turn in episode.turns:
        yield _Part("assistant", turn.reply, spare=False)
        yield from (_part(message, spare=True) for message in turn.observation)
    if notes:
        yield _Part("notes", prompts.fill(notes, episode), spare=False)


def _part(message: Message, spare: bool) -> _Part:
    return _Part(message.role if message.role in _ROLES else "user", message, spare)


def _as_it_may_be_quoted(text: str) -> str:
    """A model that repeats a text may undo its entities, wide letters and invisible characters."""
    # `html.unescape` raises on a long enough number, and numeric entities are caught as they are.
    plain = unicodedata.normalize("NFKC", html.unescape(text.replace("&#", "")))
    return "".join(c for c in plain.casefold() if unicodedata.category(c) != "Cf")

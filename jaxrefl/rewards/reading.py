"""Rows that read a scalar head, or the likelihood of a text, at chosen places of a chat.

Each position of a row reads the model's output just before its token. So to read the head after
some ids, a span has those ids as its context, followed by one placeholder token.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrefl.acting import Actor
from jaxrefl.episodes import Episode
from jaxrefl.errors import UserError, require
from jaxrefl.messages import Chat, Message
from jaxrefl.rows import Row, Span

LINES = r"\n+"
SENTENCES = r"(?<=[.!?])\s+|\n+"
CLAUSES = r"(?<=[.!?,;:])\s+|\n+"
_FEATURES_AT_ONCE = 64  # Rows. The host holds a vector for each of their tokens.


class Step(NamedTuple):
    """A step that ends before character `end` of the message of that `turn`."""

    turn: int
    end: int


def split_steps(episode: Episode, split: str) -> list[Step]:
    """The steps that the episode sampled itself: what the regular expression `split` separates.

    Each turn has at least one.
    """
    found = []
    for index, turn in enumerate(episode.turns[episode.pivot :], episode.pivot):
        text = turn.message.content.rstrip()
        ends = {match.start() for match in re.finditer(split, text)} | {len(text)}
        found += [Step(index, end) for end in sorted(ends) if text[:end].strip() or not text]
    return found


def check_split(split: str) -> None:
    try:
        require(not re.fullmatch(split, ""), f"The separator {split!r} matches an empty text.")
    except re.error as error:
        raise UserError(f"The separator {split!r} is no regular expression: {error}.") from None


def last_tokens(actor: Actor, episode: Episode, steps: Sequence[Step]) -> np.ndarray:
    """[K] the index of each step's last token. A turn's last step includes its stop token."""
    form, ends = actor.models[episode.model].chat, []
    for (turn, end), after in zip(steps, [*steps[1:], None], strict=True):
        ids = episode.turns[turn].tokens
        within = form.covering(ids, end - 1, end).stop if after and after.turn == turn else len(ids)
        ends.append(sum(len(t.logp) for t in episode.turns[episode.pivot : turn]) + within - 1)
    return np.array(ends, int)


def readout(actor: Actor, role: str, contexts: Sequence[np.ndarray], **arrays: Any) -> Row:
    """A row with one position after each of `contexts`."""
    form = actor.models[role].chat
    spans = tuple(Span(ids, np.array([form.end_of_turn], np.int32)) for ids in contexts)
    return Row(spans, vocabulary=form.vocabulary).with_arrays(**arrays)


def whole(actor: Actor, role: str, episode: Episode) -> np.ndarray:
    """The ids of the finished chat. The reward is read after them, as in transformers."""
    return actor.models[role].chat.transcript(episode.history())


def prefixes(actor: Actor, role: str, episode: Episode, steps: Sequence[Step]) -> list[np.ndarray]:
    """The ids up to the end of each step."""
    form, turns = actor.models[role].chat, episode.turns
    begun = ((turn, Message("prefill", turns[turn].message.content[:end])) for turn, end in steps)
    return [form.render([*episode.history(turn), start]) for turn, start in begun]


def after_each_token(actor: Actor, role: str, episode: Episode, **arrays: Any) -> Row:
    """A row whose mask has a position after each of the episode's tokens, and none before."""
    own, form = episode.turns[episode.pivot :], actor.models[role].chat
    require(
        all(turn.message.vocabulary == form.vocabulary for turn in own if len(turn.logp)),
        f"The model {role!r} scores single tokens, so it needs the policy's tokenizer.",
    )
    spans = tuple(
        Span(
            form.render(episode.history(i)), np.append(t.tokens, form.end_of_turn).astype(np.int32)
        )
        for i, t in enumerate(own, episode.pivot)
    )
    mask = np.concatenate([np.arange(len(span.tokens)) > 0 for span in spans])
    return Row(spans, vocabulary=form.vocabulary).with_arrays(mask=mask, **arrays)


def said(actor: Actor, role: str, context: Chat, text: str, speaker: str = "assistant") -> Row:
    """A row with `text` as the next message. Only the assistant's has an end-of-turn token."""
    form = actor.models[role].chat
    if speaker == "assistant":
        before = form.render(context)
        span = Span(before, form.continuing(before, text))
    else:
        ids, empty = (form.transcript([*context, Message(speaker, x)]) for x in (text, ""))
        start = _shared(ids, empty)
        span = Span(ids[:start], ids[start : len(ids) - _shared(ids[::-1], empty[start:][::-1])])
    span = dataclasses.replace(span, tokens=span.tokens.astype(np.int32))
    return Row((span,), vocabulary=form.vocabulary)


def fits(actor: Actor, role: str, row: Row) -> bool:
    """Whether `row` fits into the model's context. Rows that are too long are counted."""
    limit = actor.models[role].config.context_length
    if any(len(span.context) + len(span.tokens) - 1 > limit for span in row.spans):
        actor.counts[f"too_long/{role}"] += 1
        return False
    return True


def read(actor: Actor, role: str, rows: Sequence[Row], name: str = "value") -> list[np.ndarray]:
    """`actor.score`, with NaN for a row that is too long for the model."""
    fitting = [row for row in rows if fits(actor, role, row)]
    found = dict(zip(fitting, actor.score(fitting, name, model=role), strict=True))
    width = (actor.models[role].config.width,) if name == "features" else ()
    return [found[row] if row in found else np.full((len(row), *width), np.nan) for row in rows]


def mean_features(actor: Actor, role: str, replies: Sequence[tuple[Chat, str]]) -> np.ndarray:
    """[B, D] the mean last hidden state over each reply and its stop token, after its context."""
    model, means = actor.models[role], []
    for start in range(0, len(replies), _FEATURES_AT_ONCE):
        rows = []
        for context, text in replies[start : start + _FEATURES_AT_ONCE]:
            (span,) = said(actor, role, context, text).spans
            tokens = np.append(span.tokens, model.chat.end_of_turn).astype(np.int32)
            rows.append(Row((Span(span.context, tokens),), vocabulary=model.chat.vocabulary))
        means += [x[1:].mean(axis=0) for x in read(actor, role, rows, "features")]
    return np.array(means, float).reshape(len(replies), model.config.width)


def _shared(a: np.ndarray, b: np.ndarray) -> int:
    """How many ids both start with."""
    count = min(len(a), len(b))
    return int(np.argmin([*(a[:count] == b[:count]), False]))

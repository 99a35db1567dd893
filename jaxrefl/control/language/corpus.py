"""Texts that come with numbers, and the words in them."""

import collections
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from jaxrefl.errors import UserError, require
from jaxrefl.messages import chat

Corpus: TypeAlias = str | os.PathLike | Callable[[], Iterable[Mapping[str, Any]]]
"""Any file that `tasks.load` reads, or a function that gives its rows. Each row has a "text"."""

_MOST_ROWS = 100_000
_MOST_WORDS = 2048


def read(corpus: Corpus, *fields: str) -> tuple[list[str], dict[str, list[np.ndarray]]]:
    """The texts, and for each of `fields` every row's numbers: a list, or a text like "0 2 2"."""
    from jaxrefl import tasks

    data = list(corpus()) if callable(corpus) else corpus
    rows = tasks.load(data, prompt="text", verifier=None, images=None, answer_format=None)
    require(2 <= len(rows) <= _MOST_ROWS, f"A corpus has from 2 to {_MOST_ROWS:,} rows.")
    texts: list[str] = []
    numbers: dict[str, list[np.ndarray]] = {name: [] for name in fields}
    for place, row in enumerate(rows, 1):
        texts.append(chat(row.prompt)[-1].content)
        for name in fields:
            numbers[name].append(_numbers(row.metadata.get(name), f"{name!r} in row {place}"))
    return texts, numbers


def words(text: str) -> list[str]:
    """In lower case, and without the "s" of a plural."""
    found = re.findall(r"[^\W_]+", text.casefold())
    return [word.removesuffix("s") if len(word) > 3 else word for word in found]


def vocabulary(texts: Sequence[str]) -> list[str]:
    counts = collections.Counter(word for text in texts for word in words(text))
    return [word for word, _ in counts.most_common(_MOST_WORDS)]


def bags(texts: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """[N, V] which of the `known` words each text has."""
    places = {word: place for place, word in enumerate(known)}
    found = np.zeros((len(texts), len(known)), np.float32)
    for row, text in zip(found, texts, strict=True):
        row[[places[word] for word in words(text) if word in places]] = 1
    return found


def _numbers(value: Any, label: str) -> np.ndarray:
    try:
        found = [float(x) for x in re.findall(r"[^\s,;()\[\]]+", str(value))]
    except ValueError:
        found = []
    if not found or not all(map(math.isfinite, found)):
        raise UserError(f"The corpus needs a list of numbers for {label}, and has {value!r:.60}.")
    return np.array(found)

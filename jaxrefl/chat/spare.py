"""Shortens a message's `spare` ranges, such as quoted feedback, when a context is too long."""

import dataclasses
from collections.abc import Iterator

from jaxrefl.messages import Message


def ranges(message: Message) -> Iterator[tuple[int, int]]:
    """The message's spare ranges: in order, inside the content, and not overlapping."""
    at = 0
    for start, end in sorted(message.spare):
        start, end = max(start, at), min(end, len(message.content))
        if start < end:
            yield start, end
            at = end


def shorten(message: Message, keep: int) -> Message:
    """`message` with at most `keep` characters in each spare range."""
    content, spare, at = "", [], 0
    for start, end in ranges(message):
        content += message.content[at:start]
        kept = message.content[start : min(end, start + keep)]
        spare.append((len(content), len(content) + len(kept)))
        content, at = content + kept, end
    content += message.content[at:]
    if content == message.content:
        return message
    return dataclasses.replace(message, content=content, spare=tuple(spare), ids=None)

"""Quotes messages within other messages, so that their pictures come along."""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from jaxrefl.messages import IMAGE, Chat, Message, Prompt, chat
from jaxrefl.pictures import Picture

Text: TypeAlias = str | Message
"""A text, or a message for a text that has pictures."""

# It has the length of `IMAGE`, so that spare ranges stay where they are.
_NO_IMAGE = "[image]"


class _Blind(Message):
    """A message whose pictures were left out on purpose, so that nothing puts them back."""


def joined(pieces: Iterable[Text], separator: str = "", role: str = "user") -> Message:
    """One message with the text, the pictures and the spare ranges of all `pieces`."""
    every = list(pieces)
    messages = [piece for piece in every if isinstance(piece, Message)]
    kind = _Blind if _Blind in map(type, messages) else Message
    if images := tuple(picture for message in messages for picture in message.images):
        every = [_marked(Message(role, x) if isinstance(x, str) else x) for x in every]
    spare: list[tuple[int, int]] = []
    shift = 0
    for piece in every:
        if isinstance(piece, Message):
            spare += [(start + shift, end + shift) for start, end in piece.spare]
        shift += len(text_of(piece)) + len(separator)
    return kind(role, separator.join(map(text_of, every)), images=images, spare=tuple(spare))


def quote(pieces: Iterable[Text], separator: str = "\n") -> Text:
    """`pieces` as one value for a template: a plain text, unless they have pictures."""
    whole = joined(pieces, separator)
    return dataclasses.replace(whole, spare=()) if whole.images else whole.content


def question(prompt: Prompt) -> Text:
    """The last message of `prompt`. If all the pictures are in earlier ones, it gets them."""
    messages = chat(prompt)
    return quote(with_pictures_of(messages, (joined(messages[-1:]),)))


def text_of(value: Text) -> str:
    return value if isinstance(value, str) else value.content


def spared(value: Text, is_spare: bool) -> Message:
    """`value` as a piece of which all the text may be shortened, or none."""
    text = text_of(value)
    spare = ((0, len(text)),) if is_spare and text else ()
    if isinstance(value, str):
        return Message("user", text, spare=spare)
    return dataclasses.replace(value, spare=spare)


def pictures_in(messages: Chat) -> tuple[Picture, ...]:
    return tuple(picture for message in messages for picture in message.images)


def with_pictures_of(source: Chat, shown: Chat) -> Chat:
    """`shown` with the pictures of `source`, unless it has some or is `without_pictures`.

    They go to the first user's message that marks a place for one, or else to the first.
    """
    pictures = pictures_in(source)
    if not pictures or any(m.images or isinstance(m, _Blind) for m in shown):
        return shown
    users = [index for index, message in enumerate(shown) if message.role == "user"]
    if not users:
        start = int(bool(shown) and shown[0].role == "system")
        return (*shown[:start], Message("user", "", images=pictures), *shown[start:])
    index = next((index for index in users if IMAGE in shown[index].content), users[0])
    seeing = _marked(dataclasses.replace(shown[index], images=pictures))
    return (*shown[:index], seeing, *shown[index + 1 :])


def without_pictures(context: Chat) -> Chat:
    """`context` with "[image]" in the place of each picture, for a model that is not to see it."""

    def blind(message: Message) -> Message:
        shown = _marked(message) if message.images else message
        fields = {field.name: getattr(shown, field.name) for field in dataclasses.fields(Message)}
        if message.images:
            fields |= {"content": shown.content.replace(IMAGE, _NO_IMAGE), "images": ()}
        return _Blind(**fields)

    return tuple(map(blind, context))


def _marked(message: Message) -> Message:
    """`message` with one mark for each picture and no other, none of them in a spare range."""
    parts = message.parts()
    content = "".join(x.replace(IMAGE, _NO_IMAGE) if isinstance(x, str) else IMAGE for x in parts)
    shift = len(content) - len(message.content)
    ranges = (_between_marks(content, start + shift, end + shift) for start, end in message.spare)
    spare = tuple(each for some in ranges for each in some)
    return dataclasses.replace(message, content=content, spare=spare)


def _between_marks(content: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    for mark in re.compile(IMAGE).finditer(content, start, end):
        if start < mark.start():
            yield start, mark.start()
        start = mark.end()
    if start < end:
        yield start, end

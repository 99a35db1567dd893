"""The messages of a chat, and the forms in which a prompt may be given."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from jaxrefl.errors import UserError, require
from jaxrefl.pictures import Picture, pictures_of, sources

IMAGE = "<image>"
"""Marks the place of a picture in the text of a message that has pictures."""


@dataclasses.dataclass(frozen=True)
class Message:
    """One message of a chat.

    Attributes:
      role: "system", "user", "assistant" or "tool". Or "prefill", for the start of the next reply,
        which the model goes on from. A prefill that is not the last message is left out.
      content: the text.
      images: pictures, or anything that `Picture.of` takes. Each "<image>" in `content` is the
        place of one. If there are fewer marks than pictures, the first pictures precede the text.
      ids: for a reply that a model sampled, the sampled ids, with the end-of-turn id if there was
        one. They are spliced into later contexts; the text is never encoded again.
      vocabulary: identifies the tokenizer of `ids`. A model with another one reads the text.
      spare: character ranges of `content`, such as quoted feedback, that may be shortened when a
        context is too long.
      name: for a tool message, the tool that it comes from.
      tools: the tools that this message offers for the whole chat, each as a JSON schema in text.
        `tasks.Toolbox.offer` puts them there.
      calls: for an assistant's message from a data set, its tool calls, each as JSON with a "name"
        and "arguments". `content` ends in the same calls, as `with_calls` writes them. A chat
        template that has its own way to write calls uses these instead.
    """

    role: str
    content: str
    images: tuple[Picture, ...] = dataclasses.field(default=(), repr=False, kw_only=True)
    ids: tuple[int, ...] | None = dataclasses.field(default=None, repr=False, kw_only=True)
    vocabulary: str | None = dataclasses.field(default=None, repr=False, kw_only=True)
    spare: tuple[tuple[int, int], ...] = dataclasses.field(default=(), repr=False, kw_only=True)
    name: str = dataclasses.field(default="", repr=False, kw_only=True)
    tools: tuple[str, ...] = dataclasses.field(default=(), repr=False, kw_only=True)
    calls: tuple[str, ...] = dataclasses.field(default=(), repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.images, tuple) or self.images:
            object.__setattr__(self, "images", pictures_of(self.images))

    def parts(self) -> tuple[str | Picture, ...]:
        """The text and the pictures, in the order in which they are read, without empty texts."""
        texts = self.content.split(IMAGE, len(self.images))
        unmarked = len(self.images) + 1 - len(texts)
        parts: list[str | Picture] = [*self.images[:unmarked], texts[0]]
        for picture, text in zip(self.images[unmarked:], texts[1:], strict=True):
            parts += [picture, text]
        return tuple(part for part in parts if part != "")


def with_calls(text: str, calls: Sequence[str]) -> str:
    """`text` and then tool `calls`, in the tags of Qwen and Hermes, which most models have seen."""
    blocks = [f"<tool_call>\n{call}\n</tool_call>" for call in calls]
    return "\n".join([text, *blocks] if text else blocks)


Chat: TypeAlias = tuple[Message, ...]
Prompt: TypeAlias = str | Picture | Sequence[Message | Mapping[str, Any]]


def chat(prompt: Prompt) -> Chat:
    """`prompt` as messages. A text or a picture is one user message.

    A mapping has a "role" and a "content". Pictures are in its "images", or are parts of its
    content, as OpenAI and transformers write them.
    """
    if isinstance(prompt, str):
        return (Message("user", prompt),)
    if isinstance(prompt, Picture):
        return (Message("user", "", images=(prompt,)),)
    require(
        isinstance(prompt, Sequence),
        f"A prompt is a text or a list of messages, not {type(prompt).__name__}.",
    )
    return tuple(_message(item) for item in prompt)


def _message(item: object) -> Message:
    match item:
        case Message(role=str(), content=str()):
            return item
        case {"role": "tool", "content": str(content), "name": str(name), **rest}:
            return Message("tool", content, name=name, images=pictures_of(rest.get("images", ())))
        case {"role": str(role), "content": str(content), **rest}:
            return Message(role, content, images=pictures_of(rest.get("images", ())))
        case {"role": str(role), "content": list(parts)}:
            read = [_part(part) for part in parts]
            content = "".join(x if isinstance(x, str) else IMAGE for x in read)
            return Message(role, content, images=tuple(x for x in read if isinstance(x, Picture)))
    raise UserError(f"A message needs a 'role' and a 'content', both text. Got: {item!r:.200}")


def _part(part: object) -> str | Picture:
    match part, sources.of_part(part):
        case {"type": "text", "text": str(text)}, _:
            return text
        case _, ("image", source):
            return Picture.of(source)
    raise UserError(f"A part of a message's 'content' is a text or an image. Got: {part!r:.200}")

"""Runs messages through a chat template so that their text cannot become a control token."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from jaxrefl.chat.adapting import AdaptedTemplate
from jaxrefl.chat.pictures import PICTURE, PictureFormat
from jaxrefl.chat.template import MessageDict, Template
from jaxrefl.chat.tokenizer import GAP, MARK, Tokenizer, any_of
from jaxrefl.errors import require
from jaxrefl.messages import Chat, Message, with_calls
from jaxrefl.pictures import Picture

# While the template runs, a control token's text inside a message is replaced by its id between
# two of these characters.
_ESCAPE = "\ufdd2"
_ESCAPED = re.compile(f"{_ESCAPE}(\\d+){_ESCAPE}")
_RESERVED = re.compile(f"[{MARK}{GAP}{_ESCAPE}{PICTURE}\ud800-\udfff]")


def sanitized(text: str) -> str:
    """`text` without our own marker characters, or lone surrogates, which no tokenizer takes."""
    return _RESERVED.sub("\ufffd", text)


class ChatRenderer:
    """Turns messages into the template's text, and that text into ids.

    Attributes:
      control: matches the text of any control token.
    """

    def __init__(self, tokenizer: Tokenizer, template: Template) -> None:
        self.tokenizer, self.template = tokenizer, AdaptedTemplate(template)
        self.control = re.compile(any_of(tokenizer.controls))
        self._control_text = {i: text for text, i in tokenizer.controls.items()}

    def text(self, messages: Chat, *, prompt: bool, contents: Mapping[int, str] = {}) -> str:
        """What the template writes for `messages`, with the tools of all of them on offer.

        Args:
          messages: the chat.
          prompt: whether the text ends with the opening of a reply.
          contents: by index, texts that stand in for some of the messages. They are not escaped.
        """
        dicts = [
            {"role": message.role, "content": contents[i]} if i in contents else self._dict(message)
            for i, message in enumerate(messages)
        ]
        return self.template(dicts, self.tools(messages), prompt=prompt)

    def tools(self, messages: Chat) -> list[Any]:
        """The schemas of the tools that any of `messages` offers, escaped."""
        offered = dict.fromkeys(tool for message in messages for tool in message.tools)
        return [self.escape(json.loads(tool)) for tool in offered]

    def encode(self, rendered: str) -> list[int]:
        """The ids of a result of `text`. Only the template's own control tokens count as such."""
        text = self.control.sub(lambda match: MARK + match[0], rendered)
        text = _ESCAPED.sub(lambda match: self._control_text[int(match[1])], text)
        return self.tokenizer.encode(text)

    def with_pictures(
        self, rendered: str, gaps: list[list[int]], pictures: Sequence[Picture], form: PictureFormat
    ) -> tuple[str, list[list[int]]]:
        """A result of `text` and the ids for its `gaps`, with further gaps for its `pictures`."""
        require(
            all(i in self._control_text for i in form.marks),
            f"The model's tokenizer has no control token for a picture's id {form.marks[0]}.",
        )
        mark = "".join(self._control_text[i] for i in form.marks)
        first, *others = rendered.replace(PICTURE, mark).split(mark)
        require(
            len(others) == len(pictures),
            f"The model's chat template shows {len(others)} of {len(pictures)} pictures. Put them "
            "into the user's messages.",
        )
        waiting = iter(gaps)
        text, fills = first, [next(waiting) for _ in range(first.count(GAP))]
        for picture, after in zip(pictures, others, strict=True):
            written, tiles = form.written(picture, mark)
            text += written + after
            fills += tiles + [next(waiting) for _ in range(after.count(GAP))]
        return text, fills

    def escape(self, data: Any) -> Any:
        """A text, or JSON data, with the text of each control token in it escaped."""
        if isinstance(data, dict):
            return {self.escape(key): self.escape(value) for key, value in data.items()}
        if isinstance(data, list):
            return [self.escape(item) for item in data]
        if not isinstance(data, str):
            return data
        ids = self.tokenizer.controls
        return self.control.sub(lambda match: f"{_ESCAPE}{ids[match[0]]}{_ESCAPE}", sanitized(data))

    def _dict(self, message: Message) -> MessageDict:
        """`message` as `AdaptedTemplate` takes it."""
        fields: MessageDict = {"role": message.role, "content": message.content}
        if message.name:
            fields["name"] = message.name
        calls_as_text = with_calls("", message.calls)
        if message.calls and message.content.endswith(calls_as_text):
            calls = [{"type": "function", "function": json.loads(call)} for call in message.calls]
            content = message.content.removesuffix(calls_as_text).rstrip()
            fields["native"] = {"role": message.role, "content": content, "tool_calls": calls}
        fields = self.escape(fields)
        if message.images:
            parts = (self.escape(p) if isinstance(p, str) else PICTURE for p in message.parts())
            fields["content"] = "".join(parts)
        return fields

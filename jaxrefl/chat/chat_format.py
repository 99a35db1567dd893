"""Messages to ids, and sampled ids back to a reply, in a model's own chat format."""

import bisect
import dataclasses
import os
import re
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrefl import markup
from jaxrefl.chat import spare, template as templates
from jaxrefl.chat.pictures import PictureFormat, TemplateWithParts
from jaxrefl.chat.reasoning import (
    CLOSE,
    END_OF_THOUGHT,
    OPEN,
    OTHER_TAGS,
    reasoning_in,
    without_reasoning,
)
from jaxrefl.chat.rendering import ChatRenderer, sanitized
from jaxrefl.chat.splicing import Splicer
from jaxrefl.chat.tokenizer import GAP, Tokenizer
from jaxrefl.errors import UserError, require
from jaxrefl.messages import Chat, Message, Prompt, chat

Ids = Sequence[int] | np.ndarray

CANNOT_SEE = "Pictures need SmolVLM, Gemma 3 or Qwen2.5-VL with its vision encoder, or an endpoint."

_ENDS_IN_REASONING = re.compile(rf"{OPEN}(\s*)({CLOSE}\s*)?\Z")
_CONTEXT_END = 32  # Enough ids for an empty reasoning block, even if each is one character.


class ChatFormat:
    """A tokenizer and a chat template.

    Attributes:
      stop_ids: every id that ends a reply, in ascending order.
      end_of_turn: the stop id that the template puts after a reply.
      vocabulary: a hash of the vocabulary. Two models with the same hash can exchange ids.
      padding: for a published reward model, the id that transformers looks past for the score.
      pictures: how it writes pictures, if the model sees.
      name: the model's, for errors.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        template: str | None = None,
        *,
        stop_ids: Iterable[int] = (),
        template_args: Mapping[str, Any] | None = None,
        padding: int | None = None,
        pictures: PictureFormat | None = None,
        name: str = "this model",
    ) -> None:
        self.padding, self.pictures, self.name = padding, pictures, name
        start = "{{ bos_token }}" if tokenizer.adds_start else ""
        text = template or start + templates.PLAIN
        kind = TemplateWithParts if pictures else templates.Template
        compiled = kind(text, tokenizer.named, template_args or {})
        self._tokenizer, self._renderer = tokenizer, ChatRenderer(tokenizer, compiled)
        space, closer = self._around_a_reply(compiled)
        self._leading_space = space if pictures and template else ""
        ends = [tokenizer.controls.get(t) for t in (closer, tokenizer.named.get("eos_token", ""))]
        stops = [i for i in (*ends, *stop_ids) if i is not None]
        require(stops, "The model names no token that ends a reply: it has no eos_token_id.")
        self.end_of_turn: int = stops[0]
        self.stop_ids: tuple[int, ...] = tuple(sorted(set(stops)))
        self.vocabulary: str = tokenizer.digest
        self._own_tags = [pair for pair in OTHER_TAGS.items() if pair[0] in tokenizer.controls]
        markup.CHAT_FORMATS.add(self)
        self._splice = Splicer(self._renderer, self.stop_ids, space, self.decode(stops[:1]))

    def encode(self, text: str) -> np.ndarray:
        """[T] the ids of plain `text`: no start token is added, and no control token is read."""
        return np.array(self._tokenizer.encode(sanitized(text)), np.int32)

    def decode(self, ids: Ids) -> str:
        """The text of `ids`, control tokens included."""
        return self._tokenizer.decode(np.asarray(ids, np.int64).tolist())

    def pieces(self, ids: Ids) -> list[str]:
        """What each of `ids` adds to their text. A character belongs to the token that ends it."""
        pieces, start, done, before = [], 0, 0, ""
        for count in range(1, len(ids) + 1):
            text = self.decode(ids[start:count])
            if text.endswith("\ufffd") and count < len(ids) and count - done < 4:
                pieces.append("")
                continue
            pieces.append(text[len(before) :])
            start, done, before = done, count, self.decode(ids[done:count])
        return pieces

    def render(self, messages: Prompt) -> np.ndarray:
        """[C] the ids that the model reads before it answers `messages`.

        A reply that was sampled in this vocabulary is spliced in as its ids. A control token's
        text inside a message stays text, so no message can forge a turn. The model is offered the
        tools of all the messages. A picture becomes ids above the vocabulary, and stays in memory
        for as long as the result does.
        """
        given = chat(messages)
        messages = tuple(message for message in given if message.role != "prefill")
        ids = self._ids(messages, prompt=True)
        if (last := given[-1]).role == "prefill":
            require(not last.images, "The start of a reply cannot have a picture.")
            own = last.ids is not None and last.vocabulary == self.vocabulary
            ids += (last.ids or ()) if own else self._prefill(ids, last.content)
        return _holding_pictures(ids, messages)

    def transcript(self, messages: Prompt) -> np.ndarray:
        """[C] the ids of a finished chat, as a reward model reads it.

        No reply is opened, and it does not end in `padding`, even if the template does.
        """
        messages = chat(messages)
        ids = self._ids(messages, prompt=False)
        while len(ids) > 1 and ids[-1] == self.padding:
            ids.pop()
        return _holding_pictures(ids, messages)

    def continuing(self, context: Ids, reply: str, *, finished: bool = True) -> np.ndarray:
        """[T] the ids of a written `reply` as the model would give it after `context`.

        If `context` ends by opening a reasoning block, the reply does not open it again, and a
        `finished` reply closes it. If `context` ends with an empty, closed block, then reasoning is
        turned off, and the reply's own is dropped. A `finished` reply ends with `end_of_turn`.
        """
        if opened := _ENDS_IN_REASONING.search(self.decode(context[-_CONTEXT_END:])):
            space, closed = opened.groups()
            if closed:
                reply = without_reasoning(reply)[0]
            elif reply.lstrip().startswith(OPEN):
                reply = reply.lstrip().removeprefix(OPEN).removeprefix(space)
            elif finished and CLOSE not in reply:
                reply = f"\n{CLOSE}\n\n{reply}"
        ending = [self.end_of_turn] if finished else []
        return np.array([*self.encode(self._spaced(context, reply)), *ending], np.int32)

    def answering(self, messages: Chat, context: Ids, reply: Message) -> np.ndarray:
        """[T] the ids of a written `reply` to `messages`, which were rendered as `context`.

        The reply's tool calls are written in the template's own syntax, if it has one.
        """
        if reply.calls and messages[-1].role != "prefill":
            before = self._renderer.text(messages, prompt=True)
            whole = self._renderer.text((*messages, reply), prompt=False)
            if whole.startswith(before):
                ids = self._renderer.encode(whole.removeprefix(before))
                ends = [index for index, i in enumerate(ids) if i in self.stop_ids]
                written = ids[: ends[0] + 1] if ends else [*ids, self.end_of_turn]
                # A template that drops reasoning from a finished turn cannot write this reply.
                if CLOSE not in reply.content or reasoning_in(reply.content) in self.decode(
                    written
                ):
                    return np.array(written, np.int32)
        return self.continuing(context, reply.content)

    def read(self, ids: Ids, context: Ids = ()) -> tuple[str, str, bool]:
        """What the model said in `ids`, which it sampled after `context`.

        Returns:
          The text without its stop token; the same without the reasoning block, as graders get it;
          and False if a reasoning block, opened by the model or by the template, never closed.
        """
        text = self.decode(ids[:-1] if len(ids) and ids[-1] in self.stop_ids else ids)
        opened = self.decode(context[-2 * len(OPEN) :]).rstrip().endswith(OPEN)
        tagged = text
        for own, usual in self._own_tags:
            tagged = tagged.replace(own, usual)
        return text, *without_reasoning(OPEN + tagged if opened else tagged)

    def covering(self, ids: Ids, start: int, end: int) -> slice:
        """The tokens that hold any part of `decode(ids)[start:end]`. Nothing is encoded again."""
        whole = self.decode(ids)

        def reach(count: int) -> float:
            """How many characters `count` tokens spell, plus 0.5 if they end inside one."""
            text = self.decode(ids[:count])
            complete = len(os.path.commonprefix([text, whole]))  # noqa: RUF071 No paths here.
            return complete + (complete < len(text)) / 2

        counts = range(len(ids) + 1)
        first = bisect.bisect_right(counts, float(start), key=reach) - 1
        last = bisect.bisect_left(counts, float(end), key=reach)
        return slice(first, last if end > start else first)

    def fit(self, messages: Prompt, limit: int) -> tuple[np.ndarray, Chat, int]:
        """Renders `messages` in at most `limit` ids, if need be by cutting their `spare` ranges.

        The longest ranges are cut first, and each keeps its beginning.

        Returns:
          The ids, which are over the limit if even empty ranges were too long; the messages as
          they were rendered; and the number of ids that were saved.
        """
        messages = chat(messages)
        whole = self.render(messages)
        longest = max((end - start for m in messages for start, end in spare.ranges(m)), default=0)
        if len(whole) <= limit or not longest:
            return whole, messages, 0

        def shortened(keep: int) -> Chat:
            return tuple(spare.shorten(message, keep) for message in messages)

        too_long = bisect.bisect(
            range(longest), limit, key=lambda n: len(self.render(shortened(n)))
        )
        fitted = shortened(max(too_long - 1, 0))
        ids = self.render(fitted)
        return ids, fitted, len(whole) - len(ids)

    def _around_a_reply(self, template: templates.Template) -> tuple[str, str]:
        """The white space that `template` puts before a past reply, and the control token after."""
        asked, answered = {"role": "user", "content": "?"}, {"role": "assistant", "content": GAP}
        try:
            prompt, whole = template([asked]), template([asked, answered], prompt=False)
        except UserError:  # It may demand a system message. Any other fault shows at its first use.
            return "", ""
        before, _, after = whole.partition(GAP)
        space, closer = before.removeprefix(prompt), self._renderer.control.match(after.lstrip())
        return space if space.isspace() else "", closer[0] if closer else ""

    def _prefill(self, context: list[int], text: str) -> list[int]:
        """The ids of the written start of a reply."""
        return self.encode(self._spaced(context, text)).tolist()

    def _spaced(self, context: Ids, reply: str) -> str:
        """SmolVLM's prompt ends in "Assistant:", and the space after that is part of its reply."""
        opens = self._leading_space and self.decode(context[-1:]).endswith(":")
        return self._leading_space + reply if opens and reply[:1].strip() else reply

    def _ids(self, messages: Chat, prompt: bool) -> list[int]:
        require(messages, "A prompt needs at least one message.")
        require(
            self.pictures or not any(message.images for message in messages),
            f"A message has a picture, but {self.name} reads only text. {CANNOT_SEE}",
        )
        messages = self._without_old_thoughts(messages)
        return self._splice(messages, prompt=prompt, pictures=self.pictures)

    def _without_old_thoughts(self, messages: Chat) -> Chat:
        """Drops the thought from each reply that a user has answered, as Gemma 4's template does.

        The template cannot, since the tags are control tokens, which it never sees in a message.
        """
        close = self._tokenizer.controls.get(END_OF_THOUGHT)
        if close is None:
            return messages

        def bare(message: Message) -> Message:
            if message.role != "assistant" or END_OF_THOUGHT not in message.content:
                return message
            ids = message.ids if message.vocabulary == self.vocabulary else None
            ids = ids[len(ids) - ids[::-1].index(close) :] if ids and close in ids else None
            content = message.content.rpartition(END_OF_THOUGHT)[2]
            return dataclasses.replace(message, content=content, ids=ids)

        asked = max((i for i, m in enumerate(messages) if m.role == "user"), default=0)
        return (*map(bare, messages[:asked]), *messages[asked:])


def _holding_pictures(ids: list[int], messages: Chat) -> np.ndarray:
    array = np.array(ids, np.int32)
    if pictures := [picture for message in messages for picture in message.images]:
        weakref.finalize(array, pictures.clear)
    return array

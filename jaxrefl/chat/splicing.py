"""Puts the ids that a model sampled into a later context, in place of their text.

Encoding a reply's text again can give other ids than were sampled, and the model would then be
trained on a context that it never saw.
"""

import bisect
import re
from collections.abc import Collection

from jaxrefl.chat.inline_results import RESULT
from jaxrefl.chat.pictures import PictureFormat
from jaxrefl.chat.reasoning import CLOSE, OPEN
from jaxrefl.chat.rendering import ChatRenderer
from jaxrefl.chat.tokenizer import GAP, GAP_ID
from jaxrefl.messages import Chat, Message

_NUMBERED_GAP = re.compile(f"{GAP}(\\d+){GAP}")
_REASONING_START = re.compile(rf"\s*{OPEN}\s*(?:{CLOSE}\s*)?")


class Splicer:
    """Renders chats in which some replies were sampled."""

    def __init__(
        self, renderer: ChatRenderer, stop_ids: Collection[int], space: str, end_of_turn: str
    ) -> None:
        """The template puts `space` before a past reply, and `end_of_turn` after it."""
        self._renderer, self._decode = renderer, renderer.tokenizer.decode
        self._stop_ids, self._space = stop_ids, space
        # Phi-3's token takes in the white space after it, and so must a sampled one.
        strips = renderer.encode(f"{end_of_turn}\n") == renderer.encode(end_of_turn)
        self._end_of_turn = re.compile(rf"^\s*{re.escape(end_of_turn)}" + r"\s*" * strips)

    def __call__(
        self, messages: Chat, *, prompt: bool, pictures: PictureFormat | None = None
    ) -> list[int]:
        """The ids of `messages` and, if `prompt`, of the opening of a reply."""
        text, replies = self._cut_out_replies(messages, prompt)
        if pictures and (shown := [each for message in messages for each in message.images]):
            text, replies = self._renderer.with_pictures(text, replies, shown, pictures)
        ids: list[int] = []
        for i in self._renderer.encode(text):
            ids += replies.pop(0) if i == GAP_ID else [i]
        return ids

    def _cut_out_replies(self, messages: Chat, prompt: bool) -> tuple[str, list[list[int]]]:
        """The rendered text with a `GAP` for each sampled reply, and the ids for the gaps.

        Templates look into replies and rewrite them, so the text comes from the real contents. A
        second rendering, with numbered gaps for contents, shows where each reply starts and ends.
        """
        text = self._renderer.text(messages, prompt=prompt)
        gaps = {
            i: f"{GAP}{i}{GAP}"
            for i, message in enumerate(messages)
            if message.ids is not None and message.vocabulary == self._renderer.tokenizer.digest
        }
        if not gaps:
            return text, []
        skeleton = self._renderer.text(messages, prompt=prompt, contents=gaps)
        done, *parts = _NUMBERED_GAP.split(skeleton)
        if not text.startswith(done):
            return text, []
        rest, replies = text[len(done) :], []
        # `between` is the text from the end of one sampled reply to the start of the next.
        for number, between in zip(parts[::2], parts[1::2], strict=True):
            if not between or between not in rest:
                break
            shown, _, rest = rest.partition(between)
            message = messages[int(number)]
            if OPEN not in message.content and (tag := _REASONING_START.match(shown)):
                done, shown = done + tag[0], shown[tag.end() :]  # The template wrote this tag.
            ids = self._ids_for(message, shown)
            if ids is None:
                done += shown + between
                continue
            if ids and ids[-1] in self._stop_ids:
                between = self._end_of_turn.sub("", between)
                if self._decode(ids[-1:]) == RESULT:
                    between = between.removeprefix(RESULT)
            done = done.removesuffix(self._space) + self._space_before(ids, message, shown)
            done += GAP + between
            replies.append(ids)
        return done + rest, replies

    def _ids_for(self, message: Message, shown: str) -> list[int] | None:
        """The sampled ids for `shown`, which is what the template wrote for `message`.

        They are all of its ids, or those after the reasoning if the template dropped that. The
        result is None if the template changed the reply in any other way.
        """
        ids = list(message.ids or ())
        # Templates trim replies, and lay out a reasoning block in their own way.
        if "".join(shown.split()) == "".join(self._renderer.escape(message.content).split()):
            return ids
        answer = message.content.rpartition(CLOSE)[2].strip()
        if shown.strip() != self._renderer.escape(answer):
            return None
        closes = self._decode(ids).count(CLOSE)

        def reaches_the_answer(count: int) -> bool:
            pieces = self._decode(ids[: count + 1]).split(CLOSE)
            return len(pieces) > closes and bool(pieces[-1].strip())

        tail = ids[bisect.bisect(range(len(ids)), False, key=reaches_the_answer) :]
        spelled = self._decode(tail[:-1] if tail and tail[-1] in self._stop_ids else tail)
        # The two differ if one token holds both the end of the tag and the start of the answer.
        return tail if spelled.strip() == answer else None

    def _space_before(self, ids: list[int], message: Message, shown: str) -> str:
        """The white space that the template kept after dropping the reasoning, and `ids` lack."""
        if len(ids) == len(message.ids or ()):
            return ""
        kept, own = (text[: len(text) - len(text.lstrip())] for text in (shown, self._decode(ids)))
        return kept.removesuffix(own) if kept.endswith(own) else ""

"""gpt-oss's chat format, Harmony, in which a reply is a series of messages on channels.

The channel "analysis" holds the reasoning and "final" the answer. A message with a recipient is a
tool call. The rest of the library sees these as a reasoning block, an answer and a `<tool_call>`.
"""

import dataclasses
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxrefl.chat.chat_format import ChatFormat, Ids
from jaxrefl.chat.reasoning import OPEN, reasoning_in, without_reasoning
from jaxrefl.chat.template import MessageDict, Template
from jaxrefl.chat.tokenizer import GAP, GAP_ID, Tokenizer
from jaxrefl.errors import require
from jaxrefl.messages import Chat, Message, with_calls

CONTROLS = ("<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|call|>", "<|return|>")
_START, _CHANNEL, _BODY, _END, _CALL, _RETURN = CONTROLS

_MESSAGE = re.compile(
    r"(.*?)<\|message\|>(.*?)(?:<\|(?:end|call|return)\|>|(?=<\|start\|>)|\Z)", re.DOTALL
)
_RECIPIENT = re.compile(r"\bto=(?:functions\.)?([^\s<]+)")
_NEXT = f"{_END}{_START}assistant"
# What the template writes for a call whose arguments are a gap.
_CALL_OF_A_GAP = re.compile(rf' to=(?:(?!<\|start\|>).)*?"{GAP}"<\|call\|>')


@dataclasses.dataclass(frozen=True)
class _Reply:
    """The parts of a reply. A call is a tool's name and the text of its arguments."""

    reasoning: str = ""
    answer: str | None = None  # None if the reply never got beyond its reasoning.
    calls: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, message: Message) -> "_Reply":
        """Reads an assistant's message, which is on channels or has a reasoning block."""
        if _BODY in message.content and not message.calls:
            return cls.on_channels(message.content)
        text = message.content.removesuffix(with_calls("", message.calls))
        text = text.rstrip() if message.calls else text
        calls = ((c["name"], _to_json(c["arguments"])) for c in map(json.loads, message.calls))
        answer, closed = without_reasoning(text)
        if not closed:
            return cls(text.rpartition(OPEN)[2].lstrip())
        return cls(reasoning_in(text), answer, tuple(calls))

    @classmethod
    def on_channels(cls, text: str) -> "_Reply":
        thoughts: list[str] = []
        answers: list[str] = []
        calls = []
        for header, body in _MESSAGE.findall(text):
            if recipient := _RECIPIENT.search(header):
                calls.append((recipient[1], body))
            else:
                (thoughts if f"{_CHANNEL}analysis" in header else answers).append(body)
        # Words for the user may come before a call. An answer is the last message alone.
        answer = answers[-1] if answers else "" if calls else None
        return cls("\n\n".join(thoughts), answer, tuple(calls))


class ChannelFormat(ChatFormat):
    """The chat format of a model whose tokenizer has all of `CONTROLS`."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        template: str,
        *,
        stop_ids: Iterable[int] = (),
        template_args: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        controls = tokenizer.controls
        # A reply goes on after <|end|>. The first published files leave out <|call|>.
        stops = {*stop_ids, controls[_CALL], controls[_RETURN]} - {controls[_END]}
        super().__init__(
            tokenizer, template, stop_ids=stops, template_args=template_args, **options
        )
        self._template = Template(template, tokenizer.named, template_args or {})

    def continuing(self, context: Ids, reply: str, *, finished: bool = True) -> np.ndarray:
        """[T] the ids of a written `reply` after `context`, with its reasoning on its channel."""
        return self._written(context, _Reply.of(Message("assistant", reply)), finished)

    def answering(self, messages: Chat, context: Ids, reply: Message) -> np.ndarray:
        """[T] the ids of a written `reply`. It ends with its first tool call, if it has any."""
        return self._written(context, _Reply.of(reply), finished=True)

    def read(self, ids: Ids, context: Ids = ()) -> tuple[str, str, bool]:
        """The text of `ids`; their answer, with any call; and whether they got beyond reasoning."""
        text = self.decode(ids[:-1] if len(ids) and ids[-1] in self.stop_ids else ids)
        reply = _Reply.on_channels(self._open_header(context) + text)
        calls = [f'{{"name": {_to_json(name)}, "arguments": {body}}}' for name, body in reply.calls]
        return text, with_calls(reply.answer or "", calls), reply.answer is not None

    def _prefill(self, context: list[int], text: str) -> list[int]:
        return self.continuing(context, text, finished=False).tolist() if text else []

    def _open_header(self, context: Ids) -> str:
        """As much of the header of the message under way as `context` has."""
        controls, ids = self._tokenizer.controls, np.asarray(context).tolist()
        last = ids[_after_last(ids, controls[_START]) :]
        end = last.index(controls[_BODY]) + 1 if controls[_BODY] in last else len(last)
        return "" if controls[_END] in last else self.decode(last[:end])

    def _written(self, context: Ids, reply: _Reply, finished: bool) -> np.ndarray:
        header, escape = self._open_header(context), self._renderer.escape
        is_open, thinking = _BODY in header, f"{_CHANNEL}analysis" in header
        # The template, too, takes the words before a call for reasoning.
        thoughts = [reply.reasoning, reply.answer or ""] if reply.calls else [reply.reasoning]
        reasoning = escape("\n\n".join(filter(None, thoughts)))
        if is_open and not (thinking and reasoning):
            text = escape(reply.answer or "") + (_RETURN if finished else "")
            return np.array(self._renderer.encode(text), np.int32)
        messages = []
        if reasoning or reply.answer is None:
            messages.append(reasoning if is_open else f"{_CHANNEL}analysis{_BODY}{reasoning}")
        if reply.calls:
            name, arguments = escape(list(reply.calls[0]))
            messages.append(f" to=functions.{name}{_CHANNEL}commentary json{_BODY}{arguments}")
        elif reply.answer is not None:
            messages.append(f"{_CHANNEL}final{_BODY}{escape(reply.answer)}")
        ending = (_CALL if reply.calls else _RETURN) if finished else ""
        return np.array(self._renderer.encode(_NEXT.join(messages) + ending), np.int32)

    def _ids(self, messages: Chat, prompt: bool) -> list[int]:
        require(messages, "A prompt needs at least one message.")
        dicts, sampled = self._for_template(messages, prompt)
        text = self._template(dicts, self._renderer.tools(messages), prompt=prompt)
        ids: list[int] = []
        for i in self._renderer.encode(_CALL_OF_A_GAP.sub(GAP, text)):
            ids += sampled.pop(0) if i == GAP_ID else [i]
        return ids

    def _for_template(self, chat: Chat, prompt: bool) -> tuple[list[MessageDict], list[list[int]]]:
        """The messages as the template takes them, and the sampled ids for the gaps in them.

        As the model was trained, reasoning is kept only until an answer follows it.
        """
        escape = self._renderer.escape
        replies = {i: _Reply.of(m) for i, m in enumerate(chat) if m.role == "assistant"}
        last_answer = max((i for i, reply in replies.items() if not reply.calls), default=-1)
        dicts: list[MessageDict] = []
        sampled: list[list[int]] = []
        waiting: list[MessageDict] = []  # The template takes one call at a time, with its result.
        for i, message in enumerate(chat):
            if i in replies:
                ids = self._sampled_ids(message, replies[i], whole=i > last_answer)
                sampled += [] if ids is None else [ids]
                first, *waiting = self._dicts(replies[i], is_gap=ids is not None)
                dicts.append(first)
            elif message.role != "tool":
                dicts.append({"role": message.role, "content": escape(message.content)})
            elif dicts and ("tool_calls" in dicts[-1] or dicts[-1]["role"] == "tool"):
                if waiting and dicts[-1]["role"] == "tool":
                    dicts.append(waiting.pop(0))
                dicts.append({"role": "tool", "content": escape(message.content)})
            else:  # The template refuses a result that follows no call.
                dicts.append({"role": "user", "content": escape(message.content)})
        return dicts, sampled

    def _dicts(self, reply: _Reply, is_gap: bool) -> list[MessageDict]:
        """A reply as messages: an answer, or one for each call."""
        escape = self._renderer.escape
        if not reply.calls:
            content = GAP if is_gap else escape(reply.answer or "")
            thinking = {"thinking": escape(reply.reasoning)} if reply.reasoning else {}
            return [{"role": "assistant", "content": content, **thinking}]
        calls = [
            {"name": escape(name), "arguments": GAP if is_gap else escape(_from_json(text))}
            for name, text in reply.calls[: 1 if is_gap else None]
        ]
        dicts = [{"role": "assistant", "tool_calls": [{"function": call}]} for call in calls]
        if (thoughts := "\n\n".join(filter(None, [reply.reasoning, reply.answer]))) and not is_gap:
            dicts[0]["thinking"] = escape(thoughts)
        return dicts

    def _sampled_ids(self, message: Message, reply: _Reply, whole: bool) -> list[int] | None:
        """The ids of a sampled answer's text, or of a call, which if `whole` keeps its reasoning.

        None if the reply has to be written anew.
        """
        if not message.ids or message.vocabulary != self.vocabulary:
            return None
        controls, ids = self._tokenizer.controls, list(message.ids)
        if not reply.calls:
            ids = ids[_after_last(ids, controls[_BODY]) : -1 if ids[-1] in self.stop_ids else None]
            return ids if self.decode(ids) == reply.answer else None
        if ids[-1] != controls[_CALL]:
            return None
        if whole or not (start := _after_last(ids, controls[_START])):
            return ids
        role = self.encode("assistant").tolist()
        return ids[start + len(role) :] if ids[start : start + len(role)] == role else None


def _after_last(ids: list[int], wanted: int) -> int:
    """The index that follows the last `wanted` id, or 0 if there is none."""
    return len(ids) - ids[::-1].index(wanted) if wanted in ids else 0


def _to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _from_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text

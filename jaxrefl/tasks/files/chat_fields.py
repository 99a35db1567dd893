"""Chats as data sets hold them: prompts, transcripts and preference pairs."""

import dataclasses
import json
import os
import re
from typing import Any, TypeAlias

from jaxrefl.messages import Message, with_calls
from jaxrefl.tasks.files import tool_use
from jaxrefl.tasks.files.row_records import BadRow

_ROLES = {role: role for role in ("system", "user", "assistant", "tool")}
_ROLES |= {"developer": "system", "human": "user", "gpt": "assistant", "model": "assistant"}
_ROLES |= dict.fromkeys(
    ("function", "observation", "ipython", "function_response", "tool_response"), "tool"
)
_CALLING_ROLES = ("function_call", "tool_call")  # In ShareGPT's form, a call is a message.
_REASONING = ("reasoning_content", "reasoning", "thinking")
_TEXT_PARTS = ("text", "input_text", "output_text")
_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant):")  # As in Anthropic's HH-RLHF.
_LAST_SPEAKER = "\n\nAssistant:"


@dataclasses.dataclass(frozen=True)
class RowMessage(Message):
    """A message of a row. `trained` says whether SFT may learn it, if it is the assistant's."""

    trained: bool = dataclasses.field(default=True, compare=False, kw_only=True)

    def stored(self) -> tuple[Any, ...]:
        """The role and the content, and then any other fields of a `Message` that are set."""
        rare = {"name": self.name, "calls": self.calls, "tools": self.tools}
        given = {name: value for name, value in rare.items() if value}
        return (self.role, self.content, given) if given else (self.role, self.content)


Messages: TypeAlias = list[RowMessage]


def with_reasoning(reply: str, reasoning: Any) -> str:
    """`reply` after a reasoning block, unless it already has one."""
    if not (isinstance(reasoning, str) and reasoning.strip()) or "</think>" in reply:
        return reply
    thought = reasoning.strip().removeprefix("<think>").removesuffix("</think>").strip()
    return f"<think>\n{thought}\n</think>\n\n{reply}"


@dataclasses.dataclass(frozen=True)
class ChatReader:
    """Reads messages.

    Attributes:
      format_1: keep only each message's role and content, as runs of format 1 did.
    """

    format_1: bool = False

    def messages(self, value: Any, field: str) -> Messages:
        """From a text, or from messages in OpenAI's or ShareGPT's form."""
        if isinstance(value, str):
            return [RowMessage("user", value)]
        if not isinstance(value, list):
            kind = type(value).__name__
            raise BadRow(f"has a {kind} as its {field!r}, which is a text or a list of messages.")
        chat: Messages = []
        unanswered: list[tuple[Any, str]] = []  # The id and the JSON of calls with no result yet.
        for item in value:
            item = item if isinstance(item, dict) else {"content": item}
            message, calls = self._message(item, field)
            if message.role == "tool" and unanswered:
                ids = [call_id for call_id, _ in unanswered]
                own = item.get("tool_call_id")
                _, call = unanswered.pop(ids.index(own) if own in ids else 0)
                message = dataclasses.replace(
                    message, name=message.name or json.loads(call)["name"]
                )
            elif calls and chat and chat[-1].role == "assistant":
                # Some files split one turn into a message of text and a message for each call.
                before, calls = chat.pop(), unanswered + calls
                words = "\n".join(filter(None, [_words(before), _words(message)]))
                made = (*before.calls, *message.calls)
                message = dataclasses.replace(message, content=with_calls(words, made), calls=made)
            unanswered = calls if message.role == "assistant" else unanswered
            chat.append(message)
        return chat

    def history(self, value: list[Any], field: str) -> Messages:
        """Earlier turns, as messages or as pairs of a question and its reply."""
        if all(isinstance(turn, list) and len(turn) == 2 for turn in value):
            value = [text for turn in value for text in turn]
        if all(isinstance(text, str) for text in value):
            # The last of them is the assistant's, since the prompt follows it.
            roles = ("assistant", "user")
            return [
                RowMessage(roles[(len(value) - i - 1) % 2], text) for i, text in enumerate(value)
            ]
        return self.messages(value, field)

    def reply(self, value: Any, field: str) -> tuple[Messages, RowMessage]:
        """The messages before a reply, and the reply. `value` is the reply's text, or messages."""
        if isinstance(value, str):
            return [], RowMessage("assistant", value)
        chat = self.messages([value] if isinstance(value, dict) else value, field)
        if not chat or chat[-1].role != "assistant":
            raise BadRow(f"has a {field!r} that does not end with an assistant's message.")
        return chat[:-1], chat[-1]

    def pair(
        self, prompt: Messages, chosen: Any, rejected: Any
    ) -> tuple[Messages, RowMessage, RowMessage]:
        """The prompt and the two replies. The sides may each repeat the prompt, or continue it."""
        for field, value in (("chosen", chosen), ("rejected", rejected)):
            if value is None or len(str(value).strip()) == 0:
                raise BadRow(f"has half of a preference pair: {field!r} is empty or missing.")
        if not self.format_1 and (whole := _transcripts(chosen, rejected)):
            return whole
        before, better = self.reply(chosen, "chosen")
        other, worse = self.reply(rejected, "rejected")
        if before != other:
            raise BadRow("has a 'chosen' and a 'rejected' that differ before their last message.")
        if not (prompt or before):
            raise BadRow(
                "has an empty 'prompt', and nothing marks where the reply starts in its 'chosen' "
                "and 'rejected'. Put the prompt in a field of its own, or write both as messages."
            )
        repeated = all(each in before for each in prompt)
        return before if repeated else prompt + before, better, worse

    def _message(
        self, item: dict[str, Any], field: str
    ) -> tuple[RowMessage, list[tuple[Any, str]]]:
        """One message, and the id and the JSON of each tool call in it."""
        role, content = item.get("role") or item.get("from"), item.get("content", item.get("value"))
        role = role.lower() if isinstance(role, str) else role
        called = item.get("tool_calls") or (not self.format_1 and item.get("function_call"))
        if role in _CALLING_ROLES:
            role, content, called = "assistant", "", content
        calls = tool_use.calls(called, field) if called else []
        reasoning = next(filter(None, map(item.get, _REASONING)), None)
        if (
            role == "tool"
            and isinstance(content, dict | int | float | list)
            and not _are_parts(content)
        ):
            content = json.dumps(content, ensure_ascii=False, default=str)
        if isinstance(content, list):
            content, thought, called_in_parts = _read_parts(content, field)
            reasoning, calls = reasoning or thought, calls + called_in_parts
        content = "" if content is None and calls else content
        if not (isinstance(role, str) and isinstance(content, str)):
            raise BadRow(
                f"has a message in {field!r} that needs a 'role' and a 'content', both text."
            )
        if (known := _ROLES.get(role)) is None:
            raise BadRow(
                f"has the role {role!r:.40} in {field!r}. Use system, user, assistant or tool."
            )
        if self.format_1 or known not in ("assistant", "tool"):
            return RowMessage(known, content), []
        if known == "tool":
            return RowMessage(known, content, name=str(item.get("name") or "")), []
        made = tuple(call for _, call in calls)
        content = with_reasoning(with_calls(content, made), reasoning)
        return RowMessage(known, content, calls=made, trained=item.get("weight") != 0), calls


def _words(message: RowMessage) -> str:
    """The text of a message, without its tool calls."""
    return message.content.removesuffix(with_calls("", message.calls)).removesuffix("\n")


def _transcripts(chosen: Any, rejected: Any) -> tuple[Messages, RowMessage, RowMessage] | None:
    """The prompt and the replies of a pair whose sides are each a whole chat in one text."""
    if not all(isinstance(side, str) and _SPEAKER.match(side) for side in (chosen, rejected)):
        return None
    shared = os.path.commonprefix([chosen, rejected])  # noqa: RUF071 No paths here.
    opening, found, _ = shared.rpartition(_LAST_SPEAKER)
    if not found:
        raise BadRow("has a 'chosen' and a 'rejected' that differ before the assistant speaks.")
    _, *turns = _SPEAKER.split(opening)
    spoken = zip(turns[::2], turns[1::2], strict=True)
    chat = [RowMessage(_ROLES[speaker.lower()], text.strip()) for speaker, text in spoken]
    start = len(opening) + len(found)
    better, worse = (RowMessage("assistant", side[start:].strip()) for side in (chosen, rejected))
    return chat, better, worse


def _are_parts(content: Any) -> bool:
    return isinstance(content, list) and all(
        isinstance(part, dict) and part.get("type") in ("text", "image", "image_url")
        for part in content
    )


def _read_parts(parts: list[Any], field: str) -> tuple[str, str, list[tuple[Any, str]]]:
    """The text, the reasoning and the tool calls of a content that is a list of typed parts."""
    text, reasoning, calls = "", "", []
    for part in parts:
        match part:
            case {"type": "tool_call" | "tool_use"}:
                calls += tool_use.calls(part.get("value", part), field)
            case (
                {"type": kind, "thinking": str(words)}
                | {"type": kind, "text": str(words)}
                | {"type": kind, "value": str(words)}
            ) if kind in (*_TEXT_PARTS, *_REASONING):
                if kind in _REASONING:
                    reasoning += words
                else:
                    text += words
            case _:
                raise BadRow(f"has a message in {field!r} with a part that is not text.")
    return text, reasoning, calls

"""Makes a `Task` of each stored row, with its verifier and its answer format."""

import dataclasses
import hashlib
import re
from collections.abc import Mapping
from typing import Any

from jaxrefl.episodes import Task
from jaxrefl.messages import Message, Prompt, chat
from jaxrefl.tasks.answer_format import AnswerFormat
from jaxrefl.tasks.files.answer_fields import AnswerReader
from jaxrefl.tasks.files.row_parser import ParsedRow
from jaxrefl.tasks.files.store import Store
from jaxrefl.tasks.grading import Grading
from jaxrefl.tasks.lazy import LazyTasks, TaskTable
from jaxrefl.verifiers.extraction import reference

# How GSM8K and MATH mark the answer within a worked solution.
_WORKED = re.compile(r"\\(?:boxed|fbox)\b|\n#### .*\s*\Z")


@dataclasses.dataclass(frozen=True)
class TaskMaker:
    """Makes tasks of stored rows. It needs what `answers` learned from reading all the rows."""

    grading: Grading
    answers: AnswerReader
    answer_format: AnswerFormat

    def tasks(self, store: Store, prefix: str) -> LazyTasks:
        """The tasks of `store`. Each id starts with `prefix`."""

        def make(row: int) -> Task:
            parsed = store.parsed(row)
            name = f"{prefix}{parsed.metadata['id'] if store.has_ids else row + 1}"
            return store.pictures.put_back(self._task(name, parsed))

        # The store's prompts lack the answer format, so that it cannot change the split. But it is
        # part of the data, so the digest covers it.
        content, given = store.content, self.answer_format.given
        if given and (given != "auto" or any(self.answers.kinds)):
            content = hashlib.sha256(f"{content} {self.answer_format!r}".encode()).hexdigest()
        source = TaskTable(
            make=make,
            keys=store.keys,
            sizes=store.sizes,
            shapes=store.shapes,
            graders={"verifier": self.grading.verifiers(self.answers.kinds)},
            content=content,
        )
        return LazyTasks.all_of(source)

    def _task(self, name: str, parsed: ParsedRow) -> Task:
        given, answer, metadata, kind = parsed
        prompt: Prompt
        prompt = given if isinstance(given, str) else tuple(_message(*stored) for stored in given)
        is_math = str(metadata.get("ability")).lower() == "math"
        if self.answers.compared and answer and kind != "calls" and _WORKED.search(answer):
            is_math = is_math or "####" not in answer
            metadata.setdefault("response", answer)
            answer = reference(answer)
        is_math = is_math or "\\boxed" in str(metadata.get("solution"))
        messages = [("user", given)] if isinstance(given, str) else given
        asked = "\n".join(text for role, text, *_ in messages if role in ("system", "user"))
        # A recorded chat stays as it was, unless its reply marks the answer as the sentence asks.
        reply = metadata.get("response")
        is_recorded = reply and not isinstance(given, str) and not _WORKED.search(reply)
        wanted = "" if is_recorded else kind
        sentence = self.answer_format.sentence(asked, answer, metadata, wanted, is_math)
        if not any(role == "user" for role, *_ in messages):
            sentence = ""
        prompt = _followed_by(prompt, sentence) if sentence else prompt
        verifier = self.grading.verifier(kind, is_math)
        return Task(name, prompt, answer, metadata, verifier=verifier, answer_format=sentence)


def _message(role: str, content: str, rare: Mapping[str, Any] | None = None) -> Message:
    return Message(role, content, **(rare or {}))


def _followed_by(prompt: Prompt, sentence: str) -> Prompt:
    """`prompt` with `sentence` at the end of the user's last message."""
    if isinstance(prompt, str):
        return f"{prompt}\n\n{sentence}"
    messages = list(chat(prompt))
    last = max(index for index, message in enumerate(messages) if message.role == "user")
    content = f"{messages[last].content}\n\n{sentence}"
    messages[last] = dataclasses.replace(messages[last], content=content)
    return tuple(messages)

"""Offers tools to a model and answers its calls."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from jaxrefl.episodes import Env, Feedback, Task
from jaxrefl.errors import require
from jaxrefl.messages import IMAGE, Chat, Message, Prompt, chat
from jaxrefl.pictures import Picture
from jaxrefl.tasks.sets import TaskSet
from jaxrefl.tasks.tools import json_schemas
from jaxrefl.tasks.tools.call_syntax import Call, parse

Tool: TypeAlias = Callable[..., Any] | Mapping[str, Any]

ERROR = "Error: "
# What a tool raises at bad arguments. Anything else is the tool's own failure, not the model's.
_REFUSALS = (ValueError, TypeError, LookupError, ArithmeticError)


class Toolbox:
    """Tools for an `Env`: `offer` them in `reset`, and `answer` each reply in `step`."""

    def __init__(
        self,
        tools: Iterable[Tool],
        *,
        run: Callable[[str, dict[str, Any]], Any] | None = None,
        max_calls: int = 8,
    ) -> None:
        """Reads the tools' schemas.

        Args:
          tools: functions, described by their annotations and docstrings, or JSON schemas.
          run: `(name, arguments)` to a result, for the tools that are given as schemas.
          max_calls: the most calls that one reply may make.
        """
        listed = isinstance(tools, Iterable) and not isinstance(tools, Mapping | str)
        require(listed, "Give the tools as a list, even if there is only one.")
        require(max_calls >= 1, f"max_calls must be at least 1, not {max_calls}.")
        self._run: Any = run
        self._max_calls = max_calls
        self._tools: dict[str, Tool] = {}
        self._schemas: dict[str, dict[str, Any]] = {}
        for tool in tools:
            schema = json_schemas.describe(tool)
            name = schema["name"]
            require(name not in self._tools, f"Two tools are called {name}.")
            require(run or callable(tool), f"Tool {name} is a schema, so it needs run=FUNCTION.")
            self._tools[name], self._schemas[name] = tool, schema
        require(self._tools, "There are no tools.")

    def offer(self, prompt: Prompt) -> Chat:
        """`prompt` as messages that offer the tools."""
        messages = chat(prompt)
        require(messages, "A prompt needs at least one message.")
        wrapped = ({"type": "function", "function": s} for s in self._schemas.values())
        tools = tuple(json.dumps(tool, ensure_ascii=False) for tool in wrapped)
        # The tools go on the last message, because methods replace the system message.
        return (*messages[:-1], dataclasses.replace(messages[-1], tools=tools))

    def answer(self, reply: str) -> Chat:
        """Runs the calls in `reply` in order, and gives a tool message for each.

        The answer to a call that is malformed or refused starts with "Error:". A reply with no
        call gets no message. A tool may return pictures: one, several within its JSON, or a
        `Message` that has them.
        """
        calls = list(itertools.islice(parse(reply, self._tools), self._max_calls + 1))
        if len(calls) > self._max_calls:
            calls[-1] = Call(error=f"Only the first {self._max_calls} calls were run.")
        return tuple(
            _message(self._result(call), call.name if call.name in self._tools else "")
            for call in calls
        )

    def _result(self, call: Call) -> Any:
        if call.name in self._schemas:
            arguments = json_schemas.typed(call.arguments, self._schemas[call.name]["parameters"])
            call = dataclasses.replace(call, arguments=arguments)
        if fault := call.error or self._fault(call):
            return f"{ERROR}{fault}"
        tool = self._tools[call.name]
        try:
            return (
                tool(**call.arguments) if callable(tool) else self._run(call.name, call.arguments)
            )
        except _REFUSALS as error:
            return f"{ERROR}{error if type(error) is ValueError else repr(error)}"

    def _fault(self, call: Call) -> str | None:
        if call.name not in self._tools:
            return f"There is no tool called {call.name:.64}. Tools: {', '.join(self._tools)}."
        closed = {"additionalProperties": False} if callable(self._tools[call.name]) else {}
        parameters = self._schemas[call.name]["parameters"] | closed
        return json_schemas.fault(call.arguments, parameters, call.name)


def with_tools(
    tasks: TaskSet, tools: Iterable[Tool] | Toolbox, *, replayable: bool = False
) -> TaskSet:
    """`tasks` with tools to call. The first reply without a call goes to the task's verifier.

    All episodes share the tools, from several threads. Tools that keep state belong in an `Env`.

    Args:
      tasks: tasks that have a verifier.
      tools: functions, or a `Toolbox`.
      replayable: whether calls can be made again, with the same results and no harm. A retry from
        the middle of an episode does that.
    """
    require(
        isinstance(tasks, TaskSet), f"with_tools takes a TaskSet, not a {type(tasks).__name__}."
    )
    toolbox = tools if isinstance(tools, Toolbox) else Toolbox(tools)
    env = functools.partial(_Agent, toolbox, replayable=replayable)

    def equipped(task: Task) -> Task:
        require(not task.env, f"Task {task.id!r} has an environment. Use a Toolbox inside it.")
        return dataclasses.replace(task, env=env)

    return TaskSet([*map(equipped, tasks.train)], [*map(equipped, tasks.held_out)], tasks.name)


def agent(toolbox: Toolbox, task: Task, *, replayable: bool) -> Env:
    """The environment of `with_tools`, for tools that differ from task to task."""
    return _Agent(toolbox, task, replayable)


@dataclasses.dataclass
class _Agent(Env):
    toolbox: Toolbox
    task: Task
    replayable: bool = False

    def reset(self, seed: int) -> Chat:
        return self.toolbox.offer(self.task.prompt)

    def step(self, reply: str) -> tuple[Chat | None, Feedback | float | None]:
        # A call scores 0 rather than nothing, so an episode that never answers has failed.
        if results := self.toolbox.answer(reply):
            return results, Feedback(0.0)
        return None, self.task.verifier(reply, self.task) if self.task.verifier else None


def _message(result: Any, name: str) -> Message:
    if isinstance(result, str):
        return Message("tool", result, name=name)
    if isinstance(result, Message):
        return dataclasses.replace(result, role="tool", name=name)
    pictures: list[Picture] = []

    def plain(value: Any) -> Any:
        if isinstance(value, Picture) or hasattr(value, "getexif"):  # Pillow's images have that.
            pictures.append(Picture.of(value))
            return IMAGE
        return _plain(value)

    text = json.dumps(result, ensure_ascii=False, default=plain)
    if pictures:
        text = text.replace(json.dumps(IMAGE), IMAGE)
    return Message("tool", text, name=name, images=tuple(pictures))


def _plain(value: Any) -> Any:
    """A stand-in for a result that JSON cannot hold, such as an array, a dataclass or a date."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, set | frozenset):  # Their own order differs between processes.
        return sorted(value, key=repr)
    return value.tolist() if hasattr(value, "tolist") else str(value)

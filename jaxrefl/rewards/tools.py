"""Rewards for the tool calls in a reply."""

import collections
import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from jaxrefl.acting import Actor
from jaxrefl.acting.rewarding import Reward
from jaxrefl.episodes import Episode, Task
from jaxrefl.errors import require
from jaxrefl.rewards.jobs import run_once
from jaxrefl.tasks.tools import Toolbox, call_syntax, json_schemas, matching
from jaxrefl.tasks.tools.toolbox import ERROR, Tool

Call: TypeAlias = tuple[str, Mapping[str, Any]]
Reader: TypeAlias = Callable[[str], Sequence[Call] | None]


def read_calls(text: str) -> list[Call] | None:
    """The name and arguments of each call, in any model's format. None if one is malformed."""
    calls = list(call_syntax.parse(text, call_syntax.NAME.findall(text[:200])))
    return None if any(c.error for c in calls) else [(c.name, c.arguments) for c in calls]


@dataclasses.dataclass(frozen=True, kw_only=True)
class CallMatch(Reward):
    """ToolRL's reward: 0 or 1 for the format, and from -3 to 3 for matching the answer's calls.

    Names, parameter names and values each earn their share. The order of the calls does not count.
    The format is right if the reply has calls exactly when the answer has, and all can be read.
    The answer may also be BFCL's `ground_truth`, which lists the values that each parameter allows.

    Attributes:
      read: finds the calls in a reply, and in the task's answer.
      reasoning: whether the format also asks for a reasoning block first.
    """

    read: Reader = read_calls
    reasoning: bool = False

    def check(self, task: Task) -> None:
        require(
            task.answer is not None and self.read(task.answer) is not None,
            f"CallMatch needs the expected calls as the answer, but that of task {task.id!r} is "
            f"{task.answer!r:.200}.",
        )

    def __call__(self, actor: Actor, episodes: Sequence[Episode]) -> list[dict[str, float]]:
        found = [self._parts(episode) for episode in episodes]
        both = zip(episodes, found, strict=True)
        actor.log(partly_matched=[abs(x["match"]) < 3 for e, x in both if self.wanted(e.task)])
        return found

    def wanted(self, task: Task) -> Sequence[Call]:
        """The calls in the task's answer."""
        answer = task.answer or ""
        return matching.ground_truth(answer) or self.read(answer) or []

    def _parts(self, episode: Episode) -> dict[str, float]:
        wanted, given = self.wanted(episode.task), self.read(episode.replies)
        reasoned = all(turn.message.content.strip() != turn.reply.strip() for turn in episode.turns)
        formed = given is not None and bool(given) == bool(wanted) and bool(episode.reply.strip())
        match = 6 * share_matched(wanted, given or []) - 3 if wanted else 0.0
        return {"format": float(formed and (reasoned or not self.reasoning)), "match": match}


def share_matched(wanted: Sequence[Call], given: Sequence[Call]) -> float:
    """From 0 to 1: how many of the names, parameter names and values are right."""
    earned, unused = _jaccard((n for n, _ in wanted), (n for n, _ in given)), list(given)
    for name, arguments in wanted:
        fits = [(_fit(arguments, a), -i) for i, (n, a) in enumerate(unused) if n == name]
        if fits:
            earned += max(fits)[0]
            del unused[-max(fits)[1]]
    return earned / (1 + sum(1 + len(arguments) for _, arguments in wanted))


def _fit(wanted: Mapping[str, Any], given: Mapping[str, Any]) -> float:
    left_out = [
        key for key, value in wanted.items() if key not in given and matching.is_optional(value)
    ]
    right = [matching.same_argument(wanted, given, key) for key in wanted]
    return _jaccard(wanted, [*given, *left_out]) + sum(right) + len(left_out)


def _jaccard(a: Iterable[str], b: Iterable[str]) -> float:
    one, other = collections.Counter(iter(a)), collections.Counter(iter(b))
    return (one & other).total() / (one | other).total() if one or other else 1.0


@dataclasses.dataclass(frozen=True)
class Tiered(Reward):
    """TIER's reward, from 0 to 1, for any calls that are valid, run, and give the answer.

    The parts are 0.1 for readable calls; 0.3 for names, parameters and types that fit the schemas;
    0.1 if all run; and 0.5 if the last result is the task's answer. No reference calls are needed.

    Attributes:
      tools: functions or JSON schemas, as for a `Toolbox`. The reply's calls are run.
      run: `(name, arguments)` to a result, for the tools that are given as schemas.
      read: finds the calls in a reply.
    """

    tools: Sequence[Tool] = ()
    _: dataclasses.KW_ONLY
    run: Callable[[str, dict[str, Any]], Any] | None = None
    read: Reader = read_calls

    def check(self, task: Task) -> None:
        require(self.tools, "Tiered runs the calls, so it needs tools: rewards.Tiered([function]).")
        require(task.answer is not None, f"Tiered needs an answer, but task {task.id!r} has none.")
        self._toolbox  # noqa: B018 Making it checks the tools.

    def __call__(self, actor: Actor, episodes: Sequence[Episode]) -> list[dict[str, float]]:
        calls = [self._typed(self.read(episode.replies) or []) for episode in episodes]
        jobs = {i: functools.partial(self._run, some) for i, some in enumerate(calls) if some}
        results, found = run_once(actor, jobs), []
        for index, (episode, some) in enumerate(zip(episodes, calls, strict=True)):
            texts = results.get(index)  # A tool that hangs or breaks leaves a Failure.
            ran = isinstance(texts, list) and not any(text.startswith(ERROR) for text in texts)
            right = ran and _same(results[index][-1], episode.task.answer or "")
            earned = 0.1 * bool(some), self._schema(some), 0.1 * ran, 0.5 * right
            found.append(dict(zip(("format", "schema", "runs", "answer"), earned, strict=True)))
        return found

    def _typed(self, calls: Sequence[Call]) -> list[Call]:
        return [(n, json_schemas.typed(given, self._parameters.get(n, {}))) for n, given in calls]

    def _schema(self, calls: Sequence[Call]) -> float:
        schemas = self._parameters
        if not calls or any(name not in schemas for name, _ in calls):
            return 0.0
        names = types = 0
        for name, arguments in calls:
            known, needed = schemas[name].get("properties", {}), schemas[name].get("required", ())
            names += len(arguments.keys() - known.keys()) + len({*needed} - arguments.keys())
            alone = schemas[name] | {"required": []}
            given = ({k: v} for k, v in arguments.items() if k in known)
            types += sum(bool(json_schemas.fault(one, alone, name)) for one in given)
        return 0.1 + sum(max(0.0, 0.1 - 0.025 * errors) for errors in (names, types))

    def _run(self, calls: Sequence[Call]) -> list[str]:
        text = "\n".join(str(call_syntax.Call(name, dict(arguments))) for name, arguments in calls)
        return [message.content for message in self._toolbox.answer(text)]

    @functools.cached_property
    def _parameters(self) -> dict[str, Any]:
        return {s["name"]: s["parameters"] for s in map(json_schemas.describe, self.tools)}

    @functools.cached_property
    def _toolbox(self) -> Toolbox:
        return Toolbox(self.tools, run=self.run)


def _same(result: str, answer: str) -> bool:
    try:
        return matching.equal(json.loads(answer), json.loads(result))
    except (ValueError, RecursionError):
        return result.strip() == answer.strip()

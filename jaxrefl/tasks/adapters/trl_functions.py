"""Reward functions that were written for TRL's `GRPOTrainer`."""

import asyncio
import dataclasses
import inspect
import math
import numbers
import re
from collections.abc import Callable, Sequence
from typing import Any

from jaxrefl.episodes import Feedback, Task, Verifier
from jaxrefl.errors import require, unknown
from jaxrefl.messages import chat
from jaxrefl.tasks.files.column_names import Names

RewardFunction = Callable[..., Any]

# `tasks.load` takes the answer out of its column, so a function gets it under every usual name.
_ANSWER_COLUMNS = " ".join(Names().answer).split()
_SAYS_RIGHT = re.compile(r"(?<!in)(?:accura|correct(?!ion))|(?<![a-z])acc(?![a-z])", re.I)
_SAYS_FORM = re.compile(r"(?<!in)format|syntax|grammar|spelling", re.I)


@dataclasses.dataclass(frozen=True)
class TrainerState:
    """What a reward function gets as `trainer_state`.

    Attributes:
      global_step: the steps that are finished.
      max_steps: the steps of the whole run.
      epoch: the passes over the training tasks so far.
    """

    global_step: int = 0
    max_steps: int = 1
    epoch: float = 0.0


@dataclasses.dataclass(frozen=True)
class Completion:
    """One reply: its `text` with any reasoning block, and its sampled `ids`."""

    text: str
    ids: Sequence[int] = ()


def trl_rewards(
    *functions: RewardFunction,
    weights: Sequence[float] | None = None,
    solved: RewardFunction | str | None = None,
) -> Verifier:
    """A verifier that adds up reward functions written for TRL, which may be `async`.

    Each is called once for all the replies of a group, with `prompts`, `completions`,
    `completion_ids`, `trainer_state`, every field of the task's metadata, and its answer as
    `answer`, `solution`, `ground_truth`, `target` and the other usual names. A completion has its
    reasoning block, and is a list of messages if the prompt is.

    Args:
      *functions: one that gives a reply None is left out of its sum. If all do, the reply is not
        scored. Each function's own reward is in `Feedback.parts`.
      weights: one for each function. By default, 1.
      solved: the function, or its name, whose reward of 1 or more means that a reply is right. By
        default the only function, or the only one whose name says accuracy or correctness. If there
        is none, success is not reported.
    """
    require(functions, "trl_rewards needs at least one reward function.")
    for function in functions:
        _check(function)
    weights = (1.0,) * len(functions) if weights is None else tuple(weights)
    require(
        len(weights) == len(functions)
        and all(isinstance(w, numbers.Real) and math.isfinite(w) for w in weights),
        f"trl_rewards needs a number as the weight of each of its {len(functions)} functions.",
    )
    return _Rewards(functions, weights, _decider(functions, solved))


@dataclasses.dataclass(frozen=True)
class _Rewards:
    """The verifier that `trl_rewards` returns.

    Attributes:
      decider: the index of the function that says whether a reply is right, if one does. A resume
        does not compare this field, so that a run which lacks it can be given one.
    """

    functions: Sequence[RewardFunction]
    weights: Sequence[float]
    decider: int | None = dataclasses.field(default=None, compare=False)

    def __call__(self, reply: str, task: Task) -> Feedback:
        return self.grade_group([Completion(reply)], task, TrainerState())[0]

    @property
    def names(self) -> list[str]:
        """A distinct name for each function."""
        given = [*map(_name, self.functions)]
        return [n if given.count(n) == 1 else f"{n}_{i}" for i, n in enumerate(given, 1)]

    def grade_group(
        self, completions: Sequence[Completion], task: Task, state: TrainerState
    ) -> list[Feedback]:
        # A function may change the lists that it is given, so each gets its own.
        by_function = [_call(f, _arguments(completions, task, state)) for f in self.functions]
        return [self._feedback(rewards) for rewards in zip(*by_function, strict=True)]

    def _feedback(self, rewards: Sequence[float | None]) -> Feedback:
        each = zip(self.names, self.weights, rewards, strict=True)
        given = [(name, weight, reward) for name, weight, reward in each if reward is not None]
        decisive = None if self.decider is None else rewards[self.decider]
        return Feedback(
            sum(weight * reward for _, weight, reward in given) if given else None,
            solved=None if decisive is None else decisive >= 1,
            tells_success=False,
            parts={name: reward for name, _, reward in given},
        )


def within(verifier: object) -> _Rewards | None:
    """The result of `trl_rewards` that `verifier` is or wraps with a feedback level, if any."""
    inner = getattr(verifier, "verifier", verifier)
    return inner if isinstance(inner, _Rewards) else None


def _decider(functions: Sequence[RewardFunction], named: RewardFunction | str | None) -> int | None:
    """The index of the function that says whether a reply is right, if exactly one does."""
    names = [*map(_name, functions)]
    if named is not None:
        found = [i for i, function in enumerate(functions) if named in (function, names[i])]
        if not found:
            raise unknown(
                "reward function", named if isinstance(named, str) else _name(named), names
            )
        require(len(found) == 1, f"Several functions are named {named!r}. Give solved=FUNCTION.")
    elif len(functions) == 1:
        found = [0]
    else:
        found = [
            i for i, n in enumerate(names) if _SAYS_RIGHT.search(n) and not _SAYS_FORM.search(n)
        ]
    return found[0] if len(found) == 1 else None


def _arguments(
    completions: Sequence[Completion], task: Task, state: TrainerState
) -> dict[str, Any]:
    prompt: Any = task.prompt
    texts: list[Any] = [completion.text for completion in completions]
    if not isinstance(prompt, str):
        prompt = [{"role": message.role, "content": message.content} for message in chat(prompt)]
        texts = [[{"role": "assistant", "content": text}] for text in texts]
    columns = {**dict.fromkeys(_ANSWER_COLUMNS, task.answer), **task.metadata, "prompts": prompt}
    if pictures := [picture.pillow() for m in chat(task.prompt) for picture in m.images]:
        columns |= {"images": pictures, "image": pictures[0]}
    return {
        **{name: [value] * len(completions) for name, value in columns.items()},
        **dict.fromkeys(("log_extra", "log_metric"), lambda name, value: None),
        "completions": texts,
        "completion_ids": [list(completion.ids) for completion in completions],
        "trainer_state": state,
    }


def _call(function: RewardFunction, arguments: dict[str, Any]) -> list[float | None]:
    count, parameters = len(arguments["completions"]), inspect.signature(function).parameters
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        arguments = {name: value for name, value in arguments.items() if name in parameters}
    rewards = function(**arguments)
    if inspect.iscoroutine(rewards):
        rewards = asyncio.run(rewards)
    if isinstance(rewards, str) or not hasattr(rewards, "__len__") or len(rewards) != count:
        raise TypeError(
            f"{_name(function)} must return a list with a reward for each completion, not "
            f"{rewards!r:.100}."
        )
    return [None if r is None or math.isnan(float(r)) else float(r) for r in rewards]


def _check(function: Any) -> None:
    require(callable(function), f"trl_rewards takes functions, not {function!r:.80}.")
    environments = inspect.signature(function).parameters.get("environments")
    require(
        environments is None or environments.default is not environments.empty,
        f"{_name(function)} needs TRL's 'environments'. Write it as a jaxrefl.Env.",
    )


def _name(function: Any) -> str:
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)

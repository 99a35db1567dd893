"""The procedural problems of reasoning-gym (arXiv:2505.24760)."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jaxrefl.episodes import Feedback, FeedbackLevel, Task
from jaxrefl.errors import UserError, require, unknown
from jaxrefl.messages import Message
from jaxrefl.tasks.adapters.packages import installed
from jaxrefl.tasks.feedback_levels import leveled
from jaxrefl.tasks.generating import check_counts
from jaxrefl.tasks.sets import TaskSet

_SYSTEM = "Solve the problem. Put the final answer, and nothing else, in <answer></answer> tags."
_SEED_STRIDE = 10**7  # Item i is drawn from seed + i, so nearby seeds would share most items.


def reasoning_gym(
    name: str,
    *,
    size: int = 1000,
    held_out: int = 100,
    seed: int = 0,
    feedback: FeedbackLevel | None = None,
    allow_unisolated: bool = False,
    **options: Any,
) -> TaskSet:
    """Problems from one of reasoning-gym's generators, scored by its own `score_answer`.

    What is scored is the last `<answer>` block, or the whole reply if there is none. A problem
    that is drawn more than once stays on one side of the split.

    Args:
      name: the generator, such as "leg_counting".
      size: the number of training tasks.
      held_out: the number of held-out tasks.
      seed: selects the tasks.
      feedback: "score", "fault", "hint" or "answer".
      allow_unisolated: allows a scorer that runs the model's answer as Python, in this process.
      **options: the generator's own, such as `max_animals=4`.
    """
    gym = installed("reasoning_gym")
    known = gym.factory.DATASETS
    if name not in known:
        raise unknown("reasoning-gym generator", name, known)
    require(name != "composite", "Combine reasoning-gym's generators with tasks.mix.")
    check_counts(name, size=size, held_out=held_out, seed=seed)
    fields = [field.name for field in dataclasses.fields(known[name][1])]
    for option in options:
        if option not in fields:
            raise unknown(f"option of {name}:", option, fields)
    try:
        problems = gym.create_dataset(
            name, size=size + held_out, seed=seed * _SEED_STRIDE, **options
        )
    except (AssertionError, TypeError, ValueError) as error:
        raise UserError(f"reasoning-gym refuses these options for {name}: {error}") from None
    require(
        allow_unisolated is True or not _runs_code(problems.score_answer),
        f"reasoning-gym scores {name} by running the model's answer as Python, with no isolation. "
        "To allow that, pass allow_unisolated=True or --set tasks.allow_unisolated=true.",
    )
    verifier = leveled(_scorer(problems.score_answer, gym.utils.extract_answer), feedback)
    tasks = [_task(f"{name}/{i}", problems[i], verifier) for i in range(size + held_out)]
    return TaskSet.split(tasks, held_out, name=name)


def _task(name: str, entry: dict[str, Any], verifier: Any) -> Task:
    prompt = (Message("system", _SYSTEM), Message("user", entry["question"]))
    answer = None if entry["answer"] is None else str(entry["answer"])
    return Task(name, prompt, answer, {"entry": entry}, verifier=verifier)


def _scorer(score: Callable[..., float], extract: Callable[[str], str | None]) -> Callable:
    def verify(reply: str, task: Task) -> Feedback:
        marked = extract(reply)
        given = score(reply.strip() if marked is None else marked, task.metadata["entry"])
        fault = "The answer is wrong." if marked else "The reply has no answer in <answer> tags."
        return Feedback(float(given), "" if given >= 1 else fault)

    return verify


def _runs_code(score: Any) -> bool:
    """Whether a scorer calls `eval`, or SymPy's parser, which does."""
    return bool({"eval", "exec", "parse_expr", "sympify"} & {*score.__code__.co_names})

"""Sessions of Reflection-Bench's tests, as tasks."""

import dataclasses
import functools
import random
import re
from collections.abc import Sequence

from jaxrefl.episodes import Env, Feedback, FeedbackLevel, Task
from jaxrefl.errors import require, unknown
from jaxrefl.messages import Prompt
from jaxrefl.tasks.environments.cognitive_tests import TESTS
from jaxrefl.tasks.feedback_levels import at_level, check_level
from jaxrefl.tasks.sets import TaskSet

_SOLVED_FROM = 0.75


def reflection_bench(
    *,
    test: str | None = None,
    trials: int = 24,
    size: int = 700,
    held_out: int = 70,
    seed: int = 0,
    labels: Sequence[str] = ("A", "B", "C", "D"),
    request: str = "Reply with the letter of your choice.",
    feedback: FeedbackLevel | None = None,
) -> TaskSet:
    """Seven tests from cognitive psychology, each a series of choices that teach its rule.

    A session scores the share of its scored trials with a right choice, and is solved from 3/4.
    Its parts are "accuracy", which is that share; "chance", what guessing would get; and
    "unreadable", the share of the replies that name no option.

    Follows the tasks of "Reflection-Bench" (arXiv:2410.16270), YabYum/ReflectionBench, in our own
    words and with shorter sessions. All are scored by their right choices: the oddball is pointed
    out, where the authors measure surprise by an embedding, and half of the first draws in the
    gambling task lose, whatever the deck.

    Args:
      test: "oddball", "n-back", "reversal", "card-sorting", "weather", "gambling" or
        "meta-reversal". By default all, in turn.
      trials: the turns of a session, a multiple of 12. `Sampling.max_turns` must allow them.
      size: the number of training sessions.
      held_out: the number of held-out sessions.
      seed: selects the sessions.
      labels: the four words that stand for the options. The last one in a reply counts.
      request: ends every turn.
      feedback: "score", "fault", "hint" or "answer". By default, the count of right choices.
    """
    if test is not None and test not in [*TESTS]:
        raise unknown("test", test, TESTS)
    for name, number in {
        "size": size,
        "held_out": held_out,
        "seed": seed,
        "trials": trials,
    }.items():
        require(type(number) is int and number >= 0, f"{name} is a whole number, not {number!r}.")
    require(trials and trials % 12 == 0, f"trials is a multiple of 12, not {trials}.")
    require(
        all(isinstance(x, str) and re.fullmatch(r"\w+", x) for x in labels)
        and len(labels) == len({*labels}) == 4,
        f"labels are four different words, not {labels!r}.",
    )
    check_level(feedback)
    names = [test] if test else [*TESTS]
    env = functools.partial(_Session, labels=tuple(labels), request=request, level=feedback)

    def session(side: str, index: int) -> Task:
        name = names[index % len(names)]
        metadata = {"test": name, "trials": trials, "draw": f"{side} {index} {seed}"}
        task = Task(f"reflection-bench/{name}/{side}/{index}", "", metadata=metadata, env=env)
        return dataclasses.replace(task, prompt=task.open().reset(0))

    train = [session("train", index) for index in range(size)]
    return TaskSet(train, [session("held_out", i) for i in range(held_out)], "reflection-bench")


@dataclasses.dataclass
class _Session(Env):
    task: Task
    labels: tuple[str, ...]
    request: str
    level: FeedbackLevel | None

    def reset(self, seed: int) -> Prompt:
        about = self.task.metadata
        self._test = TESTS[about["test"]](random.Random(about["draw"]), about["trials"])
        self._trial = next(self._test)
        self._right, self._chances, self._unread = list[bool](), list[float](), list[bool]()
        return self.task.prompt or self._question()

    def step(self, reply: str) -> tuple[Prompt | None, Feedback | None]:
        trial = self._trial
        offered = self.labels[: len(trial.options)]
        named = [word for word in re.findall(r"\w+", reply) if word in offered]
        choice = offered.index(named[-1]) if named else None
        self._unread.append(choice is None)
        if trial.best:
            self._right.append(choice in trial.best)
            self._chances.append(len(trial.best) / len(offered))
        try:
            self._trial = self._test.send(choice)
        except StopIteration:
            return None, self._result()
        return self._question(), None

    def expert(self) -> str:
        return self.labels[min(self._trial.best, default=0)]

    def _question(self) -> str:
        options = map("{}: {}".format, self.labels, self._trial.options)
        return "\n".join([self._trial.text, *options, self.request])

    def _result(self) -> Feedback:
        right, scored = sum(self._right), len(self._right)
        parts = {
            "accuracy": right / scored,
            "chance": sum(self._chances) / scored,
            "unreadable": sum(self._unread) / len(self._unread),
        }
        text = f"You chose well in {right} of the {scored} turns that count."
        solved = right / scored >= _SOLVED_FROM
        return at_level(self.level, Feedback(right / scored, text, solved=solved, parts=parts))

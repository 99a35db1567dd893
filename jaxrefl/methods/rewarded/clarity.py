"""CLARity."""

import dataclasses
import re
import string
from collections.abc import Sequence

import numpy as np

from jaxrefl import Actor, Feedback, Message, Method, Row, Task, prompts, rewards, verifiers
from jaxrefl.acting.rewarding import Source
from jaxrefl.field_checks import PositiveShare
from jaxrefl.messages import chat
from jaxrefl.methods.baselines import GRPO
from jaxrefl.methods.credit import grouped
from jaxrefl.methods.staged import Staged
from jaxrefl.quoting import Text, joined, quote, text_of
from jaxrefl.rewards.consistency import choices_of, letters

Statements = dict[str, list[tuple[Text, bool]]]
"""For each easy question's id, a statement for each option, and whether that is true."""

_OPTION_LINE = re.compile(r"^\(?[A-Z][).:] .*$", re.MULTILINE)
_HOW = "Go through them in turn. End with a line of 'Answer:' and all their letters."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reformulating(GRPO):
    """GRPO that breaks the questions that have become easy into statements, and regroups those.

    A new question asks for all the true, or all the false, among statements from several easy
    questions, so that guessing seldom pays. The metric `reformulated` is their share of the batch.

    Attributes:
      easy: the share of right replies in its group from which a question is easy. None leaves all
        questions as they are.
    """

    reward: Source | None = dataclasses.field(default_factory=rewards.Consistency)
    group_size: int = 6
    kl: float = 0.001
    easy: PositiveShare | None = 0.8
    chooses_attempts = True
    needs_success = True

    def init(self) -> Statements:
        return {}

    def collect(
        self, actor: Actor, tasks: Sequence[Task], state: Statements
    ) -> tuple[list[Row], Statements]:
        actor.log(reformulated=[task.id in state for task in tasks])
        asked = [_regrouped(actor.rng, t, state) if t.id in state else t for t in tasks]
        attempts, state = actor.attempt(asked, self.group_size), dict(state)
        for group in grouped(attempts):
            task, passed = group[0].task, np.mean([episode.solved for episode in group])
            is_original = choices_of(task) and not task.metadata.get("several")
            if self.easy and is_original and passed >= self.easy:
                state[task.id] = _statements(task)
        return self.grpo_rows(actor, attempts), state


def _statements(task: Task) -> list[tuple[Text, bool]]:
    last = joined([prompts.question(task.prompt)])
    asked = last.content.replace(task.answer_format, "")
    question = Message("user", " ".join(_OPTION_LINE.sub("", asked).split()), images=last.images)
    return [
        (
            quote(['To "', question, f'", the right reply is "{option}".'], ""),
            _is_right(letter, task),
        )
        for letter, option in zip(string.ascii_uppercase, choices_of(task), strict=False)
    ]


def _is_right(letter: str, task: Task) -> bool:
    return bool(verifiers.multiple_choice(f"Answer: {letter}", task).success)


def _regrouped(rng: np.random.Generator, task: Task, state: Statements) -> Task:
    """A question with as many options as `task`, drawn from its own and other easy ones."""
    ids, count = list(state), len(state[task.id])
    others = [ids[i] for i in rng.choice(len(ids), min(count, len(ids)), replace=False)]
    pool = [statement for name in dict.fromkeys([task.id, *others]) for statement in state[name]]
    drawn = dict(zip(string.ascii_uppercase, rng.permutation(len(pool))[:count], strict=False))
    wanted = bool(rng.choice(sorted({pool[index][1] for index in drawn.values()})))
    listed = [quote([f"{letter}.", pool[index][0]], " ") for letter, index in drawn.items()]
    question = f"Which of these statements are {'true' if wanted else 'false'}?"
    system = [message for message in chat(task.prompt) if message.role == "system"]
    return Task(
        f"{task.id}/regrouped",
        (*system, joined([question, *listed, "", _HOW], "\n")),
        ", ".join(letter for letter, index in drawn.items() if pool[index][1] == wanted),
        {"choices": [text_of(pool[index][0]) for index in drawn.values()], "several": True},
        verifier=_all_and_only,
    )


def _all_and_only(reply: str, task: Task) -> Feedback:
    is_right = letters(reply, task) == set(str(task.answer).split(", "))
    return Feedback(1.0) if is_right else Feedback(0.0, "Those are not the right statements.")


_REFINE = GRPO(reward=rewards.Deliberation(), group_size=6, kl=0.001)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CLARity(Staged):
    """First rewards going through every option, and then right choices that follow from that.

    CLARity, arXiv:2510.09278. Follows the authors' code. They regroup the easier half of the
    questions before training, and have a model reword the statements. Here a question is regrouped
    once the policy finds it easy, and a statement quotes its question. Tasks need the field
    "choices", and a prompt that asks for reasoning.
    """

    first: Method = _REFINE
    steps: int = 10
    then: Method = dataclasses.field(default_factory=Reformulating)

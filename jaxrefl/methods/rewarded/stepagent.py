"""StepAgent."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from jaxrefl import Actor, Env, Episode, Message, Row, Task, Term, advantages, groups, losses
from jaxrefl.acting.given_replies import play_given
from jaxrefl.acting.play import Play
from jaxrefl.errors import require
from jaxrefl.field_checks import Positive
from jaxrefl.messages import Chat, chat
from jaxrefl.methods import needs
from jaxrefl.methods.baselines.sft import SFT
from jaxrefl.methods.credit import relative
from jaxrefl.methods.policy_gradient import PolicyGradient
from jaxrefl.rewards import reading
from jaxrefl.tasks.environments.expert import demonstration

_DISCRIMINATOR = "discriminator"


@dataclasses.dataclass(frozen=True, kw_only=True)
class StepAgent(PolicyGradient):
    """Acts at every state of an expert's episode, and learns from how its action differs.

    The episode is that of an environment's `expert`, or a chat from a data file. No score is read.
    In the variant "implicit", DPO prefers the expert's action to each different one of the policy.
    In "inverse", the role "discriminator" learns to tell the two apart, and the policy is rewarded
    with `-log(1 - D)`, where `D` is the chance that an action is taken for the expert's.

    From arXiv:2411.03817. Follows the abstract; the losses and constants are our reading. The
    inverse variant compares the actions at one state with each other, and has no critic. For a
    warm start on the expert's actions, train `SFT` on `tasks.expert_turns` first.

    While `step_reward` stays near log 2, the discriminator is at chance and the inverse variant
    follows noise. On the testbed that lasts for most of the budget, and it has not learnt there.

    Attributes:
      group_size: the actions sampled at each state.
      variant: how the comparison becomes a reward. The fields of the policy loss are for "inverse".
      beta: for "implicit", how strongly the policy is tied to the starting model.
      reply: for tasks with no environment, the metadata field with the expert's last reply. Without
        it, the task's answer is used.
    """

    group_size: int = 4
    variant: Literal["implicit", "inverse"] = "implicit"
    beta: Positive[float] = 0.1
    reply: str = "response"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.reward is None, "StepAgent learns from an expert, and takes no reward.")
        if self.variant == "inverse":
            self.require_groups()

    def terms(self) -> list[Term]:
        if self.variant == "implicit":
            return [Term(functools.partial(losses.dpo, beta=self.beta), name="preference")]
        return [*super().terms(), Term(losses.binary, name=_DISCRIMINATOR, model=_DISCRIMINATOR)]

    def check(self, tasks: Sequence[Task]) -> None:
        needs.expert(self, tasks)
        for task in tasks:
            require(
                task.env or SFT(reply=self.reply).has_reply(task),
                f"StepAgent needs an expert's reply, but task {task.id!r} has no environment, no "
                f"answer and no text in the field {self.reply!r}.",
            )

    def collect(self, actor: Actor, tasks: Sequence[Task], state: Any) -> tuple[list[Row], Any]:
        lessons = [x for t in tasks if not t.env for x in SFT(reply=self.reply).lessons(t)]
        lessons += _expert_steps(actor, [task for task in tasks if task.env])
        states, n = [task for task, _ in lessons], self.group_size
        shown = actor.write(states, [reply for _, reply in lessons])
        asked = [chat(task.prompt) for task in states]
        tried = actor.generate(asked, n, about=states, role="action", sampling=actor.sampling)
        pairs = [(shown[i // n], own) for i, own in enumerate(tried) if own.turns]
        differs = [expert.reply.split() != own.reply.split() for expert, own in pairs]
        actor.log(actions_unlike_the_experts=differs)
        if self.variant == "inverse":
            return self._adversarial(actor, pairs), state
        unequal = [pair for pair, is_unequal in zip(pairs, differs, strict=True) if is_unequal]
        sides = [expert for expert, _ in unequal], [own for _, own in unequal]
        return actor.pairs(*sides, temperature=1.0), state  # The expert's actions have no other.

    def _adversarial(self, actor: Actor, pairs: Sequence[tuple[Episode, Episode]]) -> list[Row]:
        """The policy's rows, and the discriminator's with an expert's action for each of those."""
        actions, own_rows = [], []
        judged: list[Row] = []
        for expert, own in pairs:
            both = _labelled(actor, expert, 1), _labelled(actor, own, 0)
            if all(reading.fits(actor, _DISCRIMINATOR, row) for row in both):
                actions.append(own)
                own_rows.append(both[1])
                judged += both
        if not actions:
            return []
        logits = np.concatenate(actor.score(own_rows, "value", model=_DISCRIMINATOR))
        earned = np.logaddexp(0, logits)  # -log(1 - sigmoid(logits))
        actor.log(step_reward=earned)
        credit = relative(actor, earned, groups(actions), advantages.center)
        return [*self.rows(actor, actions, credit, terms=self.fed("policy")), *judged]


def _labelled(actor: Actor, action: Episode, target: float) -> Row:
    ids = reading.whole(actor, _DISCRIMINATOR, action)
    row = reading.readout(actor, _DISCRIMINATOR, [ids], target=target)
    return dataclasses.replace(row, terms=(_DISCRIMINATOR,))


@dataclasses.dataclass
class _Demonstration(Env):
    """Opens with the expert's whole episode. As an environment, it is played on one host only."""

    task: Task
    concurrency = 1  # The task's own environment may allow no more.

    def reset(self, seed: int) -> Chat:
        return demonstration(self.task.metadata["played"], seed)

    def step(self, reply: str) -> tuple[None, None]:
        return None, None


def _expert_steps(actor: Actor, tasks: Sequence[Task]) -> list[tuple[Task, Message]]:
    """Each of the expert's actions, with the task whose prompt is the chat before it."""
    wrapped = [Task(t.id, t.prompt, metadata={"played": t}, env=_Demonstration) for t in tasks]
    plays = [Play(task=task, group=0, seed=int(actor.rng.integers(2**31))) for task in wrapped]
    play_given(plays, [""] * len(plays), actor.pool)
    actor.failures.record("The expert", [play.error for play in plays])
    return [
        (dataclasses.replace(task, prompt=play.opening[:index]), message)
        for task, play in zip(tasks, plays, strict=True)
        for index, message in enumerate(play.opening)
        if index and message.role == "assistant"
    ]

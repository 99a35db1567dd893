"""Agentic Critical Training."""

import contextlib
import dataclasses
import random
from collections.abc import Mapping, Sequence
from typing import Any

from jaxrefl import Actor, Env, Episode, Message, Method, Role, Row, Task, judges, parents
from jaxrefl.messages import Chat, chat
from jaxrefl.methods import needs
from jaxrefl.methods.baselines.grpo import GRPO
from jaxrefl.methods.credit import relative
from jaxrefl.methods.critics.critic import consult
from jaxrefl.methods.policy_gradient import PolicyGradient
from jaxrefl.methods.staged import Staged

_COMPARE = judges.Pairwise("The transcripts differ in the last reply. Which reply is better?")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PickTheExpert(PolicyGradient):
    """GRPO on choosing between an expert's action and the starting policy's, in a random order.

    In an environment the state is a random one on the path of its `expert`. In a one-turn task the
    expert's action is the answer. If the policy's action equals the expert's, or solves the task,
    no pair is made.

    Attributes:
      compare: the question. Its own model and sampling are not used.
    """

    compare: judges.Pairwise = _COMPARE
    needs_success = True
    needs_groups = True

    def roles(self) -> Mapping[str, Role]:
        return {"reference": Role()}

    def check(self, tasks: Sequence[Task]) -> None:
        needs.answer(self, [task for task in tasks if not task.env], "as the expert's action")
        needs.expert(self, tasks)

    def collect(self, actor: Actor, tasks: Sequence[Task], state: Any) -> tuple[list[Row], Any]:
        starts = [_on_the_path(task, actor.sampling.max_turns) for task in tasks]
        one_turn = dataclasses.replace(actor.sampling, max_turns=1)
        tried = actor.attempt(starts, role="alternative", model="reference", sampling=one_turn)
        actions = {e: _expert_action(e) for e in tried if e.turns and e.end != "error"}
        worse = [e for e, best in actions.items() if e.reply.strip() != best and not e.solved]
        choices = consult(
            *(actor, "policy", self.compare, [_saying(e, e.reply) for e in worse], self.group_size),
            against=[_saying(e, actions[e]) for e in worse],
            role="choice",
        )
        chose_well = [choice.score == 0 for choice in choices]
        actor.log(choices_right=chose_well)
        return self.rows(actor, choices, relative(actor, chose_well, parents(choices))), state


@dataclasses.dataclass(frozen=True, kw_only=True)
class ACT(Staged):
    """Rewards the policy for telling an expert's action from its own, before it learns to act.

    Only the choice is rewarded, so the reasons for it are the policy's own. The second stage is
    GRPO here; `then=methods.SFT()` is the paper's other form.

    Follows the abstract; the rest is our reading. The pairs are made as it goes.
    """

    first: Method = dataclasses.field(default_factory=PickTheExpert)
    steps: int = 10
    then: Method = dataclasses.field(default_factory=GRPO)


@dataclasses.dataclass
class _ExpertState(Env):
    """Opens at a state that the expert reaches, and answers any reply with the expert's."""

    task: Task
    max_turns: int

    def reset(self, seed: int) -> Chat:
        path: list[tuple[Chat, str]] = []
        with contextlib.closing(self.task.open()) as env:
            history, self.concurrency = chat(env.reset(seed)), env.concurrency
            while len(path) < self.max_turns and (action := env.expert()) is not None:
                path.append((history, action))
                if (seen := env.step(action)[0]) is None:
                    break
                history = (*history, Message("assistant", action), *chat(seen))
        if not path:
            raise ValueError("The expert knows no first action.")
        history, self._action = random.Random(seed).choice(path)
        return history

    def step(self, reply: str) -> tuple[str, float]:
        return self._action, float(reply.strip() == self._action.strip())


def _on_the_path(task: Task, max_turns: int) -> Task:
    if not task.env:
        return task
    return dataclasses.replace(task, env=lambda _: _ExpertState(task, max_turns))


def _expert_action(tried: Episode) -> str:
    action = tried.turns[0].observation[0].content if tried.task.env else tried.task.answer
    return str(action).strip()


def _saying(episode: Episode, reply: str) -> Episode:
    """`episode` with that reply, and nothing after it."""
    turn = dataclasses.replace(episode.turns[0], reply=reply.strip(), observation=())
    return dataclasses.replace(episode, turns=(turn,))

"""A vision-language model's rewards from frames, which refine a policy that began by imitation."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxrefl.control import results
from jaxrefl.control.agent import Agent
from jaxrefl.control.datasets.dataset import Given, source
from jaxrefl.control.descent import Trained
from jaxrefl.control.language import models
from jaxrefl.control.learners.learner import Experience, Learner
from jaxrefl.control.learners.ppo import PPO
from jaxrefl.control.moments import Moments
from jaxrefl.control.part import Context, Host, State
from jaxrefl.control.rewards.ratings import Ratings
from jaxrefl.control.sources import Expert
from jaxrefl.control.teachers.model import Prompted, readable
from jaxrefl.control.teachers.question import Answer, Question
from jaxrefl.control.teachers.teacher import Teacher
from jaxrefl.control.transitions import Metrics, Observation, Transition, where
from jaxrefl.field_checks import BelowOne, Positive, Share
from jaxrefl.messages import Message

_PROGRESS = "How far along is the task? Answer with one digit, from 0 for not begun to 9 for done."
_COMPLETION = "Is the task done? Answer Yes or No."
_CONTRAST = "In which of the two pictures is the task further along? Answer First, Second or Same."


@dataclasses.dataclass(frozen=True, kw_only=True)
class FrameJudge(Prompted):
    """Rates a clip from 0 to 1, by the mean of three answers about its first and last frames.

    They are how far along the task is, whether it is done, and whether it has come nearer.
    """

    def answers(self, host: Host, questions: Sequence[Question]) -> Sequence[Answer]:
        clips = [results.frames(host.env, question.clips[0]) for question in questions]

        def asked(question: str, *places: int) -> list[Message]:
            text = f"The task: {self.description}\n{question}"
            return [Message("user", text, images=tuple(x[i] for i in places)) for x in clips]

        progress = models.grades(host, asked(_PROGRESS, -1))
        completion = models.chances(host, asked(_COMPLETION, -1), ("Yes", "No"))[:, 0]
        contrast = models.chances(host, asked(_CONTRAST, 0, -1), ("First", "Second", "Same"))
        return readable((progress + completion + contrast @ [0, 1, 0.5]) / 3)


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeldRatings(Ratings):
    """Ratings less their mean. An episode that terminates keeps its last reward for ever.

    Otherwise ratings above 0 would pay an agent to put off finishing.

    Attributes:
      gamma: the learner's discount.
    """

    teacher: Teacher | str = FrameJudge()
    length: Positive[int] | None = 1
    gamma: BelowOne[Share] = 0.99

    def __call__(self, context: Context, state: State, steps: Transition) -> jax.Array:
        lessons = state["lessons"]
        rated = lessons.clips.info["within"].sum((1, 2)) * lessons.is_answered
        mean = self.weight * lessons.answers.sum() / jnp.maximum(rated.sum(), 1)
        reward = super().__call__(context, state, steps) - mean
        return jnp.where(steps.terminated, reward / (1 - self.gamma), reward)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClonedPPO(PPO):
    """PPO from a policy that imitates demonstrations. Those also fix the scale of its inputs.

    Attributes:
      cloning_updates: before the run's first step.
      softness: the weight of entropy in cloning, which leaves the policy something to explore.
    """

    demonstrations: Given = Expert()
    cloning_updates: Positive[int] = 300
    softness: BelowOne[Share] = 0.3

    def load(self, host: Host) -> Any:
        return source(self.demonstrations).demonstrations(host)

    def init(self, context: Context, observation: Observation, key: jax.Array) -> State:
        keys, shown = jax.random.split(key), context.data
        state = super().init(context, observation, keys[0])
        state["seen"] = jax.tree.map(
            lambda x, m: m and Moments(m.count, x.mean(0), x.var(0) + 0.01),
            shown.observation,
            state["seen"],
        )

        def objective(weights: Any, rows: jax.Array) -> tuple[jax.Array, Metrics]:
            policy = self.policy(weights, self.inputs(state, shown[rows].observation))
            return -(policy.logp(shown[rows].action) + self.softness * policy.entropy).mean(), {}

        batches = jax.random.randint(keys[1], (self.cloning_updates, 64), 0, len(shown.time))
        cloned, _ = state["trained"].fit(objective, batches, 3e-3)
        return {**state, "trained": Trained.of(cloned.weights)}

    def learn(
        self, context: Context, state: State, experience: Experience, key: jax.Array
    ) -> tuple[State, Metrics]:
        new, metrics = super().learn(context, state, experience, key)
        return {**new, "seen": state["seen"]}, metrics


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnlineVLMRewards(Agent):
    """Refines an imitator on a model's judgements of progress in its frames (arXiv:2603.16065).

    Follows the "tri" reward of physical-superintelligence-lab/Large-Reward-Models. They fine-tune
    the model for these three questions, and ask it during rollouts. Here it is prompted between
    steps about a sample of recent steps, and the agent learns from a network that is fitted to
    all of its answers. The policy is left as it is until the first answers.
    """

    learner: Learner = ClonedPPO()
    reward: Ratings = HeldRatings()

    def round(self, context: Context, state: State, key: jax.Array) -> tuple[State, Metrics]:
        new, metrics = super().round(context, state, key)
        is_taught = state["reward"]["lessons"].is_answered.any()
        return {**new, "learner": where(is_taught, new["learner"], state["learner"])}, metrics

"""ARP: imitation that is conditioned on how well frames match an instruction."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrefl.control import playing, results, returns
from jaxrefl.control.datasets.dataset import Given, source
from jaxrefl.control.environments.environment import Environment
from jaxrefl.control.language import models, wording
from jaxrefl.control.language.remembering import Remembering
from jaxrefl.control.learners.cloning import Cloning
from jaxrefl.control.learners.learner import Experience
from jaxrefl.control.method import Method
from jaxrefl.control.networks import for_policy
from jaxrefl.control.part import Context, Host, State
from jaxrefl.control.playing import Outcome
from jaxrefl.control.rewards.ratings import Ratings
from jaxrefl.control.sources import Expert
from jaxrefl.control.teachers.model import Prompted, readable
from jaxrefl.control.teachers.question import Answer, Question
from jaxrefl.control.teachers.teacher import Teacher
from jaxrefl.control.transitions import Metrics, Observation, Transition, zeros_like
from jaxrefl.errors import require
from jaxrefl.field_checks import Positive, Share
from jaxrefl.messages import Message

_MATCH = "How well does the picture match it? Answer with one digit, from 0 to 9 for perfectly."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Matcher(Prompted):
    """Rates from 0 to 1 how well a clip's last frame matches its instruction.

    That is the `description`, unless the environment has `instructions` and observes which one
    holds, as a one-hot "instruction".
    """

    def check(self, env: Environment) -> None:
        if not hasattr(wording.bare(env), "instructions"):
            super().check(env)
        else:
            require(env is wording.bare(env), "Pixels and history would hide the instruction.")

    def answers(self, host: Host, questions: Sequence[Question]) -> Sequence[Answer]:
        asked = []
        for (clip,) in (question.clips for question in questions):
            text = self.description
            if instructions := getattr(host.env, "instructions", None):
                text = instructions[clip.observation["instruction"][0].argmax()]
            frame = results.frames(host.env, clip)[-1]
            asked.append(Message("user", f"The instruction: {text}\n{_MATCH}", images=(frame,)))
        return readable(models.grades(host, asked))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Similarity(Ratings):
    """Ratings of single frames."""

    teacher: Teacher | str = Matcher()
    length: Positive[int] | None = 1

    def weights(self, context: Context, inputs: Any, key: jax.Array) -> Any:
        return super().weights(context, inputs[-1], key)

    def inputs(self, context: Context, state: State, steps: Transition) -> Any:
        return super().inputs(context, state, steps)[-1]

    def of(self, context: Context, state: State, frames: Observation) -> jax.Array:
        """[N] for N observations."""
        zeros = jnp.zeros(len(jax.tree.leaves(frames)[0]))
        action = zeros_like(context.env.actions.random(jax.random.key(0), len(zeros)))
        steps = Transition(frames, action, zeros, frames, zeros, zeros, zeros, {})
        return self(context, state, steps)


def signals(similarity: jax.Array, steps: Transition, window: int) -> jax.Array:
    """[T, 1 + window] each frame's return to go, then its similarity and those before it.

    An episode's first similarity stands in for those before its start.
    """
    to_go = returns.to_go(steps.changed(reward=similarity).reshape(-1, 1))
    back = jnp.minimum(jnp.arange(window), steps.time[:, None])
    return jnp.concatenate([to_go, similarity[jnp.arange(len(back))[:, None] - back]], axis=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ARP(Method):
    """Clones a policy that is told how much similarity to its instruction is to come.

    The policy never reads the instruction. In use it starts from a demonstrated return, which
    falls by each frame's similarity, so it can follow an instruction that no demonstration had.

    From arXiv:2309.10790, and the authors' code, csmile-1006/ARP. Similarity is a vision-language
    model's grade, where theirs is CLIP's. A network that is fitted to the grades gives it inside
    the compiled loop. So the policy also plays in the run's task, for frames to grade, but it
    learns only from demonstrations. It is a dense network over the last similarities, where theirs
    is a transformer. The model is not fine-tuned.

    Attributes:
      window: how many similarities the policy sees, the present frame's among them.
      quantile: of the demonstrations' returns, to start from. The largest is the slowest one's.
    """

    learner: Cloning = Cloning()
    reward: Similarity = Similarity()
    demonstrations: Given = Expert()
    window: Positive[int] = 4
    quantile: Share = 0.5

    def check(self, env: Environment) -> None:
        self.reward.check(env)

    def load(self, host: Host) -> Any:
        shown = source(self.demonstrations).demonstrations(host)
        return {"steps": shown, "starts": np.flatnonzero(shown.time == 0)}

    def round_size(self, env: Environment) -> int:
        return self.learner.envs * self.learner.rollout

    def init(self, context: Context, key: jax.Array) -> State:
        keys, shown = jax.random.split(key, 3), context.data["steps"]
        blank = shown[jnp.zeros((self.learner.rollout, 2 * self.learner.envs), int)]
        state = {
            "reward": self.reward.init(context, blank, keys[0]),
            "signals": jnp.zeros((len(shown.time), 1 + self.window)),
        }
        running = self._deployed(context, state).start(keys[1], self.learner.envs)
        inputs = self._reader(state)(running.observation)
        return state | {"running": running, "learner": self.learner.init(context, inputs, keys[2])}

    def round(self, context: Context, state: State, key: jax.Array) -> tuple[State, Metrics]:
        keys, shown, read = jax.random.split(key, 4), context.data["steps"], self._reader(state)

        def policy(observation: Observation, key: jax.Array) -> tuple[jax.Array, dict[str, Any]]:
            return self.learner.explore(context, state["learner"], read(observation), key)

        def sample(key: jax.Array, count: int) -> Transition:
            rows = jax.random.randint(key, (count,), 0, len(shown.time))
            inputs = read({"seen": shown[rows].observation, "memory": state["signals"][rows]})
            return shown[rows].changed(observation=inputs)

        env, length = self._deployed(context, state), self.learner.rollout
        running, own, metrics = playing.rollout(env, state["running"], policy, keys[0], length)
        others = shown[jax.random.randint(keys[1], own.time.shape, 0, len(shown.time))]
        both = jax.tree.map(lambda *x: jnp.concatenate(x, 1), own.like(others), others)
        reward, _, _ = self.reward.observe(context, state["reward"], both, keys[2])
        experience = Experience(lambda: own, sample)
        learner, more = self.learner.learn(context, state["learner"], experience, keys[3])
        return {**state, "running": running, "reward": reward, "learner": learner}, metrics | more

    def act(
        self, context: Context, state: State, observation: Observation, key: jax.Array
    ) -> jax.Array:
        """As at the start of an episode, since it is given no past."""
        inputs = self._reader(state)(self._deployed(context, state).at_start(observation))
        return self.learner.act(context, state["learner"], inputs)

    def evaluate(
        self, context: Context, state: State, key: jax.Array, episodes: int
    ) -> dict[str, Outcome]:
        env, read = self._deployed(context, state), self._reader(state)

        def policy(observation: Observation, key: jax.Array) -> tuple[jax.Array, dict[str, Any]]:
            return self.learner.act(context, state["learner"], read(observation)), {}

        return {"held_out": playing.episodes(env, policy, key, episodes)}

    def ask(self, context: Context, state: State, key: jax.Array) -> Any:
        return self.reward.ask(context, state["reward"], key)

    def answer(self, host: Host, questions: Any) -> Any:
        return self.reward.answer(host, questions)

    def hear(
        self, context: Context, state: State, answers: Any, key: jax.Array
    ) -> tuple[State, Metrics]:
        shown = context.data["steps"]
        reward, metrics = self.reward.hear(context, state["reward"], answers, key)
        similarity = self.reward.of(context, reward, shown.observation)
        state = {**state, "reward": reward, "signals": signals(similarity, shown, self.window)}
        return state, metrics | {"similarity_deviation": similarity.std()}

    def _deployed(self, context: Context, state: State) -> Remembering:
        """The environment, with a row of `signals` as the memory."""
        target = jnp.quantile(state["signals"][context.data["starts"], 0], self.quantile)

        def first(observation: Observation) -> jax.Array:
            now = self.reward.of(context, state["reward"], observation)
            return jnp.column_stack([jnp.full_like(now, target), *[now] * self.window])

        def following(memory: jax.Array, observation: Observation) -> jax.Array:
            now = self.reward.of(context, state["reward"], observation)
            return jnp.column_stack([memory[:, 0] - memory[:, 1], now, memory[:, 1:-1]])

        return Remembering(inner=context.env, first=first, following=following)

    def _reader(self, state: State) -> Any:
        """A function from what `_deployed` observes to the policy's inputs."""
        known = state["signals"]
        low, high, mean, deviation = known.min(0), known.max(0), known.mean(0), known.std(0)

        def read(observation: Observation) -> Observation:
            seen = for_policy(observation["seen"])
            if isinstance(seen, dict):
                seen = {name: x for name, x in seen.items() if name != "instruction"}
            signal = (jnp.clip(observation["memory"], low, high) - mean) / (deviation + 1e-6)
            return {"seen": seen, "signal": signal}

        return read

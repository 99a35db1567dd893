"""RE-MOVE: a policy that asks for help in words when it does not know where it is."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrefl.control import playing
from jaxrefl.control.datasets.dataset import Given, source
from jaxrefl.control.descent import Trained
from jaxrefl.control.environments.environment import Environment
from jaxrefl.control.language import models, wording
from jaxrefl.control.language.remembering import Remembering
from jaxrefl.control.method import Method
from jaxrefl.control.networks import Network, flat, for_policy
from jaxrefl.control.part import Context, Host, State
from jaxrefl.control.playing import Outcome
from jaxrefl.control.sources import Expert
from jaxrefl.control.teachers.asking import teacher_of
from jaxrefl.control.teachers.question import Question
from jaxrefl.control.teachers.teacher import Teacher
from jaxrefl.control.transitions import Metrics, Observation, where, zeros_like
from jaxrefl.errors import require
from jaxrefl.field_checks import AtLeastTwo, Positive
from jaxrefl.messages import Message

_HELP = "I have not met this before. What should I do from here?"
_TRANSLATE = (
    "A robot can take these actions: {actions}. Turn the advice into the actions to take, in "
    "order, with one for each step. Reply with nothing else.\n\nAdvice: {advice}"
)
_NONE = -1


@dataclasses.dataclass(frozen=True, kw_only=True)
class REMOVE(Method):
    """Asks for directions where an ensemble of imitators disagrees (arXiv:2303.07622).

    The ensemble is cloned before the first step, and never changes. After each step it asks about
    one state in which it was lost, and a model turns the reply into actions.

    From the abstract. A compiled episode cannot wait for a reply. So the advice is kept with its
    state, and is followed whenever the policy is unsure there again, in evaluations too.

    Attributes:
      actions: the name of each action, in order. A maze names its own.
      margin: it is unsure where the ensemble's variance is this many times its largest on the
        demonstrations.
      reach: how far from its state advice holds, in deviations of the demonstrations' states.
      longest: the most actions in one piece of advice.
    """

    teacher: Teacher | str = "terminal"
    demonstrations: Given = Expert()
    actions: tuple[str, ...] = ()
    network: Network = Network()
    members: AtLeastTwo = 5
    updates: Positive[int] = 600
    margin: Positive[float] = 2.0
    reach: Positive[float] = 0.25
    longest: Positive[int] = 16
    envs: Positive[int] = 8

    @property
    def needs_model(self) -> bool:
        return True

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "teacher", teacher_of(self.teacher))

    def names(self, env: Environment) -> Sequence[str]:
        return self.actions or getattr(wording.bare(env), "action_names", ())

    def check(self, env: Environment) -> None:
        require(
            env.actions.is_discrete, f"Advice names actions, and {env.name} has continuous ones."
        )
        names, size = self.names(env), env.actions.size
        require(
            len(names) == size == len({name.casefold() for name in names if name.strip()}),
            f"Set method.actions to {size} different names, one for each action of {env.name}.",
        )
        teacher_of(self.teacher).check(env)

    def load(self, host: Host) -> Any:
        return source(self.demonstrations).demonstrations(host)

    def round_size(self, env: Environment) -> int:
        return self.envs * env.horizon

    def outputs(self, weights: Any, observation: Observation) -> jax.Array:
        """[members, N, A] each member's estimate of the demonstrated action, one-hot."""
        return jax.vmap(lambda own: self.network(own, for_policy(observation)))(weights)

    def init(self, context: Context, key: jax.Array) -> State:
        keys, shown, size = jax.random.split(key, 4), context.data, context.env.actions.size

        def objective(weights: Any, rows: jax.Array) -> tuple[jax.Array, Metrics]:
            wanted = jax.nn.one_hot(shown[rows].action, size)
            return jnp.square(self.outputs(weights, shown[rows].observation) - wanted).mean(), {}

        example, own_keys = (
            for_policy(shown[:1].observation),
            jax.random.split(keys[0], self.members),
        )
        weights = jax.vmap(lambda key: self.network.init(key, example, size))(own_keys)
        batches = jax.random.randint(keys[1], (self.updates, 32), 0, len(shown.time))
        weights = Trained.of(weights).fit(objective, batches, 3e-3)[0].weights
        familiar = shown[jax.random.randint(keys[2], (2048,), 0, len(shown.time))].observation
        places, budget = flat(for_policy(familiar)), teacher_of(self.teacher).budget
        state = {
            "weights": weights,
            "threshold": self.margin * self.outputs(weights, familiar).var(0).sum(-1).max(),
            "scale": places.std(0) + 0.1,
            "places": jnp.zeros((budget, places.shape[1])),
            "is_asked": jnp.zeros(budget, bool),
            "plans": jnp.full((budget, self.longest), _NONE, jnp.int32),
            "is_lost": jnp.array(False),
        }
        lost = jax.eval_shape(lambda: self._play(context, state, keys[3])[0])
        return state | {"lost": zeros_like(lost)}

    def recall(self, state: State, observation: Observation) -> tuple[jax.Array, jax.Array]:
        """[N, L] the advice to follow from here, and [N] whether it is unsure and has not asked."""
        is_unsure = self.outputs(state["weights"], observation).var(0).sum(-1) > state["threshold"]
        gaps = (flat(for_policy(observation))[:, None] - state["places"]) / state["scale"]
        distances = jnp.where(state["is_asked"], jnp.linalg.norm(gaps, axis=-1), jnp.inf)
        has_asked = distances.min(1) < self.reach
        plan = jnp.where(
            (is_unsure & has_asked)[:, None], state["plans"][distances.argmin(1)], _NONE
        )
        return plan, is_unsure & ~has_asked

    def round(self, context: Context, state: State, key: jax.Array) -> tuple[State, Metrics]:
        lost, is_lost, metrics = self._play(context, state, key)
        lost = where(is_lost, lost, state["lost"])
        return {**state, "lost": lost, "is_lost": state["is_lost"] | is_lost}, metrics

    def act(
        self, context: Context, state: State, observation: Observation, key: jax.Array
    ) -> jax.Array:
        """It is given no past, so it takes only the first action of any advice."""
        return self._choose(state, self._deployed(context, state).at_start(observation))[0]

    def evaluate(
        self, context: Context, state: State, key: jax.Array, episodes: int
    ) -> dict[str, Outcome]:
        env = self._deployed(context, state)
        return {
            "held_out": playing.episodes(env, lambda x, _: self._choose(state, x), key, episodes)
        }

    def ask(self, context: Context, state: State, key: jax.Array) -> Any:
        return {"lost": state["lost"], "is_lost": state["is_lost"]}

    def answer(self, host: Host, questions: Any) -> Any:
        teacher, names = teacher_of(self.teacher), self.names(host.env)
        number, asks = teacher.asked(host), bool(questions["is_lost"] and teacher.room(host))
        posed = [Question("words", (questions["lost"],), _HELP)] if asks else []
        plans = np.full((teacher.budget, self.longest), _NONE, np.int32)
        is_heard = np.zeros(teacher.budget, bool)
        for place, advice in teacher.consult(host, posed).items():
            prompt = Message("user", _TRANSLATE.format(actions=", ".join(names), advice=advice))
            plan = read_plan(models.replies(host, [prompt], tokens=64)[0], names)[: self.longest]
            plans[place, : len(plan)], is_heard[place] = plan, True
            host.count("unreadable_replies", not plan)
        is_posed = (np.arange(teacher.budget) == number) & asks
        return {"is_posed": is_posed, "is_heard": is_heard, "plans": plans}

    def hear(
        self, context: Context, state: State, answers: Any, key: jax.Array
    ) -> tuple[State, Metrics]:
        """It may ask again where the advice gave no action."""
        is_empty = answers["is_heard"] & (answers["plans"][:, 0] == _NONE)
        here = flat(for_policy(state["lost"].observation))
        changed = {
            "places": jnp.where(answers["is_posed"][:, None], here, state["places"]),
            "is_asked": (state["is_asked"] | answers["is_posed"]) & ~is_empty,
            "plans": where(answers["is_heard"], answers["plans"], state["plans"]),
            "is_lost": jnp.array(False),
        }
        return state | changed, {}

    def _deployed(self, context: Context, state: State) -> Remembering:
        """The environment, with what is left of the advice as the memory."""

        def first(observation: Observation) -> jax.Array:
            return self.recall(state, observation)[0]

        def following(plan: jax.Array, observation: Observation) -> jax.Array:
            rest = jnp.roll(plan, -1, axis=1).at[:, -1].set(_NONE)
            return where(rest[:, 0] != _NONE, rest, first(observation))

        return Remembering(inner=context.env, first=first, following=following)

    def _choose(self, state: State, observation: Observation) -> tuple[jax.Array, dict[str, Any]]:
        advised = observation["memory"][:, 0]
        own = self.outputs(state["weights"], observation["seen"]).mean(0).argmax(-1)
        return jnp.where(advised == _NONE, own, advised), {"advised": advised != _NONE}

    def _play(self, context: Context, state: State, key: jax.Array) -> tuple[Any, Any, Metrics]:
        """Plays episodes. It gives a still clip of where it was first lost, and whether it was."""
        env = self._deployed(context, state)
        outcome = playing.episodes(
            env, lambda x, _: self._choose(state, x), key, self.envs, self.envs
        )
        assert outcome.steps is not None and outcome.played is not None
        steps, played = outcome.steps.reshape(-1), outcome.played.ravel()
        is_lost = self.recall(state, steps.observation)[1] & played & ~steps.info["advised"]
        lost = steps[is_lost.argmax()[None]]
        metrics = {"episodes": jnp.int32(self.envs), "total_return": outcome.values["return"].sum()}
        metrics |= {"advised": steps.info["advised"].mean(where=played)}
        return lost.changed(next_observation=lost.observation), is_lost.any(), metrics


def read_plan(reply: str, names: Sequence[str]) -> list[int]:
    """The actions that a reply names, in order. Of two names that overlap, the longer counts."""
    known = [name.casefold() for name in names]
    either = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    return [known.index(x) for x in re.findall(rf"(?<!\w)(?:{either})(?!\w)", reply.casefold())]

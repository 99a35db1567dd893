"""Rewards that are inferred from the sentiment of a teacher's remarks."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxrefl.control.agent import Agent
from jaxrefl.control.environments.environment import Environment
from jaxrefl.control.language import corpus, models, wording
from jaxrefl.control.language.imitating import Imitator
from jaxrefl.control.networks import flat
from jaxrefl.control.part import Context, Host, State
from jaxrefl.control.rewards.reward import Reward
from jaxrefl.control.teachers.asking import Asking
from jaxrefl.control.teachers.question import Kind
from jaxrefl.control.teachers.teacher import Teacher
from jaxrefl.control.teachers.terminal import Terminal
from jaxrefl.control.transitions import Metrics, Transition
from jaxrefl.errors import require
from jaxrefl.field_checks import Positive
from jaxrefl.messages import Message

_SENTIMENT = (
    "A teacher says to a learner: {}\nDoes the teacher like what that is about? Telling the "
    "learner to get it counts as liking it. Answer Yes, No or Neutral."
)
_MOST_PHRASES = 16
# The authors' settings. Only their ratio matters to the mean.
_PRIOR_PRECISION, _PRECISION = 1 / 25, 2.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Remarks(Asking, Reward):
    """A reward that is linear in named features, with a Gaussian belief about their values.

    A subclass says what evidence a remark is.

    Attributes:
      features: names for the first numbers of a state, such as "red keys". A step earns their
        values in its next state. By default, the environment's own `features`.
    """

    kind: ClassVar[Kind] = "words"

    teacher: Teacher | str = Terminal(per_step=1)
    length: Positive[int] | None = None
    features: tuple[str, ...] = ()

    def evidence(self, host: Host, remark: str, counts: np.ndarray) -> list[tuple[Any, float]]:
        """Pairs of [F] weights and the sum that they should give, from a remark on a clip."""
        raise NotImplementedError

    def names(self, env: Environment) -> Sequence[str]:
        return self.features or getattr(wording.bare(env), "features", ())

    def amounts(self, env: Environment, steps: Transition) -> jax.Array:
        """[..., F] of each feature."""
        state = flat(wording.state_of(env, steps.next_observation), steps.time.ndim)
        count = len(self.names(env))
        require(count <= state.shape[-1], f"{count} features are more than a state's numbers.")
        return state[..., :count]

    def check(self, env: Environment) -> None:
        require(
            self.names(env),
            "Remarks are about named features. Set method.reward.features to names for the first "
            f"numbers that {env.name} observes.",
        )
        super().check(env)

    def init(self, context: Context, steps: Transition, key: jax.Array) -> State:
        values = jnp.zeros(self.amounts(context.env, steps).shape[-1])
        return {"lessons": self.no_lessons(context.env, steps), "values": values}

    def observe(
        self, context: Context, state: State, steps: Transition, key: jax.Array
    ) -> tuple[State, dict[str, Any], Metrics]:
        return {**state, "lessons": state["lessons"].seeing(steps)}, {}, {}

    def __call__(self, context: Context, state: State, steps: Transition) -> jax.Array:
        return self.amounts(context.env, steps) @ state["values"]

    def learned(self, context: Context, state: State, steps: Transition) -> jax.Array:
        return self(context, state, steps)

    def ask(self, context: Context, state: State, key: jax.Array) -> Any:
        questions = super().ask(context, state, key)
        clips = questions["clips"]
        counts = self.amounts(context.env, clips) * clips.info["within"][..., None]
        return questions | {"counts": counts.sum((1, 2))}

    def as_number(self, host: Host, answer: Any) -> float:
        """A remark's place among those that are kept."""
        host.memory.setdefault("remarks", []).append(answer)
        return len(host.memory["remarks"]) - 1

    def answer(self, host: Host, questions: Any) -> Any:
        counts, known = (host.memory.setdefault(name, []) for name in ("counts", "evidence"))
        counts[self.asked.asked(host) :] = questions["counts"].tolist()
        given = super().answer(host, questions)
        for number in np.flatnonzero(~np.isnan(given["answers"])):
            remark = host.memory["remarks"][int(given["answers"][number])]
            found = self.evidence(host, remark, np.array(counts[number]))
            known += [[*weights.tolist(), float(total)] for weights, total in found]
            host.keep("remarks", {"text": remark, "counts": counts[number]})
        rows = np.reshape(known, (-1, len(self.names(host.env)) + 1))
        return given | {"values": belief(rows[:, :-1], rows[:, -1]).astype(np.float32)}

    def hear(
        self, context: Context, state: State, answers: Any, key: jax.Array
    ) -> tuple[State, Metrics]:
        state, _ = super().hear(context, {**state, "values": answers["values"]}, answers, key)
        return state, {"inferred_values": jnp.abs(answers["values"]).mean()}

    def learn_from(self, context: Context, state: State, key: jax.Array) -> tuple[State, Metrics]:
        return state, {}


def belief(weights: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """[F] the posterior mean of Bayesian linear regression, on [N, F] weights and [N] totals."""
    precision = _PRIOR_PRECISION * np.eye(weights.shape[1]) + _PRECISION * weights.T @ weights
    return np.linalg.solve(precision, _PRECISION * weights.T @ totals)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sentiments(Remarks):
    """Each phrase is a sentiment, which the model reads, about the features that it names.

    A phrase that names none is about those of the clip.

    Attributes:
      pragmatic: whether the features that a phrase leaves out are taken to be bad.
    """

    pragmatic: bool = True

    @property
    def needs_model(self) -> bool:
        return True

    def evidence(self, host: Host, remark: str, counts: np.ndarray) -> list[tuple[Any, float]]:
        phrases = [x.strip() for x in re.split(r"[.,;!?\n]", remark) if x.strip()][:_MOST_PHRASES]
        if not phrases:
            return []
        asked = [Message("user", _SENTIMENT.format(phrase)) for phrase in phrases]
        sentiments = models.chances(host, asked, ("Yes", "No", "Neutral")) @ [1, -1, 0]
        found = []
        for phrase, sentiment in zip(phrases, sentiments, strict=True):
            about = named(phrase, self.names(host.env))
            about = about if about.any() else counts
            if about.any() and not np.isnan(sentiment):
                found.append((about, sentiment))
                if self.pragmatic and not about.all():
                    found.append((about == 0, -1.0))
        shares = [(about / np.abs(about).sum(), sentiment) for about, sentiment in found]
        # As in the authors' code, a sentiment is shared out among the features that it is about.
        return [(weights, sentiment * weights @ weights) for weights, sentiment in shares]


def named(phrase: str, names: Sequence[str]) -> np.ndarray:
    """[F] the features whose names share the most words with a phrase, if any share one."""
    shared = np.array([len({*corpus.words(name)} & {*corpus.words(phrase)}) for name in names])
    return (shared == shared.max()) & (shared > 0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class InferenceNetwork(Remarks):
    """A network reads the features' values from a remark's words and its clip, end to end.

    Attributes:
      games: to train it on: rows with a remark's "text", the "counts" of the features in its clip,
        and the "values" that they had in that game.
    """

    games: corpus.Corpus | None = None
    imitator: Imitator = Imitator(updates=1000)

    def check(self, env: Environment) -> None:
        require(self.games, "An InferenceNetwork needs `games`: remarks whose values are known.")
        super().check(env)

    def load(self, host: Host) -> Any:
        assert self.games
        (texts, fields), size = (
            corpus.read(self.games, "counts", "values"),
            len(self.names(host.env)),
        )
        require(
            all(len(x) == size for rows in fields.values() for x in rows),
            f"Each game needs {size} counts and {size} values, one for each feature.",
        )
        known = corpus.vocabulary(texts)
        inputs = np.hstack([corpus.bags(texts, known), fields["counts"]]).astype(np.float32)
        values = np.array(fields["values"], np.float32)

        @jax.jit
        def trained(key: jax.Array, inputs: jax.Array, values: jax.Array) -> State:
            return self.imitator.fit(self.imitator.blank(key, inputs, size), inputs, values, key)[0]

        host.loaded["inference network"] = known, trained(jax.random.key(0), inputs, values)
        return {"inputs": inputs, "values": values}  # So that a resume notices other games.

    def evidence(self, host: Host, remark: str, counts: np.ndarray) -> list[tuple[Any, float]]:
        known, state = host.loaded["inference network"]
        values = self.imitator(state, jnp.append(corpus.bags([remark], known), counts)[None])[0]
        return list(zip(np.eye(len(counts)), values.tolist(), strict=True))


@dataclasses.dataclass(frozen=True, kw_only=True)
class SentimentRewardInference(Agent):
    """Regresses a reward from the sentiment of free remarks about features (arXiv:2009.14715).

    The paper's three learners are the rewards `Sentiments()`, which is pragmatic,
    `Sentiments(pragmatic=False)` and `InferenceNetwork()`.

    Follows the authors' code, tsumers/rewards. A model reads the sentiment, where they have VADER.
    A phrase is about the clip unless it names a feature, where they classify it and also read
    places. An agent learns on the belief's mean, where theirs plans on a sample of it.
    """

    reward: Reward = Sentiments()

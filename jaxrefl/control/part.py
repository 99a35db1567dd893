"""What every piece of a control method has: data to load, and a way out of the compiled loop."""

import dataclasses
import logging
from typing import Any, TypeAlias

import jax
import numpy as np
from etils import epath

from jaxrefl.control.environments.environment import Environment
from jaxrefl.control.transitions import Metrics
from jaxrefl.field_checks import Checked

State: TypeAlias = Any
"""A tree of arrays, for one seed. It is saved in checkpoints."""


@dataclasses.dataclass(frozen=True)
class Context:
    """What compiled code can read. It is the same for all seeds.

    So `lax.cond` on `round` or `steps` skips its work even when seeds run side by side.

    Attributes:
      round: how many rounds have been finished.
      steps: how many environment steps they took, as a float.
      data: what the part's `load` returned.
    """

    env: Environment
    round: jax.Array
    steps: jax.Array
    data: Any

    def of(self, name: str) -> "Context":
        """The context of an inner part, whose data was loaded under this name."""
        return dataclasses.replace(self, data=self.data[name])


@dataclasses.dataclass(frozen=True)
class Host:
    """What plain Python can use between two steps, for one seed.

    Attributes:
      model: the experiment's language or vision-language model, or None.
      step: the number of the step that has just been taken. It is 0 in `load`.
      seed: which of the seeds that run side by side this is, from 0.
      rng: depends only on the run's seed, `seed` and `step`.
      data: what the part's `load` returned.
      memory: JSON that this seed keeps. It is saved in checkpoints.
      loaded: what is slow to make and holds no state, such as a model. All seeds share it.
      records: this step's records by name, for `Run.kept`.
      metrics: this step's. Add to "teacher_queries" what has been asked of a teacher.
      needed: the checkpoints of other runs that `load` has read. Those runs then keep them.
    """

    env: Environment
    model: Any
    step: int
    seed: int
    rng: np.random.Generator
    data: Any = None
    memory: dict[str, Any] = dataclasses.field(default_factory=dict)
    loaded: dict[Any, Any] = dataclasses.field(default_factory=dict)
    records: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    needed: set[epath.Path] = dataclasses.field(default_factory=set)

    def of(self, name: str) -> "Host":
        """The host of an inner part, with data and a memory of its own."""
        data = self.data and self.data[name]
        return dataclasses.replace(self, data=data, memory=self.memory.setdefault(name, {}))

    def keep(self, name: str, record: dict[str, Any]) -> None:
        self.records.setdefault(name, []).append({"seed": self.seed, **record})

    def count(self, name: str, amount: float = 1) -> None:
        self.metrics[name] = self.metrics.get(name, 0) + amount

    def say(self, text: str) -> None:
        if self.seed == 0:
            logging.getLogger("jaxrefl").warning(text)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Part(Checked):
    """The base of methods, learners, rewards and replays. A part holds settings, and no state.

    After each step, `ask`, `answer` and `hear` are called in turn. That is how a part reaches a
    person, a file, a language model or the sandbox.
    """

    @property
    def has_teacher(self) -> bool:
        """Whether it logs "teacher_queries": by default, if it or a part of it has a `teacher`."""
        inner = (part.has_teacher for part in vars(self).values() if isinstance(part, Part))
        return bool(self.teachers) or any(inner)

    @property
    def needs_model(self) -> bool:
        """Whether it cannot work without `host.model`: by default, if a part of it cannot."""
        return any(getattr(part, "needs_model", False) for part in vars(self).values())

    @property
    def teachers(self) -> list[Any]:
        """Its own `teacher`, and those of its parts."""
        inner = [x for part in vars(self).values() if isinstance(part, Part) for x in part.teachers]
        return [x for x in (vars(self).get("teacher"), *inner) if x is not None]

    def check(self, env: Environment) -> None:
        """Raises a `UserError` if the part cannot work in `env`."""

    def load(self, host: Host) -> Any:
        """A tree of arrays that never changes, such as demonstrations. All seeds share it.

        It is loaded again at each start, and a resume is refused if it has changed.
        """
        return None

    def ask(self, context: Context, state: State, key: jax.Array) -> Any:
        """Compiled. Arrays for `answer`, or None to have no part in this."""
        return None

    def answer(self, host: Host, questions: Any) -> Any:
        """Plain Python, on NumPy arrays. It returns arrays of the same shapes every time."""
        raise NotImplementedError(f"{type(self).__name__} asks, but defines no answer.")

    def hear(
        self, context: Context, state: State, answers: Any, key: jax.Array
    ) -> tuple[State, Metrics]:
        """Compiled. The state after it has taken in what `answer` returned."""
        return state, {}

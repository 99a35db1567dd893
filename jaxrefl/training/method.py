"""What a training method is."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from jaxrefl.acting import Actor, Endpoint
from jaxrefl.episodes import Episode, Row, Task
from jaxrefl.errors import check_fields, require
from jaxrefl.training.learner import Learner
from jaxrefl.training.terms import Term


@dataclasses.dataclass(frozen=True)
class Role:
    """A model beside the policy. It is trained, with an optimizer of its own, if a term names it.

    Attributes:
      source: a hub id, a folder or an `Endpoint`. By default, a copy of the policy as it starts.
      scalar_head: whether it has a value or reward head.
      learning_rate: in place of the experiment's.
    """

    source: str | os.PathLike | Endpoint | None = None
    _: dataclasses.KW_ONLY
    scalar_head: bool = False
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        check_fields(self, non_negative="learning_rate")
        served = isinstance(self.source, Endpoint)
        require(
            not (served and self.scalar_head), "An endpoint cannot have a value or reward head."
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Method:
    """A frozen dataclass of hyperparameters that defines `terms` and `collect`.

    Attributes:
      epochs: passes over the rows of one step.
      minibatches: optimizer steps in each pass.
      arrays: the names of further arrays that a built-in method puts on its rows.
    """

    epochs: int = 1
    minibatches: int = 1
    arrays: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        check_fields(self, positive="epochs minibatches group_size", non_negative="kl")

    def terms(self) -> Sequence[Term]:
        """What an update minimises. Called once."""
        raise NotImplementedError(f"{type(self).__name__} defines no terms.")

    def collect(self, actor: Actor, tasks: Sequence[Task], state: Any) -> tuple[list[Row], Any]:
        """Samples, assigns credit, and returns the rows to train on with the next state."""
        raise NotImplementedError(f"{type(self).__name__} defines no collect.")

    def init(self) -> Any:
        """The first state: whatever the method carries between steps. It is checkpointed.

        It may hold numbers, text, arrays, lists, tuples, dicts, sets, deques and dataclasses.
        """
        return None

    def roles(self) -> Mapping[str, Role]:
        """Further models that `collect` uses. Those that the terms name need not be listed."""
        return {}

    def check(self, tasks: Sequence[Task]) -> None:
        """Raises a `UserError` at start-up if the method cannot train on these tasks.

        Of a large file it gets a few rows of each shape, not all of them.
        """

    def step(self, actor: Actor, learner: Learner, tasks: Sequence[Task], state: Any) -> Any:
        """One training step. Override it to order updates in another way. Returns the state."""
        rows, state = self.collect(actor, tasks, state)
        learner.update(rows, epochs=self.epochs, minibatches=self.minibatches)
        return state

    def attempt(self, actor: Actor, tasks: Sequence[Task], n: int, state: Any) -> list[Episode]:
        """`n` first attempts at each task, as this method would make them once deployed.

        Evaluation uses it. It may read the state, and must not change it.
        """
        return actor.attempt(tasks, n)

    def retry(self, actor: Actor, failures: Sequence[Episode]) -> list[Episode]:
        """One more try at each failure, as this method would make it once deployed.

        Evaluation uses it for success within K attempts. By default the feedback is the next
        message.
        """
        return actor.retry(failures)

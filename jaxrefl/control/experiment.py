"""All that defines a run in control."""

import dataclasses
import re
from typing import Literal

from jaxrefl import hosts
from jaxrefl.control.agent import Agent
from jaxrefl.control.environments.environment import Environment
from jaxrefl.control.environments.names import named
from jaxrefl.control.environments.wrappers import History, Pixels
from jaxrefl.control.language.models import Model
from jaxrefl.control.method import Method
from jaxrefl.control.teachers.teacher import Teacher
from jaxrefl.control.trainer import ControlTrainer
from jaxrefl.errors import require
from jaxrefl.field_checks import Positive
from jaxrefl.loop.experiment import BaseExperiment
from jaxrefl.loop.prepared import Config, PreparedRun, RunContext
from jaxrefl.loop.schedule import Checkpoints
from jaxrefl.runs import Run
from jaxrefl.runs.measures import Cost, Measure
from jaxrefl.runs.pins import pin

_COSTS = {
    "steps": Cost("environment_steps", "steps"),
    "queries": Cost("teacher_queries", "queries"),
}
_QUERIES = Measure("queries", title="Teacher queries", higher_is_better=False)
_LIMITS = {"seeds": 4096, "episodes": 100_000, "step_size": 10**9, "history": 1024}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ControlExperiment(BaseExperiment):
    """An agent that learns in an environment.

    Attributes:
      task: an `Environment`, or a name: "gymnax:ID", "gymnasium:ID" or "control:NAME".
      model: for methods that need a language or vision-language model: a hub id, a folder, an
        `Endpoint`, or a function from a `Message` and a NumPy generator to a reply.
      step_size: environment steps in each of the run's `steps`, rounded up to whole rounds.
      seeds: how many agents learn side by side. They share only loaded data. Costs are those of
        one, and results are their mean.
      episodes: for each seed, in an evaluation. Every evaluation starts from the same states.
      pixels: whether the agent sees a picture in place of the observation.
      history: how many of its last observations and actions it sees, through a recurrent network.
      counts: what `budget` and `compare` count: environment steps, or queries to a teacher.
      devices: the most devices to spread the seeds over. By default, all.
    """

    task: str | Environment
    method: Method = Agent()
    model: Model | None = None
    steps: int = 10
    step_size: Positive[int] = 10_240
    seeds: Positive[int] = 1
    episodes: Positive[int] = 32
    pixels: bool = False
    history: Positive[int] | None = None
    counts: Literal["steps", "queries"] = "steps"
    devices: Positive[int] | None = dataclasses.field(default=None, compare=False)

    def __post_init__(self) -> None:
        if isinstance(self.task, str):
            object.__setattr__(self, "task", named(self.task))
        require(isinstance(self.task, Environment), "The task is a name, or an Environment.")
        require(isinstance(self.method, Method), "The method is an Agent, or a control.Method.")
        super().__post_init__()
        for name, most in _LIMITS.items():
            require((getattr(self, name) or 0) <= most, f"{name} cannot be above {most:,}.")

    @property
    def environment(self) -> Environment:
        """The task, as the agent sees it."""
        assert isinstance(self.task, Environment)
        env = Pixels(inner=self.task) if self.pixels else self.task
        return History(inner=env, length=self.history) if self.history else env

    @property
    def cost(self) -> Cost:  # type: ignore[override]
        return _COSTS.get(self.counts, _COSTS["steps"])

    @property
    def measures(self) -> tuple[Measure, ...]:  # type: ignore[override]
        own = self.method.measures(self.environment)
        return (*own, _QUERIES) if self.counts == "steps" and self.method.has_teacher else own

    @property
    def folder_name(self) -> str:
        method = (
            getattr(self.method, "learner", None) if type(self.method) is Agent else self.method
        )
        task = re.sub(r"^(control|gymnax):", "", self.environment.name)  # Two libraries share ids.
        name = f"{type(method).__name__}-{task}-{self.seed}"
        return re.sub(r"[^a-z0-9]+", "-", name.lower())

    def prepare(self, stored: Config | None, new_data: bool = False) -> PreparedRun:
        require(hosts.count() == 1, "A run in control uses one host. Launch a grid of seeds.")
        require(
            self.counts == "steps" or self.method.has_teacher,
            f"{type(self.method).__name__} asks no teacher, so there are no queries to count.",
        )
        teachers = [x for x in self.method.teachers if isinstance(x, Teacher)]
        if self.counts == "queries" and self.budget and teachers:
            most = sum(teacher.budget for teacher in teachers)
            require(
                self.budget <= most,
                f"The budget is {self.budget:,} queries, but the teacher takes only {most:,}. Give "
                f"a budget of {most:,} or less, or raise the teacher's own.",
            )
        require(
            self.model or not self.method.needs_model,
            f"{type(self.method).__name__} asks a language model here. Name one with --model. The "
            "testbed's scripts know only its own tasks.",
        )
        self.method.check(self.environment)
        if any(teacher.is_person for teacher in teachers) and self.checkpoints == Checkpoints():
            # Steps that are taken again on another machine could lead to other questions.
            saving = dataclasses.replace(self, checkpoints=Checkpoints(every=1))
            return saving.prepare(stored, new_data)
        return _Prepared(super().prepare(stored, new_data).experiment)

    def start(self) -> ControlTrainer:
        return ControlTrainer(self)

    def start_from(self, trained: ControlTrainer) -> ControlTrainer:
        """A trainer with what `trained` has learnt, to evaluate that in this experiment."""
        self.method.check(self.environment)
        trainer = self.start()
        trainer.adopt(trained)
        return trainer


class _Prepared(PreparedRun):
    """Keeps earlier runs from deleting the checkpoints that this one takes its data from."""

    def start(self, context: RunContext) -> ControlTrainer:
        self._trainer: ControlTrainer = self.experiment.start()
        return self._trainer

    def began(self, context: RunContext) -> None:
        for checkpoint in self._trainer.needed:
            pin(checkpoint, Run(context.writer.path))

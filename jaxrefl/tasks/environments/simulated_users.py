"""Dialogues with a user who has a goal and hidden traits."""

import dataclasses
import functools
import random
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jaxrefl.episodes import Env, Feedback, FeedbackLevel, Task
from jaxrefl.errors import require, unknown
from jaxrefl.messages import Message, Prompt
from jaxrefl.tasks.environments.partner import Partnered
from jaxrefl.tasks.environments.user_scenarios import SCENARIOS, Scenario
from jaxrefl.tasks.feedback_levels import at_level, check_level
from jaxrefl.tasks.sets import TaskSet
from jaxrefl.verifiers.prose import has_words

_NAMES = (
    *("Abena", "Aiko", "Amir", "Ana", "Bao", "Carlos", "Dara", "Elif", "Emeka", "Farah"),
    *("Goran", "Hana", "Ines", "Ivan", "Jamal", "Kiran", "Lena", "Luis", "Mei", "Nadia"),
    *("Noah", "Olga", "Omar", "Priya", "Rosa", "Sami", "Tariq", "Uma", "Yusuf", "Zoe"),
)
_HELD_OUT_NAMES = 6


def simulated_user(
    *,
    scenario: str | Scenario = "exercise",
    user: str | None = None,
    seed: int = 0,
    feedback: FeedbackLevel | None = None,
) -> TaskSet:
    """Find out a user's hidden traits in a dialogue, and propose what suits them.

    Every name comes with every proposal's traits, so the opening gives nothing away. Training and
    held-out users never share a name.

    Args:
      scenario: "exercise", "support", "favour", or a `Scenario` of your own.
      user: the role whose model or endpoint plays the user. By default, rules do.
      seed: selects the held-out names.
      feedback: "score", "fault", "hint" or "answer". By default, the user's last words.
    """
    require(isinstance(seed, int), f"The seed is a whole number, not {seed!r}.")
    if not isinstance(scenario, Scenario):
        if not isinstance(scenario, str) or scenario not in SCENARIOS:
            raise unknown("scenario", scenario, SCENARIOS)
        scenario = SCENARIOS[scenario]
    env, rng = user_env(scenario, user, feedback), random.Random(seed)

    def users(names: Iterable[str]) -> list[Task]:
        found = [
            Task(
                f"simulated-user/{name}/{number}",
                _opening(scenario, name),
                proposal,
                user_fields(scenario, proposal),
                env=env,
            )
            for name in names
            for number, proposal in enumerate(scenario.proposals)
        ]
        return rng.sample(found, len(found))

    names = rng.sample(_NAMES, len(_NAMES))
    return TaskSet(users(names[_HELD_OUT_NAMES:]), users(names[:_HELD_OUT_NAMES]), "simulated-user")


def user_env(
    scenario: Scenario, user: str | None = None, feedback: FeedbackLevel | None = None
) -> Callable[[Task], Env]:
    """The `Task.env` of a user in `scenario`. Arguments as in `simulated_user`."""
    check_level(feedback)
    rules = functools.partial(SimulatedUser, scenario=scenario, level=feedback)
    return rules if user is None else Partnered(rules, user)


def user_fields(scenario: Scenario, proposal: str) -> dict[str, Any]:
    """The metadata of the user whom `proposal` suits."""
    traits = dict(zip(scenario.traits, scenario.proposals[proposal], strict=True))
    facts = " ".join(scenario.traits[name].values[value] for name, value in traits.items())
    return {
        "traits": traits,
        "trait_values": {name: tuple(trait.values) for name, trait in scenario.traits.items()},
        "facts": facts,
        "persona": (
            "You play the person who starts this conversation. Answer in one or two short "
            "sentences. Tell each of these things about yourself only when you are asked about "
            f"it: {facts}"
        ),
    }


@dataclasses.dataclass
class SimulatedUser(Env):
    """A user who follows rules. The task's `metadata["traits"]` has the hidden values.

    A reply that names exactly one proposal makes it. Only the last turn is scored: 1 if its
    proposal suits every trait, and else 0. Its parts are "goal", the share of the traits that the
    proposal suits; "knowledge", the share that the assistant brought up; and "rapport", the share
    of the replies that brought up something new or were accepted.
    """

    task: Task
    scenario: Scenario
    level: FeedbackLevel | None = None

    def reset(self, seed: int) -> Prompt:
        self._traits: Mapping[str, str] = self.task.metadata["traits"]
        self._untold = list(self.scenario.traits)
        self._turns = self._refusals = self._welcome = 0
        return self.task.prompt

    def step(self, reply: str) -> tuple[Prompt | None, Feedback]:
        scenario = self.scenario
        self._turns += 1
        proposed = _named(reply, scenario.proposals)
        unsuited = self._unsuited(proposed[0]) if len(proposed) == 1 else list(self._traits)
        if not unsuited:
            self._welcome += 1
            return None, self._last_word(scenario.accepts, unsuited)
        refusal = [scenario.refuses] if len(proposed) == 1 else []
        self._refusals += len(refusal)
        if self._refusals > scenario.patience or self._turns == scenario.turns:
            text = " ".join([scenario.refuses, *map(self._says, unsuited)])
            return None, self._last_word(text, unsuited)
        raised = [name for name in self._untold if _named(reply, scenario.traits[name].cues)]
        told = raised[: scenario.tells]
        self._untold = [name for name in self._untold if name not in told]
        self._welcome += bool(told)
        return " ".join([*refusal, *map(self._says, told)]) or scenario.shrugs, Feedback(0.0)

    def expert(self) -> str:
        if self._untold and self._turns + 1 < self.scenario.turns:
            return self.scenario.traits[self._untold[0]].question
        return f"I suggest {self.task.answer}."

    def _says(self, trait: str) -> str:
        return self.scenario.traits[trait].values[self._traits[trait]]

    def _unsuited(self, proposal: str) -> list[str]:
        suited = zip(self.scenario.traits, self.scenario.proposals[proposal], strict=True)
        return [name for name, value in suited if self._traits[name] != value]

    def _last_word(self, text: str, unsuited: list[str]) -> Feedback:
        count = len(self._traits)
        parts = {
            "goal": 1 - len(unsuited) / count,
            "knowledge": 1 - len(self._untold) / count,
            "rapport": self._welcome / self._turns,
        }
        given = Feedback(float(not unsuited), text, parts=parts)
        hint = " ".join(trait.question for trait in self.scenario.traits.values())
        return at_level(self.level, given, hint=f"Ask: {hint}", answer=self.task.answer)


def _opening(scenario: Scenario, name: str) -> Prompt:
    goal = Message("user", scenario.goal.replace("{name}", name))
    if not scenario.instructions:
        return (goal,)
    listed = ", ".join(sorted(scenario.proposals))
    return Message("system", f"{scenario.instructions} {listed}."), goal


def _named(reply: str, phrases: Iterable[str]) -> list[str]:
    """Those of `phrases` that `reply` contains as whole words, in any case."""
    return [phrase for phrase in phrases if has_words(reply, phrase)]

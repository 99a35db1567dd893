"""The experiment's language or vision-language model, as a teacher."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np

from jaxrefl.control import results
from jaxrefl.control.environments.environment import Environment
from jaxrefl.control.language import models, wording
from jaxrefl.control.part import Host
from jaxrefl.control.teachers.question import Answer, Question
from jaxrefl.control.teachers.teacher import Teacher
from jaxrefl.control.transitions import Transition
from jaxrefl.errors import require
from jaxrefl.field_checks import Positive
from jaxrefl.messages import IMAGE, Message

_TASK = "An agent has this task: {}\n\n"
_RATE = "Does the agent do what the task asks? Answer Yes or No."
_COMPARE = "In which clip does the agent do its task better? Answer First, Second or Same."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Prompted(Teacher):
    """The base of teachers that ask the experiment's model.

    Attributes:
      description: the task in words, perhaps with examples of what is wanted.
    """

    description: str = ""

    needs_model = True

    def check(self, env: Environment) -> None:
        require(
            self.description.strip(),
            "A model must be told the task. Set method.reward.teacher.description to it, in words.",
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelTeacher(Prompted):
    """Judges clips by a description of the task. It never sees the true reward.

    A rating is the chance of "Yes" less that of "No", so `Ratings` gives a prompted proxy reward
    (arXiv:2303.00001). With `Preferences` it gives a reward model from AI feedback
    (arXiv:2410.05656). Each pair is asked in both orders, which cancels a liking for one place.

    Attributes:
      sees: a clip's states as "numbers", or as "pictures", which takes a model that can see.
      shown: the most steps of a clip that it is shown.
    """

    sees: Literal["numbers", "pictures"] = "numbers"
    shown: Positive[int] = 4

    def answers(self, host: Host, questions: Sequence[Question]) -> Sequence[Answer]:
        kind, clips = questions[0].kind, [question.clips for question in questions]
        if kind == "words":
            asked = [self._prompt(host.env, x.clips, x.wording) for x in questions]
            return [reply.strip() or None for reply in models.replies(host, asked)]
        if kind == "rating":
            asked = [self._prompt(host.env, x, _RATE) for x in clips]
            return readable(models.chances(host, asked, ("Yes", "No")) @ [1, -1])
        asked = [self._prompt(host.env, order, _COMPARE) for x in clips for order in (x, x[::-1])]
        first = models.chances(host, asked, ("First", "Second", "Same")) @ [1, 0, 0.5]
        return readable((first[::2] + 1 - first[1::2]) / 2)

    def _prompt(self, env: Environment, clips: Sequence[Transition], question: str) -> Message:
        titles = ["The clip"] if len(clips) == 1 else ["The first clip", "The second clip"]
        text, pictures = _TASK.format(self.description.replace(IMAGE, "")), []
        for title, clip in zip(titles, clips, strict=True):
            if self.sees == "pictures":
                frames = results.frames(env, clip)
                chosen = [frames[place] for place in wording.spaced(len(frames), self.shown)]
                pictures += chosen
                text += f"{title}:\n{IMAGE * len(chosen)}\n\n"
            else:
                text += f"{title}:\n{wording.told(wording.with_states(env, clip), self.shown)}\n\n"
        return Message("user", text + question, images=tuple(pictures))


def readable(values: np.ndarray) -> list[Answer]:
    """NaN, for a reply that could not be read, becomes a question that was skipped."""
    return [None if np.isnan(x) else float(x) for x in values]

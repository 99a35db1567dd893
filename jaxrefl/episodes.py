"""Tasks and episodes: a `Task` opens an `Env`, which gives `Feedback` on an `Episode`.

Everything here is plain data on the host. Nothing imports JAX.
"""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from jaxrefl import markup
from jaxrefl.messages import Chat, Message, Prompt, chat
from jaxrefl.pictures import Picture, pictures_of
from jaxrefl.routes import Routes

FeedbackLevel: TypeAlias = Literal["score", "fault", "hint", "answer"]

REACHED = "reached/"
"""Begins the name of a feedback's part that says which goal a turn reached, the task's or not."""


@dataclasses.dataclass(frozen=True)
class Feedback:
    """What an environment says of a reply.

    Attributes:
      score: the reward. None or NaN means "not scored", which is not a score of 0.
      text: what was wrong, in words that the model may be shown.
      images: pictures that are shown wherever `text` is, as for a `Message`.
      solved: whether the reply is right. By default, whether the score is 1 or more. Success rates,
        retries and the best checkpoint go by this, and the score only shapes training.
      tells_success: False for a score that cannot say whether a reply is right, such as a sum of
        rewards for style. Unless `solved` is given, the reply is then neither solved nor failed.
      parts: named scores behind the total, such as tests or rubric items.
      example: a worked example, as the messages of a similar task solved well.
      reveals_answer: whether `text` or `example` gives the answer away.
      level: how much detail the user asked the task to give, or None for the task's default.
    """

    score: float | None
    text: str = ""
    _: dataclasses.KW_ONLY
    images: tuple[Picture, ...] = dataclasses.field(default=(), repr=False)
    solved: bool | None = None
    tells_success: bool = dataclasses.field(default=True, repr=False)
    parts: Mapping[str, float] = dataclasses.field(default_factory=dict)
    example: Chat = ()
    reveals_answer: bool = False
    level: FeedbackLevel | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.score, numbers.Real | np.bool_ | None):
            raise TypeError(f"A score is a number or None, not {self.score!r:.200}.")
        if not isinstance(self.text, str):
            raise TypeError(f"A feedback's text is a string, not {self.text!r:.200}.")
        if self.solved not in (None, True, False):
            raise TypeError(f"solved is True, False or None, not {self.solved!r:.200}.")
        score = math.nan if self.score is None else float(self.score)
        if math.isinf(score):
            raise ValueError("A score must be finite. Use None for a reply that was not scored.")
        object.__setattr__(self, "score", None if math.isnan(score) else score)
        object.__setattr__(self, "solved", None if self.solved is None else bool(self.solved))
        object.__setattr__(self, "example", chat(self.example))
        object.__setattr__(self, "images", pictures_of(self.images))

    @property
    def message(self) -> Message:
        """The text and the pictures, as a user would say them."""
        return Message("user", self.text, images=self.images)

    @property
    def success(self) -> bool | None:
        """Whether the reply is right, or None if this feedback does not say."""
        if self.solved is not None:
            return self.solved
        return self.score >= 1 if self.tells_success and self.score is not None else None


class Env:
    """A conversation partner for one episode. Subclasses define `reset` and `step`.

    Attributes:
      replayable: whether the same seed and replies always lead to the same state. Only retries
        from the middle of an episode need that.
      concurrency: the most environments of this class that may be open at once, over all hosts.
    """

    replayable: bool = True
    concurrency: int | None = None

    def reset(self, seed: int) -> Prompt:
        """Starts the episode and returns what the model reads first."""
        raise NotImplementedError

    def step(self, reply: str) -> tuple[Prompt | None, Feedback | float | None]:
        """Takes a reply, without its reasoning block.

        Returns:
          What the model reads next, or None if the episode is over, and this turn's feedback.
        """
        raise NotImplementedError

    def expert(self) -> str | None:
        """A good reply in the present state, if a scripted solver knows one."""
        return None

    def close(self) -> None:
        """Frees what the episode held. It is called once, however the episode ended."""


Verifier: TypeAlias = Callable[[str, "Task"], Feedback | float | None]


@dataclasses.dataclass(frozen=True)
class Task:
    """One problem, graded by a `verifier` or played in an `env`.

    Attributes:
      id: names the task in run files.
      prompt: a text, or chat messages.
      answer: the reference answer, if there is one.
      metadata: anything else that a verifier or a method needs.
      verifier: `(reply, task)` to a `Feedback`, a number, or None for "not scored".
      env: makes a fresh `Env` for this task.
      answer_format: the sentence that `tasks.load` added to the prompt, to say how to write the
        answer. Splitting a set and finding overlap look at the prompt without it.
    """

    id: str
    prompt: Prompt
    answer: str | None = None
    metadata: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    _: dataclasses.KW_ONLY
    verifier: Verifier | None = dataclasses.field(default=None, repr=False)
    env: Callable[[Task], Env] | None = dataclasses.field(default=None, repr=False)
    answer_format: str = dataclasses.field(default="", repr=False)

    def open(self) -> Env:
        """A fresh environment for one episode."""
        return self.env(self) if self.env else _OneStep(self)


@dataclasses.dataclass
class _OneStep(Env):
    task: Task

    def reset(self, seed: int) -> Prompt:
        return self.task.prompt

    def step(self, reply: str) -> tuple[None, Feedback | float | None]:
        verifier = self.task.verifier
        return None, verifier(reply, self.task) if verifier else None


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Turn:
    """One reply of a model, and what came of it.

    Attributes:
      prompt: the messages that the model saw.
      context: [C] their ids.
      message: the reply, with its sampled ids.
      reply: its text without the reasoning block, as graders get it.
      logp: [T] log-probability of each id when it was sampled, at `temperature` and before any
        top-k or top-p filter. NaN for a reply that was given rather than sampled.
      temperature: the temperature of `logp`.
      truncated: whether a length limit cut the reply, or its reasoning block never closed.
      feedback: what the environment said of this turn.
      observation: the messages that the environment sent back.
      routes: the experts that the sampler chose, if the model has any and is being trained.
      versions: [T] how many steps the weights that sampled each id had been trained for. Only
        first attempts have it, and only with spare groups or a lag.
    """

    prompt: Chat
    context: np.ndarray
    message: Message
    reply: str
    logp: np.ndarray
    temperature: float = 1.0
    truncated: bool = False
    feedback: Feedback = dataclasses.field(default_factory=lambda: Feedback(None))
    observation: Chat = ()
    routes: Routes | None = dataclasses.field(default=None, repr=False)
    versions: np.ndarray | None = dataclasses.field(default=None, repr=False)

    @property
    def tokens(self) -> np.ndarray:
        """[T] the ids of the reply."""
        return np.asarray(self.message.ids, np.int32)

    @property
    def malformed(self) -> bool:
        """Whether the reply is empty or cut off, or its feedback has the part "malformed" set."""
        flagged = self.feedback.parts.get("malformed", 0) > 0
        return self.truncated or not self.reply.strip() or flagged


@dataclasses.dataclass(frozen=True, eq=False)
class Rewarded:
    """The result of a method's reward for one episode.

    Attributes:
      score: the whole reward. None or NaN means "not scored".
      parts: the named parts behind it.
      tokens: [T] how it is spread over the tokens that the episode sampled itself, if it is.
      solved: whether the reward finds the reply right. It counts only if the task has no grader.
    """

    score: float | None
    parts: Mapping[str, float] = dataclasses.field(default_factory=dict)
    tokens: np.ndarray | None = dataclasses.field(default=None, repr=False)
    solved: bool | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "score", Feedback(self.score).score)

    @classmethod
    def per_token(cls, tokens: Any, parts: Mapping[str, float] | None = None) -> Rewarded:
        """A reward for each token, with their sum as the score."""
        tokens = np.asarray(tokens, np.float32)
        return cls(tokens.sum(dtype=float), parts or {}, tokens)


End: TypeAlias = Literal["done", "truncated", "turn_limit", "context_full", "error"]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Episode:
    """What a model did on a task, from its first reply to its last.

    Attributes:
      id: unique within a run.
      task: the task.
      role: "attempt", "reflection", "retry", or a name that the method gave.
      model: the name of the model that wrote it.
      group: shared by the attempts at one task in one call, and by all that descends from them.
      seed: what the environment was reset with.
      opening: the first messages as the environment gave them, with no guidance added.
      turns: the replies. A retry from a pivot shares the earlier ones with the episode it retries.
      end: why it ended.
      error: if `end` is "error", what the environment raised.
      parent: the episode that this one reflects on or retries.
      pivot: the first turn that this episode sampled itself.
      played: whether it ran in the task's environment. A reflection or a critique does not.
      reward: the result of the method's reward, if the method has one.
    """

    id: str
    task: Task
    role: str
    model: str
    group: int
    seed: int
    opening: Chat
    turns: tuple[Turn, ...]
    end: End
    error: str | None = None
    parent: Episode | None = dataclasses.field(default=None, repr=False)
    pivot: int = 0
    played: bool = True
    reward: Rewarded | None = None

    @property
    def attempt(self) -> Episode:
        """The attempt or retry that this episode is about: itself, unless it is a reflection."""
        return self if self.played or self.parent is None else self.parent.attempt

    @property
    def lineage(self) -> tuple[Episode, ...]:
        """The chain of episodes from the first attempt to this one."""
        return (*self.parent.lineage, self) if self.parent else (self,)

    @property
    def feedback(self) -> Feedback:
        """The feedback on the last turn."""
        return self.turns[-1].feedback if self.turns else Feedback(None)

    @property
    def score(self) -> float | None:
        """What is trained on: the method's reward if it has one, and else the `outcome`."""
        return self.reward.score if self.reward else self.outcome

    @property
    def parts(self) -> Mapping[str, float]:
        """The named parts behind the score."""
        return self.reward.parts if self.reward else self.feedback.parts

    @property
    def outcome(self) -> float | None:
        """The task's own score: the sum of the turns' scores.

        None if the environment failed, scored no turn, or ended the episode without a score.
        """
        if self.end == "error" or (
            self.end in ("done", "truncated") and self.feedback.score is None
        ):
            return None
        given = [turn.feedback.score for turn in self.turns if turn.feedback.score is not None]
        return sum(given) if given else None

    @property
    def success(self) -> bool | None:
        """Whether the episode got the task right, or None if nothing says.

        The last feedback's `solved` decides, or else whether the outcome is 1 or more. Only for a
        task that gives neither does the method's reward decide.
        """
        if self.end == "error":
            return None
        if self.feedback.solved is not None:
            return self.feedback.solved
        if self.outcome is not None and self.feedback.tells_success:
            return self.outcome >= 1
        return self.reward.solved if self.reward else None

    @property
    def solved(self) -> bool:
        """Whether the episode is known to be right."""
        return self.success is True

    @property
    def failed(self) -> bool:
        """Whether it is known to be wrong. One that was not graded is neither solved nor failed."""
        return self.success is False

    @property
    def reply(self) -> str:
        """The last reply, without its reasoning block."""
        return self.turns[-1].reply if self.turns else ""

    @property
    def replies(self) -> str:
        """The replies of all turns, each on a line of its own."""
        return "\n".join(turn.reply for turn in self.turns)

    @property
    def truncated(self) -> bool:
        """Whether any reply was cut off."""
        return any(turn.truncated for turn in self.turns)

    @property
    def length(self) -> int:
        """The number of reply tokens from the pivot on."""
        return sum(len(turn.logp) for turn in self.turns[self.pivot :])

    def history(self, turn: int | None = None) -> Chat:
        """The plain context of `turn`, with no guidance. By default, the whole transcript."""
        later = (m for t in self.turns[:turn] for m in (t.message, *t.observation))
        return (*self.opening, *later)

    def part(self, start: int, stop: int | None = None) -> Episode:
        """The episode as if it had sampled only the turns from `start`, and ended before `stop`."""
        reward, kept = self.reward, range(len(self.turns))[start:stop]
        if reward and reward.tokens is not None:
            tokens = np.concatenate([np.zeros(0), *(self.token_rewards(turn) for turn in kept)])  # type: ignore[misc]
            reward = dataclasses.replace(reward, tokens=tokens)
        return dataclasses.replace(self, pivot=start, turns=self.turns[:stop], reward=reward)

    def token_rewards(self, turn: int) -> np.ndarray | None:
        """[T] the rewards of the tokens of one turn, if the method's reward is spread over them."""
        if self.reward is None or self.reward.tokens is None:
            return None
        start = sum(len(earlier.logp) for earlier in self.turns[self.pivot : turn])
        length = len(self.turns[turn].logp)
        return (
            self.reward.tokens[start : start + length] if turn >= self.pivot else np.zeros(length)
        )

    def _repr_html_(self) -> str:
        return markup.episode(self)


def scores(episodes: Iterable[Episode]) -> np.ndarray:
    """[B] the score of each episode, with NaN for those that were not scored."""
    return np.array([np.nan if e.score is None else e.score for e in episodes], np.float32)


def groups(episodes: Iterable[Episode]) -> np.ndarray:
    """[B] the group of each episode."""
    return np.array([e.group for e in episodes], np.int32)


def parents(episodes: Iterable[Episode]) -> np.ndarray:
    """[B] group ids that are equal for episodes with the same parent."""
    ids: dict[Episode | None, int] = {}
    return np.array([ids.setdefault(e.parent, len(ids)) for e in episodes], np.int32)

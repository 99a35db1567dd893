"""An episode that is under way, and the calls that it makes to its environment."""

import dataclasses
import math
from collections.abc import Callable

from jaxrefl.episodes import End, Env, Episode, Feedback, Task, Turn
from jaxrefl.messages import Chat, chat
from jaxrefl.prompts import Guide, guided


@dataclasses.dataclass(eq=False, kw_only=True)
class Play:
    """An episode that is under way: the fields of an `Episode`, while they can still change.

    Attributes:
      context: the messages that the next reply is sampled under, guidance included.
      guidance: rewrites the context of the first reply that this play samples.
      graded_in_group: whether its reply is left to be graded later, with those of its group.
      opener: makes its environment, in place of `task.open`.
      env: the open environment, on the one host that runs it.
      path: names its random streams, if they are not those of its place in a call.
      begun: the start of its next reply, if that was interrupted.
    """

    task: Task
    group: int
    seed: int
    parent: Episode | None = None
    pivot: int = 0
    played: bool = True
    opening: Chat = ()
    context: Chat = ()
    turns: list[Turn] = dataclasses.field(default_factory=list)
    end: End | None = None
    error: str | None = None
    guidance: Guide | None = None
    graded_in_group: bool = False
    opener: Callable[[Task], Env] | None = None
    env: Env | None = None
    path: tuple[object, ...] = ()
    begun: Turn | None = None

    def reset(self) -> tuple[Chat, list[tuple[Chat | None, Feedback]], int | None]:
        """Opens the environment and replays the turns before the pivot.

        Returns:
          The opening, what `step` gave for each replayed turn, and how many such environments may
          be open at once.
        """
        self.env = self.opener(self.task) if self.opener else self.task.open()
        opening = chat(self.env.reset(self.seed))
        if not opening:
            raise ValueError("The prompt has no message.")
        if self.turns and not self.env.replayable:
            raise TypeError(
                f"{type(self.env).__name__} is not replayable, so it cannot be retried from turn "
                f"{self.pivot}."
            )
        replayed = []
        for turn in self.turns:
            replayed.append(self._answer_to(turn.reply))
            if replayed[-1][0] is None:
                raise ValueError(
                    f"{type(self.env).__name__} ended after {len(replayed)} replayed turns, where "
                    "it first went on. Take all its randomness from the seed that `reset` gets, "
                    "or set replayable = False."
                )
        return opening, replayed, self.env.concurrency

    def guide(self) -> None:
        """Applies the guidance, if the next reply is the first."""
        if self.guidance and len(self.turns) == self.pivot:
            self.context = guided(self.guidance, self.context)

    def step(self) -> tuple[Chat | None, Feedback]:
        """Hands the last reply to the environment."""
        if self.graded_in_group:
            return None, Feedback(None)
        return self._answer_to(self.turns[-1].reply)

    def _answer_to(self, reply: str) -> tuple[Chat | None, Feedback]:
        assert self.env
        result = self.env.step(reply)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(f"step must return an observation and a feedback, not {result!r:.200}.")
        observation = None if result[0] is None else chat(result[0])
        if observation == ():
            raise ValueError("The observation has no message. None ends the episode.")
        feedback = result[1] if isinstance(result[1], Feedback) else Feedback(result[1])
        parts = {str(name): _part(score) for name, score in feedback.parts.items()}
        return observation, dataclasses.replace(feedback, parts=parts)

    def close(self) -> None:
        env, self.env = self.env, None
        if env:
            env.close()

    def observe(self, observation: Chat | None, feedback: Feedback, max_turns: int) -> None:
        """Records what `step` returned, and ends the play if it is over."""
        seen = observation or ()
        turn = dataclasses.replace(self.turns[-1], feedback=feedback, observation=seen)
        self.turns[-1] = turn
        self.context = (*self.context, turn.message, *seen)
        if observation is None:
            self.end = "truncated" if turn.truncated else "done"
        elif len(self.turns) >= max_turns:
            self.end = "turn_limit"

    def episode(self, id: str, role: str, model: str) -> Episode:
        assert self.end
        return Episode(
            id=id,
            task=self.task,
            role=role,
            model=model,
            group=self.group,
            seed=self.seed,
            opening=self.opening or chat(self.task.prompt),  # If the environment never opened.
            turns=tuple(self.turns),
            end=self.end,
            error=self.error,
            parent=self.parent,
            pivot=self.pivot,
            played=self.played,
        )


def _part(score: float | None) -> float:
    return math.nan if score is None else float(score)

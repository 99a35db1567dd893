"""GameVerse's reflection on videos."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np

from jaxrefl import Actor, Chat, Env, Episode, Message, Picture, Task, prompts
from jaxrefl.acting.environments import kind_of
from jaxrefl.chat.reasoning import without_reasoning
from jaxrefl.errors import require
from jaxrefl.field_checks import AtLeastTwo
from jaxrefl.messages import IMAGE, chat
from jaxrefl.pictures import Video
from jaxrefl.strategies.retry import UntilSolved
from jaxrefl.tasks import demonstration
from jaxrefl.tasks.tools.watching import video_message


@dataclasses.dataclass(frozen=True, kw_only=True)
class GameVerse(UntilSolved):
    """Watches its own failure and an expert's tutorial, and plays again with what it learnt.

    The model first says from the frames of its game why it lost. It then watches the tutorial, with
    that analysis, and writes a lesson. The next try reads the latest lesson and no video. The
    tutorial is the task's field "tutorial", a `Video`, or else the play of the game's expert.

    From arXiv:2603.06656. Follows the authors' code, THUSI-Lab/GameVerse, which has its own games.
    There a second model reads milestones off the videos. Here they are the parts of the game's last
    feedback, and the metric `milestones` is the share that was reached.

    Attributes:
      frames: the most frames that are shown of a video.
      analyse: follows the frames of the failure. None leaves that step out.
      compare: follows the tutorial's frames, with the {analysis}. With None the analysis is the
        lesson.
      remind: is added to the game's opening, with the {lesson}.
    """

    attempts: int = 2
    frames: AtLeastTwo = 8
    analyse: Annotated[str | None, prompts.only_fields("rules")] = (
        "These frames are from a game that you lost. Its rules:\n{rules}\n\n"
        "Say briefly at which moments you went wrong, and why."
    )
    compare: Annotated[str | None, prompts.only_fields("rules", "analysis")] = (
        "These frames show an expert at a game. Its rules:\n{rules}\n\nYour notes on your own last "
        "try:\n{analysis}\n\nSay briefly what the expert does that you should do next time."
    )
    remind: Annotated[str, prompts.only_fields("lesson")] = "Advice from your last try:\n{lesson}"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.analyse or self.compare, "GameVerse needs `analyse`, `compare` or both.")

    def check(self, actor: Actor, tasks: Sequence[Task]) -> None:
        for task in {(kind_of(task), _has_tutorial(task)): task for task in tasks}.values():
            require(task.env, f"GameVerse needs a game, but task {task.id!r} has no environment.")
            with contextlib.closing(task.open()) as env:
                require(
                    any(message.images for message in chat(env.reset(0))),
                    f"GameVerse needs a game with frames, but task {task.id!r} shows no picture.",
                )
                require(
                    not self.compare or _has_tutorial(task) or type(env).expert is not Env.expert,
                    f"Task {task.id!r} has neither a video in its field 'tutorial' nor an expert. "
                    "With strategy.compare=None, GameVerse learns from its failures alone.",
                )

    def again(self, actor: Actor, failures: Sequence[Episode]) -> list[Episode]:
        lessons = list(failures)
        if self.analyse:
            lessons = actor.reflect(lessons, show=self._failure, role="analysis")
        if self.compare:
            lessons = actor.reflect(lessons, show=self._tutorial, role="lesson")
        actor.log(lessons_written=[bool(lesson.reply.strip()) for lesson in lessons])
        return actor.retry(lessons, show=self._reminder)

    def measure(self, graded: Sequence[Episode]) -> Mapping[str, Sequence[float]]:
        reached = ([*prompts.checklist(e.feedback).values()] or [e.solved] for e in graded)
        return {"milestones": [float(np.mean(each)) for each in reached]}

    def _failure(self, failure: Episode, context: Chat) -> Chat:
        ending = Message("user", "", images=failure.feedback.images)
        video = recording([*failure.history(), ending], self.frames)
        return prompts.extend((video,), prompts.fill(self.analyse or "", rules=_rules(context)))

    def _tutorial(self, episode: Episode, context: Chat) -> Chat:
        task, analysis = episode.task, "None." if episode.played else episode.reply
        if _has_tutorial(task):
            video = video_message(task.metadata["tutorial"], self.frames)
        else:
            video = recording(demonstration(task, episode.seed), self.frames)
        request = prompts.fill(self.compare or "", rules=_rules(context), analysis=analysis)
        return prompts.extend((video,), request)

    def _reminder(self, lesson: Episode, context: Chat) -> Chat:
        return prompts.extend(context, prompts.fill(self.remind, lesson=lesson.reply))


def recording(played: Sequence[Message], frames: int) -> Message:
    """Up to so many of a game's pictures, from its first to its last, each with the next move."""
    shown: list[tuple[Picture, str]] = []
    for message in played:
        shown += [(picture, "") for picture in message.images]
        if shown and message.role == "assistant":
            move = without_reasoning(message.content)[0].replace(IMAGE, "")
            shown[-1] = shown[-1][0], f" Then: {move}"
    chosen = np.linspace(0, len(shown) - 1, min(frames, len(shown))).round().astype(int)
    lines = [f"{IMAGE}{shown[index][1]}" for index in chosen]
    return Message("user", "\n".join(lines), images=tuple(shown[index][0] for index in chosen))


def _has_tutorial(task: Task) -> bool:
    return isinstance(task.metadata.get("tutorial"), Video)


def _rules(opening: Chat) -> str:
    return "\n".join(message.content for message in opening).replace(IMAGE, "").strip()

"""REVISOR."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Annotated, Any

from jaxrefl import (
    Actor,
    Chat,
    Env,
    Episode,
    Feedback,
    Message,
    Row,
    Task,
    parsers,
    prompts,
    rewards,
)
from jaxrefl.acting.rewarding import Source
from jaxrefl.errors import require
from jaxrefl.field_checks import Positive
from jaxrefl.messages import IMAGE, chat
from jaxrefl.methods import needs
from jaxrefl.methods.baselines import GRPO
from jaxrefl.pictures import Video
from jaxrefl.tasks.tools.watching import video_message

_FRAME = re.compile(rf"(?m)^\S+ s: {IMAGE}\n?")


def segment(reply: str, video: Video) -> tuple[float, float] | None:
    """The start and the end that a reply names, if some of the video lies between them."""
    times = re.findall(r"(?:(\d{1,3}):)?(\d{1,6}(?:\.\d+)?)", parsers.text(reply, "segment") or "")
    if len(times) != 2:
        return None
    start, end = (60 * float(minutes or 0) + float(seconds) for minutes, seconds in times)
    return (start, end) if start < min(end, video.duration) else None


@dataclasses.dataclass(frozen=True)
class Sufficiency(rewards.Reward):
    """1 if the policy answers rightly from the question and the segment's frames alone. Else 0."""

    def __call__(self, actor: Actor, episodes: Sequence[Episode]) -> list[float]:
        watched = [e for e in episodes if any(m.images for m in e.turns[0].observation)]
        alone = [*map(_segment_and_question, watched)]
        said = actor.generate(alone, about=watched, role="sufficiency", sampling=actor.sampling)
        graded = actor.grade(said, [episode.reply for episode in said])
        enough = {e for e, answer in zip(watched, graded, strict=True) if answer.solved}
        sufficient = [float(episode in enough) for episode in episodes]
        actor.log(segments_read=len(watched) / len(episodes), sufficient_segments=sufficient)
        return sufficient


def _segment_and_question(episode: Episode) -> Chat:
    """The task's prompt, with the segment's frames in the place of the whole video's."""
    (seen,) = episode.turns[0].observation
    frames = Message("user", "".join(_FRAME.findall(seen.content)).strip(), images=seen.images)
    *before, last = (
        Message(m.role, _FRAME.sub("", m.content).replace(IMAGE, "").strip())
        for m in chat(episode.task.prompt)
    )
    return (*before, *prompts.extend((frames,), last))


_REWARD = rewards.Sum(
    {"answer": rewards.Outcome(), "segment": Sufficiency()}, {"answer": 0.6, "segment": 0.3}
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class REVISOR(GRPO):
    """Picks a segment of the video to watch again, and is paid if that alone gives the answer.

    The first reply reasons on a few frames of the whole video, and names a segment. The second
    sees that segment more densely, and answers. Evaluation does the same.

    From arXiv:2511.13026. Follows the paper, with its weights for the two rewards. The paper
    says that its GRPO follows DAPO, whose changes are left out.

    Attributes:
      frames: how many frames of the segment are shown.
      propose: follows the question, and asks for a segment of the video's {seconds}.
      revise: follows the segment's frames. Without a segment that can be read, it comes alone.
    """

    reward: Source | None = _REWARD
    frames: Positive[int] = 8
    propose: Annotated[str, prompts.only_fields("seconds")] = (
        "Do not answer yet. The video lasts {seconds} seconds. Think about which part you need to "
        "see more closely, and give its start and end in seconds: <segment>START to END</segment>"
    )
    revise: Annotated[str, prompts.only_fields()] = (
        "Check your reasoning against what you have seen, and now answer the question."
    )
    chooses_attempts = True

    def check(self, tasks: Sequence[Task]) -> None:
        needs.one_turn(self, tasks)
        for task in tasks:
            require(
                isinstance(task.metadata.get("video"), Video) and task.verifier,
                f"{type(self).__name__} needs a field 'video' and a verifier, unlike task "
                f"{task.id!r}.",
            )

    def collect(self, actor: Actor, tasks: Sequence[Task], state: Any) -> tuple[list[Row], Any]:
        return self.grpo_rows(actor, self.attempt(actor, tasks, self.group_size, state)), state

    def attempt(self, actor: Actor, tasks: Sequence[Task], n: int, state: Any) -> list[Episode]:
        with actor.opening_with(lambda task: _TwoPasses(self, task)):
            return actor.attempt(tasks, n)

    def retry(self, actor: Actor, failures: Sequence[Episode]) -> list[Episode]:
        """Both passes afresh, with the feedback after the question."""
        with actor.opening_with(lambda task: _TwoPasses(self, task)):
            return actor.retry(failures, show=prompts.Hint("{feedback}"))


@dataclasses.dataclass
class _TwoPasses(Env):
    method: REVISOR
    task: Task

    def reset(self, seed: int) -> Chat:
        self._video: Video = self.task.metadata["video"]
        self._has_proposed = False
        request = prompts.fill(self.method.propose, seconds=f"{round(self._video.duration, 2):g}")
        return prompts.extend(chat(self.task.prompt), request)

    def step(self, reply: str) -> tuple[Chat | None, Feedback | float | None]:
        if self._has_proposed:
            assert self.task.verifier
            return None, self.task.verifier(reply, self.task)
        self._has_proposed = True
        times = segment(reply, self._video)
        frames = (video_message(self._video, self.method.frames, *times),) if times else ()
        return prompts.extend(frames, prompts.fill(self.method.revise)), None

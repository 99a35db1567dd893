"""Shows a model a video as frames, and lets it ask for a segment again."""

import dataclasses
import functools
from collections.abc import Callable, Iterable

from jaxrefl.episodes import Env, Task
from jaxrefl.errors import require
from jaxrefl.messages import IMAGE, Message
from jaxrefl.pictures import Frame, Video
from jaxrefl.tasks.sets import TaskSet
from jaxrefl.tasks.tools.toolbox import Toolbox, agent


def video_message(
    video: Video, frames: int = 8, start: float = 0.0, end: float | None = None
) -> Message:
    """A user's message with frames from all over a segment, each on a line after its time."""
    shown = video.frames(frames, start, end)
    return Message("user", frame_lines(shown), images=tuple(frame.picture for frame in shown))


def frame_lines(frames: Iterable[Frame]) -> str:
    return "\n".join(f"{round(frame.time, 2):g} s: {IMAGE}" for frame in frames)


def watch_tool(video: Video, frames: int = 8) -> Callable[[float, float], Message]:
    """The tool `watch(start, end)`, which shows that many `frames` of a segment of `video`."""

    def watch(start: float, end: float) -> Message:
        if not max(start, 0) < min(end, video.duration):
            raise ValueError(f"start must be less than end, and than {video.duration:g}.")
        return video_message(video, frames, start, end)

    watch.__doc__ = f"""Shows a segment of the video again, as up to {frames} frames.

    Args:
      start: where the segment begins, in seconds.
      end: where it ends. The video lasts {round(video.duration, 2):g} seconds.
    """
    return watch


def with_watching(tasks: TaskSet, frames: int = 8) -> TaskSet:
    """`tasks`, each with the `watch_tool` for the `Video` in its `metadata["video"]`.

    The first reply without a call goes to the task's verifier.
    """
    require(frames >= 1, f"frames must be at least 1, not {frames}.")
    env = functools.partial(_watcher, frames)

    def equipped(task: Task) -> Task:
        require(isinstance(task.metadata.get("video"), Video), f"Task {task.id!r} has no video.")
        require(not task.env, f"Task {task.id!r} has an environment. Use watch_tool inside it.")
        return dataclasses.replace(task, env=env)

    return TaskSet([*map(equipped, tasks.train)], [*map(equipped, tasks.held_out)], tasks.name)


def _watcher(frames: int, task: Task) -> Env:
    return agent(Toolbox([watch_tool(task.metadata["video"], frames)]), task, replayable=True)

"""Transcripts of an environment's scripted solver."""

import contextlib

from jaxrefl.episodes import Task
from jaxrefl.errors import UserError, require
from jaxrefl.messages import Chat, Message, chat
from jaxrefl.tasks.sets import TaskSet

_MOST_TURNS = 1000


def demonstration(task: Task, seed: int = 0) -> Chat:
    """The whole chat in which `Env.expert` plays `task`, reset with `seed`."""
    *_, (context, reply) = _play(task, seed)
    return (*context, Message("assistant", reply))


def expert_turns(tasks: TaskSet, seed: int = 0) -> TaskSet:
    """Data for `SFT`: a training task for each turn that `Env.expert` plays in `tasks`.

    Its prompt is the chat so far, and its answer the expert's reply. The held-out tasks stay as
    they are, so evaluation plays whole episodes.
    """
    require(isinstance(tasks, TaskSet), f"expert_turns takes a TaskSet, not {tasks!r:.200}.")
    turns = [
        Task(f"{task.id}/{turn}", context, reply, verifier=_as_the_expert)
        for task in tasks.train
        for turn, (context, reply) in enumerate(_play(task, seed))
    ]
    return TaskSet(turns, tasks.held_out, tasks.name)


def _as_the_expert(reply: str, task: Task) -> float:
    return float(reply.split() == str(task.answer).split())


def _play(task: Task, seed: int) -> list[tuple[Chat, str]]:
    """The expert's replies, each after its context."""
    turns = []
    with contextlib.closing(task.open()) as env:
        context = chat(env.reset(seed))
        for turn in range(_MOST_TURNS):
            reply = env.expert()
            if not isinstance(reply, str):
                raise UserError(
                    f"Task {task.id!r} has no scripted reply for turn {turn}. Define Env.expert."
                )
            turns.append((context, reply))
            observation, _ = env.step(reply)
            if observation is None:
                return turns
            context += (Message("assistant", reply), *chat(observation))
    raise UserError(f"The expert of task {task.id!r} has not finished after {_MOST_TURNS} turns.")

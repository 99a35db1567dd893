"""Makes turns of replies that are given and not sampled: to grade them, or to train on them."""

import functools
from collections.abc import Sequence

import numpy as np

from jaxrefl.acting.environments import Environments
from jaxrefl.acting.play import Play
from jaxrefl.acting.rollout import POLL_SECONDS, Renderer, make_turn
from jaxrefl.calls.workers import Pool, Workers
from jaxrefl.episodes import Task, Turn
from jaxrefl.errors import require
from jaxrefl.messages import Chat, Message, chat
from jaxrefl.sampling.sampler import Reply


def play_given(plays: Sequence[Play], replies: Sequence[str], pool: Pool, turns: int = 1) -> None:
    """Sends each play's reply to its environment, again at each turn, for at most `turns`."""
    require(len(replies) == len(plays), f"{len(replies)} replies for {len(plays)} episodes.")
    observe = functools.partial(Play.observe, max_turns=turns)
    envs = Environments(plays, Workers(pool.threads, pool.timeout), observe)
    try:
        while envs.busy:
            envs.collect(POLL_SECONDS, eager=False)
            ready, envs.ready = sorted(envs.ready), []
            for index in ready:
                plays[index].turns.append(given_turn(plays[index].context, replies[index]))
                envs.resume(index)
    finally:
        envs.close()


def given_turn(prompt: Chat, reply: str) -> Turn:
    """A turn with a text and no tokens."""
    message = Message("assistant", reply, ids=())
    context, logp = np.zeros(0, np.int32), np.zeros(0, np.float32)
    return Turn(prompt=prompt, context=context, message=message, reply=reply, logp=logp)


def write_reply(play: Play, reply: str | Message, render: Renderer) -> None:
    """Ends `play` with `reply` as its one turn, cut to what the model's context has room for."""
    model = render.model
    context, play.opening = render(chat(play.task.prompt))
    message = reply if isinstance(reply, Message) else _as_message(reply, play.task)
    ids = model.chat.answering(play.opening, context, message)
    kept = ids[: max(model.config.context_length - len(context), 0)]
    written = Reply(kept, np.full(len(kept), np.nan, np.float32), len(kept) == len(ids))
    play.turns = [make_turn(model, play.opening, context, written, render.sampling)]
    play.played, play.end = False, "done" if written.stopped else "truncated"


def _as_message(reply: str, task: Task) -> Message:
    """`reply` with its tool calls, if it is one that `tasks.load` read for the task."""
    for field in ("response", "chosen", "rejected"):
        if (calls := task.metadata.get(f"{field}_calls")) and task.metadata.get(field) == reply:
            return Message("assistant", reply, calls=tuple(calls))
    return Message("assistant", reply)

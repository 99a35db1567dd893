"""Hands given replies to environments, with no model involved."""

from collections.abc import Sequence

import numpy as np

from jaxrefl.acting.environments import Environments
from jaxrefl.acting.play import Play
from jaxrefl.acting.rollout import POLL_SECONDS
from jaxrefl.acting.workers import Pool, Workers
from jaxrefl.episodes import Chat, Feedback, Message, Turn
from jaxrefl.errors import require


def dictate(plays: Sequence[Play], replies: Sequence[str], pool: Pool) -> None:
    """Plays one turn of each episode, and ends it."""
    require(len(replies) == len(plays), f"{len(replies)} replies for {len(plays)} episodes.")
    envs = Environments(plays, Workers(pool.threads, pool.timeout), _observe)
    try:
        while envs.busy:
            envs.collect(POLL_SECONDS, eager=False)
            ready, envs.ready = sorted(envs.ready), []
            for index in ready:
                plays[index].turns.append(_turn(plays[index].context, replies[index]))
                envs.resume(index)
    finally:
        envs.close()


def _observe(play: Play, observation: Chat | None, feedback: Feedback) -> None:
    play.observe(observation, feedback, max_turns=1)


def _turn(prompt: Chat, reply: str) -> Turn:
    message = Message("assistant", reply, ids=())
    context, logp = np.zeros(0, np.int32), np.zeros(0, np.float32)
    return Turn(prompt=prompt, context=context, message=message, reply=reply, logp=logp)

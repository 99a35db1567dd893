"""Plays episodes whose replies a function chooses, turn by turn."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeAlias

from jaxrefl.acting import partners
from jaxrefl.acting.environments import Environments
from jaxrefl.acting.given_replies import given_turn
from jaxrefl.acting.play import Play
from jaxrefl.acting.rollout import POLL_SECONDS
from jaxrefl.calls.workers import Pool, Workers
from jaxrefl.episodes import Episode, Feedback
from jaxrefl.errors import require
from jaxrefl.messages import Chat

Choose: TypeAlias = Callable[[dict[int, Episode]], Sequence[str | None]]
"""From the episodes that wait for a reply, by their place in the batch, to their next replies.

None says that no reply fits into the model's context, and ends the episode.
"""


def play_chosen(
    plays: Sequence[Play],
    choose: Choose,
    pool: Pool,
    observe: Callable[[Play, Chat | None, Feedback], None],
    speak: partners.Speak,
) -> None:
    """`choose` is called only once no environment is at work, so timing cannot change a batch."""
    envs = Environments(plays, Workers(pool.threads, pool.timeout), observe)
    try:
        while envs.busy or envs.ready:
            if envs.busy:
                envs.collect(POLL_SECONDS, eager=False)
            elif ready := envs.take_ready(speak):
                replies = choose({index: _so_far(plays[index]) for index in ready})
                require(
                    len(replies) == len(ready), f"{len(replies)} replies for {len(ready)} episodes."
                )
                for index, reply in zip(ready, replies, strict=True):
                    if reply is None:
                        plays[index].end = "context_full"
                    else:
                        plays[index].turns.append(given_turn(plays[index].context, reply))
                    envs.resume(index)
    finally:
        envs.close()


def _so_far(play: Play) -> Episode:
    return dataclasses.replace(play, end="turn_limit").episode("", "attempt", "policy")

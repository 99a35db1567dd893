"""Plays a batch of episodes with an endpoint in the place of the sampler."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from jaxrefl.acting import partners
from jaxrefl.acting.environments import Environments
from jaxrefl.acting.play import Play
from jaxrefl.acting.rollout import CUT, POLL_SECONDS
from jaxrefl.calls.failures import Failures
from jaxrefl.calls.workers import Failure, Pool, Workers
from jaxrefl.chat.reasoning import without_reasoning
from jaxrefl.endpoints.client import Client, Query
from jaxrefl.endpoints.protocol import Completion
from jaxrefl.episodes import Feedback, Turn
from jaxrefl.messages import Chat, Message
from jaxrefl.random_keys import random_key
from jaxrefl.sampling import Sampling

_CHARACTERS_PER_TOKEN = 4  # For limits in tokens, since the server's tokenizer is unknown.


@dataclasses.dataclass
class RemoteRollout:
    """Serves one call to an `Actor`, as a `Rollout` does. Its turns have text but no token ids.

    Attributes:
      shortened: how many observations lost some text.
      readable: takes a play's index and a turn, and says whether the caller can use that reply.
    """

    client: Client
    sampling: Sampling
    path: tuple[object, ...]
    pool: Pool
    failures: Failures
    shortened: int = 0
    readable: Callable[[int, Turn], bool] = lambda index, turn: True
    _unanswered: set[Play] = dataclasses.field(default_factory=set)

    def play(self, plays: Sequence[Play], speak: partners.Speak | None = None) -> None:
        """Plays each episode in its environment."""
        envs = Environments(plays, Workers(self.pool.threads, self.pool.timeout), self.observe)
        try:
            while envs.busy or envs.ready:
                while envs.busy:
                    envs.collect(POLL_SECONDS, eager=False)
                ready = envs.take_ready(speak)
                self._ask(plays, ready)
                for index in ready:
                    envs.resume(index)
        finally:
            envs.close()
        errors = [play.error for play in plays if play not in self._unanswered]
        self.failures.record("The verifier or environment", errors)

    def reply(self, plays: Sequence[Play]) -> list[Play]:
        """Asks for one turn of each play, with no environment. Returns those that got one."""
        self._ask(plays, range(len(plays)))
        return [play for play in plays if not play.end]

    def _ask(self, plays: Sequence[Play], indices: Iterable[int]) -> None:
        queries, limit = {}, self.sampling.max_episode_tokens
        for index in indices:
            play = plays[index]
            size = sum(len(message.content) for message in play.context)
            if limit and size >= limit * _CHARACTERS_PER_TOKEN:
                play.end = "context_full"
            else:
                key = random_key(*self.path, index, len(play.turns))
                readable = functools.partial(self._is_readable, index, play.context)
                queries[play] = Query(play.context, self.sampling, key, readable)
        for play, result in zip(queries, self.client.complete([*queries.values()]), strict=True):
            if isinstance(result, Failure):
                play.end, play.error = "error", f"The endpoint failed. {result.message}"
                self._unanswered.add(play)
            else:
                play.turns.append(_turn(play.context, result, self.sampling))

    def _is_readable(self, index: int, prompt: Chat, completion: Completion) -> bool:
        return self.readable(index, _turn(prompt, completion, self.sampling))

    def observe(self, play: Play, observation: Chat | None, feedback: Feedback) -> None:
        """Records what an environment's `step` returned."""
        seen = observation and tuple(map(self._cut, observation))
        play.observe(seen, feedback, self.sampling.max_turns)

    def _cut(self, message: Message) -> Message:
        limit = (self.sampling.max_observation or 0) * _CHARACTERS_PER_TOKEN
        if not limit or len(message.content) <= limit:
            return message
        self.shortened += 1
        kept = message.content[: max(limit - len(CUT), 0)]
        return dataclasses.replace(message, content=kept + CUT, spare=())


def _turn(prompt: Chat, completion: Completion, sampling: Sampling) -> Turn:
    reply, closed = without_reasoning(completion.text)
    return Turn(
        prompt=prompt,
        context=np.zeros(0, np.int32),
        message=Message("assistant", completion.text, ids=()),
        reply=reply,
        logp=np.full(completion.tokens, np.nan, np.float32),
        temperature=sampling.temperature or 1.0,
        truncated=not (closed and completion.stopped),
    )

"""Plays a batch of episodes to their ends, between the sampler and the environments."""

import collections
import dataclasses
import sys
from collections.abc import Iterable, Sequence

import numpy as np

from jaxrefl.acting import partners
from jaxrefl.acting.draft_hints import DraftHints
from jaxrefl.acting.environments import Environments
from jaxrefl.acting.play import Play
from jaxrefl.calls.failures import Failures
from jaxrefl.calls.workers import Pool, Workers
from jaxrefl.episodes import Feedback, Turn
from jaxrefl.messages import Chat, Message
from jaxrefl.models import Model
from jaxrefl.random_keys import random_key
from jaxrefl.sampling import Sampling
from jaxrefl.sampling.sampler import Reply, Request, Sampler
from jaxrefl.stopwatch import Stopwatch

CUT = " [...]"
"""Ends an observation that was too long."""
POLL_SECONDS = 0.25


@dataclasses.dataclass
class Renderer:
    """Turns messages into ids for one model, shortening quoted text where it has to.

    Attributes:
      shortened: how many distinct contexts, and how many observations, lost some text.
    """

    model: Model
    sampling: Sampling
    shortened: int = 0
    _seen: dict[Chat, tuple[np.ndarray, Chat]] = dataclasses.field(default_factory=dict)

    def __call__(self, messages: Chat) -> tuple[np.ndarray, Chat]:
        """The ids, and the messages that they stand for."""
        if messages not in self._seen:
            length = self.model.config.context_length
            room = max(length - self.sampling.max_new_tokens, length // 2)
            ids, fitted, cut = self.model.chat.fit(messages, self.sampling.max_context or room)
            self._seen[messages] = ids, tuple(fitted)
            self.shortened += cut > 0
        return self._seen[messages]

    def cut(self, message: Message) -> Message:
        """An environment's `message`, within `max_observation` tokens."""
        limit, form = self.sampling.max_observation, self.model.chat
        if limit is None or len(ids := form.encode(message.content)) <= limit:
            return message
        self.shortened += 1
        kept = form.decode(ids[: max(limit - len(form.encode(CUT)), 0)]).rstrip("\ufffd")
        return dataclasses.replace(message, content=kept + CUT, spare=())


@dataclasses.dataclass
class Rollout:
    """Samples the episodes of one call, such as `Actor.attempt` or `Actor.reflect`.

    Attributes:
      path: the seed, step and call number. With a play's index and turn, it gives the random key.
      hints: None if the sampler makes no drafts.
      passes: gets what the sampler adds to its counts of "passes" and "drafted" tokens.
    """

    render: Renderer
    sampler: Sampler
    path: tuple[object, ...]
    pool: Pool
    failures: Failures
    stopwatch: Stopwatch
    hints: DraftHints | None = None
    passes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    _asked: dict[Request, tuple[int, Chat]] = dataclasses.field(default_factory=dict)

    @property
    def under_way(self) -> list[int]:
        """The plays whose replies are being sampled."""
        return [index for index, _ in self._asked.values()]

    def play(self, plays: Sequence[Play], speak: partners.Speak | None = None) -> None:
        """Plays each episode in its environment.

        A reply goes to its environment as soon as it ends. Unless `pool.overlap` is set, the next
        turns are submitted only when all replies and environment calls have ended, so that the
        make-up of a batch does not depend on timing. `speak` gives the answers of users that a
        model plays. That model needs the sampler's memory, so such a batch never overlaps.
        """
        overlap = self.pool.overlap and not any(map(partners.has_partner, plays))
        envs = Environments(plays, Workers(self.pool.threads, self.pool.timeout), self.observe)
        try:
            while envs.busy or envs.ready or self._asked:
                if envs.ready and (overlap or not (envs.busy or self._asked)):
                    for index in self.ask(plays, envs.take_ready(speak)):
                        envs.resume(index)
                for index in self.take_replies(plays):
                    envs.resume(index)
                if overlap or not self._asked:
                    with self.stopwatch.timing("grading"):
                        envs.collect(0.0 if self._asked else POLL_SECONDS, eager=overlap)
        except BaseException:
            self.sampler.release()
            raise
        finally:
            envs.close()
        self.failures.record("The verifier or environment", [play.error for play in plays])

    def reply(self, plays: Sequence[Play]) -> list[Play]:
        """Samples one turn of each play, with no environment. Returns those that had room."""
        self.ask(plays, range(len(plays)))
        while self._asked:
            self.take_replies(plays)
        return [play for play in plays if not play.end]

    def ask(self, plays: Sequence[Play], indices: Iterable[int]) -> list[int]:
        """Submits the next turn of these plays. Returns those that end for lack of room."""
        model, sampling = self.render.model, self.render.sampling
        longest = min(model.config.context_length, sampling.max_episode_tokens or sys.maxsize)
        requests, full = {}, []
        for index in indices:
            play = plays[index]
            begun = play.begun
            ids, messages = (begun.context, begun.prompt) if begun else self.render(play.context)
            if len(ids) < longest:
                key = random_key(*(play.path or (*self.path, index)), len(play.turns))
                so_far = Reply(begun.tokens, begun.logp, False, begun.routes) if begun else None
                hints = self.hints.of(play) if self.hints else ()
                request = Request(ids, key, longest - len(ids), so_far, play.group, hints)
                requests[request] = index, messages
            else:
                play.end = "context_full"
                full.append(index)
        if requests:
            with self.stopwatch.timing("sampling"):
                self.sampler.submit(model, list(requests), sampling)
            self._asked |= requests
        return full

    def take_replies(self, plays: Sequence[Play]) -> list[int]:
        """Decodes a little. Returns the plays that have a new turn."""
        model, sampling, answered = self.render.model, self.render.sampling, []
        before = {name: self.sampler.counts[name] for name in ("passes", "drafted")}
        with self.stopwatch.timing("sampling"):
            replies = self.sampler.advance()
        self.passes.update({name: self.sampler.counts[name] - n for name, n in before.items()})
        self.stopwatch.replies += len(replies)
        for request, reply in replies.items():
            index, messages = self._asked.pop(request)
            plays[index].turns.append(make_turn(model, messages, request.context, reply, sampling))
            answered.append(index)
        return answered

    def interrupt(self) -> dict[int, Turn]:
        """Stops the replies under way. Returns, by play, those that have a token."""
        model, sampling, begun = self.render.model, self.render.sampling, {}
        for request, reply in self.sampler.interrupt().items() if self._asked else ():
            index, messages = self._asked.pop(request)
            if len(reply.tokens):
                begun[index] = make_turn(model, messages, request.context, reply, sampling)
        return begun

    def observe(self, play: Play, observation: Chat | None, feedback: Feedback) -> None:
        """Records what an environment's `step` returned."""
        seen = observation and tuple(map(self.render.cut, observation))
        play.observe(seen, feedback, self.render.sampling.max_turns)


def make_turn(
    model: Model, prompt: Chat, context: np.ndarray, reply: Reply, sampling: Sampling
) -> Turn:
    """The turn in which `model` gave `reply`."""
    ids = tuple(reply.tokens.tolist())
    text, answer, closed = model.chat.read(ids, context)
    return Turn(
        prompt=prompt,
        context=context,
        message=Message("assistant", text, ids=ids, vocabulary=model.chat.vocabulary),
        reply=answer,
        logp=reply.logp,
        temperature=sampling.temperature or 1.0,
        truncated=not (reply.stopped and closed),
        routes=reply.routes,
    )

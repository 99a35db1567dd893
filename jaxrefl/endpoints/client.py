"""Sends batches of requests to an endpoint, caches the replies, and gives them to every host."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from etils import epath

from jaxrefl import atomic, hosts, strict_json
from jaxrefl.calls.failures import Failures
from jaxrefl.calls.workers import Failure, Workers
from jaxrefl.chat.reasoning import without_reasoning
from jaxrefl.endpoints import protocol
from jaxrefl.endpoints.connection import Connection, Outage, Refusal
from jaxrefl.endpoints.protocol import Completion
from jaxrefl.endpoints.settings import Endpoint
from jaxrefl.errors import TransientError, UserError
from jaxrefl.messages import Chat
from jaxrefl.sampling import Sampling

_LONGEST_BACKOFF = 120.0  # The openai client waits no longer between tries.
_REVIEWED_AT_ONCE = 16
# Part of every entry's hash. Version 1 kept empty, unreadable and stripped replies.
_CACHE_VERSION = 2


@dataclasses.dataclass(frozen=True)
class Query:
    """Asks for one reply. Queries that differ only in `key` get independent replies.

    Attributes:
      readable: whether the caller can use a reply. One that it cannot use is not cached.
    """

    messages: Chat
    sampling: Sampling
    key: tuple[int, int]
    readable: Callable[[Completion], bool] = lambda reply: True


class Client:
    """Talks to one endpoint. All hosts make the same calls, and only the first one connects.

    Only that host needs the key, the network and the cache.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        cache: str | os.PathLike | None,
        poll: Callable[[], None] = lambda: None,
    ) -> None:
        """`cache` is used if the endpoint names none, and with neither nothing is cached.

        `poll` may raise to abandon a wait.
        """
        self.endpoint = endpoint
        self._name = f"The endpoint {endpoint.model!r} at {endpoint.base_url}"
        folder = endpoint.cache or cache
        self._folder = epath.Path(folder).expanduser() if folder else None
        self._poll, self._failures = poll, Failures()
        hosts.on_first(self._connect, "connect to an endpoint")

    def complete(self, queries: Sequence[Query]) -> list[Completion | Failure]:
        """A result for each query. Raises if most fail, or if the endpoint cannot be used."""
        e = self.endpoint
        # The client's own time-out starts afresh with every byte that arrives.
        workers = Workers(e.concurrency, 1 + e.timeout + e.retries * (e.timeout + _LONGEST_BACKOFF))
        results: list[Completion | Failure] = []
        try:
            for index, query in enumerate(queries):
                workers.start(index, functools.partial(self._answer, query), host=0)
            for some in self._in_order(workers, len(queries)):
                self._review(some)
                results += some
        finally:
            workers.finish({}, 0.0)
        return results

    def _review(self, results: Sequence[Completion | Failure]) -> None:
        """Raises if too many requests have failed: a `TransientError` if a restart may help."""
        errors = [result.message if isinstance(result, Failure) else None for result in results]
        try:
            self._failures.record(self._name, errors)
        except UserError as error:
            failures = [result for result in results if isinstance(result, Failure)]
            transient = sum(isinstance(f, Outage) or f.timed_out for f in failures)
            if 2 * transient >= len(failures):
                raise TransientError(str(error)) from None
            raise

    def _in_order(self, workers: Workers, count: int) -> Iterator[list[Completion | Failure]]:
        """A few results at a time, so that a server that is down does not cost a whole batch."""
        arrived: dict[int, Completion | Failure] = {}
        for start in range(0, count, _REVIEWED_AT_ONCE):
            wanted = range(start, min(start + _REVIEWED_AT_ONCE, count))
            while workers.pending.intersection(wanted):
                self._poll()
                for index, result in workers.collect(0.25):
                    if isinstance(result, Refusal):
                        raise UserError(f"{self._name} cannot be used. {result.message}")
                    arrived[index] = result
            yield [arrived[index] for index in wanted]

    def _connect(self) -> None:
        self._connection = Connection(self.endpoint)

    def _answer(self, query: Query) -> Completion | Failure:
        body = protocol.request(self.endpoint, query.messages, query.sampling, query.key[0] >> 1)
        path = self._cache_file(body, query.key)
        if path and (known := _read(path)) and _is_worth_keeping(known, query):
            return protocol.cut_at_stop(known, query.sampling.stop)
        answer = self._connection.ask(body)
        if isinstance(answer, Failure):
            return answer
        if path and _is_worth_keeping(answer, query):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                atomic.write(path, strict_json.dumps(dataclasses.asdict(answer)).encode())
            except OSError as error:
                return Refusal(f"Its cache cannot be written: {error}. Name another as cache=.")
        return protocol.cut_at_stop(answer, query.sampling.stop)

    def _cache_file(self, body: dict[str, Any], key: tuple[int, int]) -> epath.Path | None:
        if self._folder is None:
            return None
        asked = strict_json.dumps(
            [_CACHE_VERSION, self.endpoint.base_url.rstrip("/"), body, key], sort_keys=True
        )
        digest = hashlib.sha256(asked.encode()).hexdigest()
        return self._folder / digest[:2] / f"{digest[2:]}.json"


def _is_worth_keeping(whole: Completion, query: Query) -> bool:
    """False for an empty or unreadable reply, so that the server is asked again next time."""
    reply = protocol.cut_at_stop(whole, query.sampling.stop)
    try:
        return bool(without_reasoning(reply.text)[0].strip()) and query.readable(reply)
    except Exception:  # The caller meets the same error when it reads the reply, and reports it.
        return False


def _read(path: epath.Path) -> Completion | None:
    """None also for a file that is damaged."""
    try:
        entry = strict_json.loads(path.read_text())
    except (OSError, ValueError):
        return None
    match entry:
        case {"text": str(text), "stopped": bool(stopped), "tokens": int(tokens)} if tokens >= 0:
            return Completion(text, stopped, tokens)
    return None

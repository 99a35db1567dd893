"""For judges that read two replies, give their reasons, and name the better one."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxrefl import Actor, Episode, Row, Sampling, judges, prompts
from jaxrefl.errors import require
from jaxrefl.judges import Case, judging
from jaxrefl.messages import Chat
from jaxrefl.rewards import reading


class Pair(NamedTuple):
    """Two replies in the order in which they are shown, and the number of the better: 1 or 2."""

    first: Episode
    second: Episode
    winner: int = 1


def shuffled(actor: Actor, chosen: Episode, rejected: Episode) -> Pair:
    """The two in a random order, so that the order says nothing of the winner."""
    return Pair(chosen, rejected, 1) if actor.rng.integers(2) else Pair(rejected, chosen, 2)


@dataclasses.dataclass(frozen=True)
class Comparison(judges.Judge):
    """Scores 1 if the episode is better than its rival, and else 0. There is no tie.

    Attributes:
      request: what to compare.
    """

    request: str = "Weigh the two replies against each other. Which is better?"
    sampling: Sampling = dataclasses.field(
        default_factory=lambda: Sampling(max_new_tokens=512, temperature=1.0), kw_only=True
    )

    def question(self, case: Case) -> str:
        return self.request

    def form(self, case: Case) -> str:
        return "1 for the first or 2 for the second"

    def parse(self, verdict: str, case: Case) -> float | None:
        return {"1": 1.0, "2": 0.0}.get(verdict)

    def prompt(self, pair: Pair, note: str = "") -> Chat:
        """The question about `pair`, followed by `note`."""
        asked = judging.ask(self, self._case(pair))
        return prompts.extend(asked, prompts.fill("{note}", note=note)) if note else asked

    def write(
        self, actor: Actor, pairs: Sequence[Pair], notes: Sequence[str], n: int, role: str
    ) -> list[Episode]:
        """`n` replies of the judge's model to each question."""
        asked = [self.prompt(pair, note) for pair, note in zip(pairs, notes, strict=True)]
        sampling, about = judging.settings(self, actor.sampling), [pair.first for pair in pairs]
        return actor.generate(asked, n, about=about, role=role, model=self.model, sampling=sampling)

    def reasons(self, pair: Pair, reply: Episode) -> str:
        """`reply` without its verdict."""
        return self._case(pair).without(reply.reply, "verdict")

    def winner(self, pair: Pair, reply: Episode) -> int | None:
        score = judging.read(self, self._case(pair), reply).score
        return None if score is None else 2 - int(score)

    def row(self, actor: Actor, pair: Pair, reasons: str) -> Row:
        """The row in which the judge gives those reasons, and names the pair's winner."""
        text = f"{reasons}\n{self._case(pair).wrap('verdict', str(pair.winner))}".lstrip()
        return reading.said(actor, self.model, self.prompt(pair), text)

    def leads(self, actor: Actor, pairs: Sequence[Pair], n: int = 1) -> np.ndarray:
        """[B, n] the log-odds that the first reply wins, after each of `n` sampled reasons."""
        said = self.write(actor, pairs, [""] * len(pairs), n, "comparison")
        rows = [
            self.row(actor, pairs[i // n]._replace(winner=winner), self.reasons(pairs[i // n], e))
            for (i, e), winner in itertools.product(enumerate(said), (1, 2))
        ]
        logp = np.array([x.sum() for x in reading.read(actor, self.model, rows, "logp")])
        return (logp[::2] - logp[1::2]).reshape(len(pairs), n)

    def _case(self, pair: Pair) -> Case:
        return judging.open_cases(self, [pair.first], [pair.second])[0]

    def _shown(self, episode: Episode, rival: Episode | None) -> Mapping[str, Episode]:
        require(rival, "A Comparison needs a rival for each episode.")
        assert rival
        return {"first": episode, "second": rival}

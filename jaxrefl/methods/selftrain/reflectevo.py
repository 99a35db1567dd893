"""ReflectEvo."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from jaxrefl import Actor, Episode, Role, Row, Task, Term, judges, losses, prompts
from jaxrefl.acting.roles import named
from jaxrefl.errors import require
from jaxrefl.messages import chat
from jaxrefl.methods import tokens
from jaxrefl.methods.credit import grouped
from jaxrefl.methods.selftrain.filters import distinct
from jaxrefl.methods.selftrain.rounds import Rounds

_INSTRUCTIONS = (
    "{verdict} Find where it went wrong, say why, and plan a better try. Put it briefly.",
    "{verdict} Go over your steps one by one, and name the first that fails. Put it briefly.",
    "{verdict} Did you misread the task, reason badly or miscalculate? Put it briefly.",
    "{verdict} Describe another approach, without giving the answer. Put it briefly.",
)
_JUDGE = judges.Pairwise("Which last reply finds the error better, and has the more useful plan?")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReflectEvo(Rounds):
    """Trains on the reflections after which a retry succeeded, so the aim is the second attempt.

    Each failure gets `group_size` reflections under varied instructions, and a retry after each.
    The four recipes are those in the README of bigai-nlco/ReflectEvo. The instructions are ours,
    and so is the rule that all reflections are trained and deployed under the first.

    Attributes:
      recipe: "one-stage" fine-tunes on a reflection and its retry together. "two-stage" spends the
        first half of a round on the reflections, and the second on the retries. "outcome" prefers
        a reflection that worked to one that did not, and "judged" the better of two that worked.
      instructions: templates of the request to reflect.
      show: the context of a retry.
      pair_loss: the loss of the recipes "outcome" and "judged".
      judge: the pairwise judge of the recipe "judged".
    """

    group_size: int = 4
    recipe: Literal["one-stage", "two-stage", "outcome", "judged"] = "one-stage"
    instructions: tuple[str, ...] = _INSTRUCTIONS
    show: prompts.Show = prompts.with_reflection
    pair_loss: losses.Loss = losses.dpo
    judge: judges.Judge = _JUDGE
    needs_success = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.instructions, "ReflectEvo needs at least one instruction.")
        require(self.group_size > 1 or not self._pairs, "Pairs need a group_size of at least 2.")
        for instruction in self.instructions:
            prompts.check(instruction, "state")

    def terms(self) -> list[Term]:
        return [Term(self.pair_loss, name="tuning")] if self._pairs else super().terms()

    def roles(self) -> Mapping[str, Role]:
        return {**super().roles(), **named(self.judge.model if self.recipe == "judged" else None)}

    def gather(self, actor: Actor, tasks: Sequence[Task]) -> list[Row]:
        reflections = distinct(self._reflect(actor, [e for e in actor.attempt(tasks) if e.failed]))
        retry = dict(zip(reflections, actor.retry(reflections, show=self.show), strict=True))
        worked = [r for r in reflections if retry[r].solved]
        if self.recipe == "judged":
            return self.prefer(actor, self._judged(actor, worked))
        if self.recipe == "outcome":
            failed = {g[0].group: g for g in grouped(r for r in reflections if retry[r].failed)}
            rivals = [(r, failed[r.group]) for r in worked if r.group in failed]
            return self.prefer(actor, [(r, g[actor.rng.integers(len(g))]) for r, g in rivals])
        first = self.imitate(actor, worked)
        second = self.imitate(actor, [retry[r] for r in worked], context=None)
        both = zip(first, second, strict=True)
        return [tokens.join(rows) for rows in both]

    def deal(self, rows: Sequence[Row], steps: int, rng: np.random.Generator) -> list[list[Row]]:
        if self.recipe != "two-stage":
            return super().deal(rows, steps, rng)
        reflections = [dataclasses.replace(row, spans=row.spans[:1]) for row in rows]
        retries = [dataclasses.replace(row, spans=row.spans[1:]) for row in rows]
        half = (steps + 1) // 2
        return super().deal(reflections, half, rng) + super().deal(retries, half, rng)

    def retry(self, actor: Actor, failures: Sequence[Episode]) -> list[Episode]:
        reflections = actor.reflect(failures, show=prompts.FollowUp(self.instructions[0]))
        return actor.retry(reflections, show=self.show)

    @property
    def _pairs(self) -> bool:
        return self.recipe in ("outcome", "judged")

    def _reflect(self, actor: Actor, failures: Sequence[Episode]) -> list[Episode]:
        """Reflections under varied instructions, each as if it had answered the first."""
        asks, about, asked = [*map(prompts.FollowUp, self.instructions)], [], []
        for failure in failures:
            for index in np.resize(actor.rng.permutation(len(asks)), self.group_size):
                about.append(failure)
                asked.append(asks[index](failure, failure.opening))
        found = []
        for r in actor.generate(asked, about=about, role="reflection"):
            usual = chat(asks[0](r.attempt, r.attempt.opening))
            turns = tuple(dataclasses.replace(turn, prompt=usual) for turn in r.turns)
            found += [dataclasses.replace(r, opening=usual, turns=turns)] if turns else []
        return found

    def _judged(self, actor: Actor, worked: Sequence[Episode]) -> list[tuple[Episode, Episode]]:
        pairs = [pair for g in grouped(worked) for pair in zip(g[::2], g[1::2], strict=False)]
        verdicts = actor.judge([a for a, _ in pairs], self.judge, against=[b for _, b in pairs])
        decided = (x for x in zip(pairs, verdicts, strict=True) if x[1].score not in (None, 0.5))
        return [(a, b) if (verdict.score or 0) > 0.5 else (b, a) for (a, b), verdict in decided]

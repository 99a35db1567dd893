"""Rubrics that a model writes."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from jaxrefl import prompts
from jaxrefl.acting import Actor, Role
from jaxrefl.acting.roles import named
from jaxrefl.episodes import Episode, Rewarded
from jaxrefl.field_checks import NonNegative, Positive
from jaxrefl.judges import Case, judging
from jaxrefl.messages import Message
from jaxrefl.rewards.rubrics import Criterion, Rubrics, own_rubric

_WEIGHT = re.compile(r"\s*\(\s*(?:weight:?\s*)?(\d{1,3})\s*\)\W*$", re.IGNORECASE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class WrittenRubrics(Rubrics):
    """The judge writes criteria for each task on its first visit, and then grades by them.

    The written criteria are added to the task's own. If the judge writes none, the task is graded
    by the judge's default criteria, and the judge is asked again at the next visit.

    Attributes:
      request: the request for criteria.
      notes: what the judge is told while it writes, such as "The right answer is {answer}."
      replies: how many of the policy's replies the judge sees.
      most: the most criteria that one request adds.
      tag: the tag around each criterion. A criterion that ends like "(80)" has the weight 0.8.
    """

    request: str = "Write the criteria that a reply to this particular request should meet."
    notes: prompts.Template = ""
    replies: NonNegative[int] = 0
    most: Positive[int] = 4
    tag: str = "criterion"

    def criteria(self, actor: Actor, tasks: Sequence[list[Episode]]) -> list[list[Criterion]]:
        known = actor.notes.setdefault(f"rubrics {type(self).__name__}", {})
        new = [some for some in tasks if some[0].task.id not in known]
        for some, found in zip(new, self.draft(actor, new), strict=True):
            known |= {some[0].task.id: found} if found else {}
        return [
            _joined(own_rubric(task), known[task.id]) if task.id in known else self.given(task)
            for task in (some[0].task for some in tasks)
        ]

    def draft(self, actor: Actor, tasks: Sequence[list[Episode]]) -> list[list[Criterion]]:
        """The criteria to keep for each of `tasks`."""
        unanswered = [[dataclasses.replace(some[0], turns=())] for some in tasks]
        shown = [some[: self.replies] for some in tasks] if self.replies else unanswered
        return self.write(actor, shown, [[]] * len(tasks))

    def write(
        self, actor: Actor, shown: Sequence[list[Episode]], existing: Sequence[list[Criterion]]
    ) -> list[list[Criterion]]:
        """For each list of transcripts, criteria that are not among the `existing` ones."""
        cases = [
            Case(some[0], dict(zip("abcdefghijklmnop", some, strict=False)), self.notes)
            for some in shown
        ]
        asked = [
            judging.as_shown(self.judge, [self._ask(*pair)])
            for pair in zip(cases, existing, strict=True)
        ]
        about = [case.episode.task for case in cases]
        sampling = judging.settings(self.judge, actor.sampling)
        replies = actor.generate(
            asked,
            about=about,
            role="rubric",
            model=self.judge.model,
            sampling=sampling,
            readable=lambda index, turn: bool(cases[index].find(turn.reply, self.tag)),
        )
        found = [
            _joined(old, [*filter(None, (_read(x) for _, x in case.find(reply.reply, self.tag)))])
            for case, reply, old in zip(cases, replies, existing, strict=True)
        ]
        new = [some[len(old) :][: self.most] for some, old in zip(found, existing, strict=True)]
        actor.log(criteria_written=[*map(len, new)])
        return new

    def _ask(self, case: Case, existing: Sequence[Criterion]) -> Message:
        listed = "".join(f"\n- {criterion.text}" for criterion in existing)
        known = f" These are known already:{listed}" if listed else ""
        form = f"Put each on a line of its own, in these tags:\n{case.wrap(self.tag, '...')}"
        return case.message(self.judge.preamble, f"{self.request}{known}\n\n{form}")


def _read(text: str) -> Criterion | None:
    weight = _WEIGHT.search(text)
    text = " ".join(text[: weight.start() if weight else None].split())
    share = min(max(int(weight[1]), 1), 100) / 100 if weight else 1.0
    return Criterion(text, share) if re.search(r"\w", text) else None


def _joined(old: Sequence[Criterion], new: Sequence[Criterion]) -> list[Criterion]:
    """`old`, followed by those of `new` that do not repeat an earlier criterion."""
    joined = list(old)
    for criterion in new:
        if all(criterion.text.casefold() != other.text.casefold() for other in joined):
            joined.append(criterion)
    return joined


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReasoningRubrics(WrittenRubrics):
    """The criteria are the steps that a sound solution must contain, and not its answer.

    It logs `unsound_solutions`: the share of right answers that earn under half the marks.
    """

    request: str = (
        "Write the steps that any sound solution of this problem must justify, each as a "
        "criterion. A final answer that does not follow from the steps meets none of them."
    )
    notes: str = "The right answer is: {answer}"

    def __call__(self, actor: Actor, episodes: Sequence[Episode]) -> list[Rewarded]:
        given = super().__call__(actor, episodes)
        right = [x.score for e, x in zip(episodes, given, strict=True) if e.solved]
        actor.log(unsound_solutions=[score < 0.5 for score in right if score is not None])
        return given


@dataclasses.dataclass(frozen=True, kw_only=True)
class TailRubrics(WrittenRubrics):
    """A rubric that is refined until it separates the very best replies to a task.

    In each round the candidates are graded, and the judge writes what sets apart the best two that
    differ in their text.

    Attributes:
      rounds: the rounds of refining, all on the task's first visit.
      writer: a role, such as a stronger model, that writes the candidates. By default they are the
        policy's replies.
      exemplars: how many candidates the writer writes.
    """

    request: str = (
        "Both replies are good. Find what makes one of them better, and write it as criteria that "
        "do not mention either reply."
    )
    most: int = 2
    rounds: Positive[int] = 2
    writer: str | None = None
    exemplars: Positive[int] = 4

    def roles(self) -> Mapping[str, Role]:
        return named(self.writer)

    def draft(self, actor: Actor, tasks: Sequence[list[Episode]]) -> list[list[Criterion]]:
        if self.writer:
            n, asked = self.exemplars, [some[0].task for some in tasks]
            written = actor.attempt(asked, n, role="exemplar", model=self.writer)
            tasks = [written[start : start + n] for start in range(0, len(written), n)]
        distinct = [list({e.replies: e for e in some if e.turns}.values()) for some in tasks]
        rivals = {some[0].task.id: some for some in distinct if len(some) > 1}
        every = [episode for some in rivals.values() for episode in some]
        rubrics = {name: self.given(some[0].task) for name, some in rivals.items()}
        for _ in range(self.rounds):
            marks = dict(zip(every, self.grade(actor, every, rubrics), strict=True))
            best = [sorted(x, key=lambda e: -(marks[e].score or 0))[:2] for x in rivals.values()]
            for name, new in zip(rivals, self.write(actor, best, [*rubrics.values()]), strict=True):
                rubrics[name] = [*rubrics[name], *new]
        return [rubrics.get(some[0].task.id, []) for some in tasks]


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnlineRubrics(WrittenRubrics):
    """At every visit, adds criteria from how the policy's replies differ from the reference's.

    So the rubric follows what the policy has come to do. The added criteria hold for that visit
    alone.

    Attributes:
      pairs: comparisons for each task.
      reference: the role that writes the other side.
    """

    request: str = (
        "Find the differences between the two replies that matter to the user. Write each as a "
        "criterion that the better reply meets, and that does not mention either."
    )
    most: int = 2
    pairs: Positive[int] = 2
    reference: str = "reference"

    def roles(self) -> Mapping[str, Role]:
        return named(self.reference)

    def criteria(self, actor: Actor, tasks: Sequence[list[Episode]]) -> list[list[Criterion]]:
        rubrics = {some[0].task.id: self.given(some[0].task) for some in tasks}
        own = [episode for some in tasks for episode in some[: self.pairs]]
        others = actor.attempt([e.task for e in own], role="reference", model=self.reference)
        pairs = [[a, b] for a, b in zip(own, others, strict=True) if a.replies != b.replies]
        written = self.write(actor, pairs, [rubrics[a.task.id] for a, _ in pairs])
        for (episode, _), new in zip(pairs, written, strict=True):
            rubrics[episode.task.id] = _joined(rubrics[episode.task.id], new)
        return list(rubrics.values())

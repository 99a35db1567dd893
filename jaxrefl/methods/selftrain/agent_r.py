"""Agent-R."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from jaxrefl import Actor, Chat, Env, Episode, Feedback, Prompt, Role, Row, Task, judges, prompts
from jaxrefl.acting.env_wrapper import EnvWrapper
from jaxrefl.acting.roles import named
from jaxrefl.errors import NothingToLearn, require
from jaxrefl.field_checks import NonNegative, Positive
from jaxrefl.messages import chat
from jaxrefl.methods import needs, tokens
from jaxrefl.methods.selftrain.filters import distinct, ranked
from jaxrefl.methods.selftrain.rounds import Rounds
from jaxrefl.methods.selftrain.search import Node, TreeSearch, by_score

_SEARCH = TreeSearch(separator=None)
_JUDGE = judges.Critique(
    "The episode is not over. Was the assistant's last action a correct step towards its goal?",
    model="policy",
)
_MOST_IN_A_ROW = 3
_GO_ON = "Go on from here.\n\n{state}"
_RESUME = prompts.FollowUp(_GO_ON)


class _Splice(NamedTuple):
    """Two paths that share `fork` turns."""

    bad: Episode
    good: Episode
    fork: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentR(Rounds):
    """Teaches recovery: a bad path up to its first error, an admission, and then a good sibling.

    The paths come from a tree search on their scores. The policy judges the bad one action by
    action from where the two part. Only the admission and the good path are trained, and each good
    path also by itself.

    The admission is no move. In the search and in evaluation the environment never gets it and
    stays as it is, and the model reads the acknowledgement. Treat it so wherever you deploy the
    model. A fourth in a row ends the episode as a failure. A retry goes on in the same way from
    the end of a failure.

    Follows the code of "Agent-R" (arXiv:2501.11425), ByteDance-Seed/Agent-R, where the admission's
    action is to wait. The thresholds and the words are ours, and a bad path is paired only with the
    good one that shares most turns with it. Admissions that the policy made in the search are taken
    out of its paths, since training on those too makes it admit more in every round.

    Attributes:
      group_size: the paths sampled from the root.
      search: the tree search. Its steps must be whole turns.
      good: the score that a good path exceeds. By default a path is good if it is solved.
      gap: a bad path scores lower than its good one by more than this.
      splices: the most pairs of a bad and a good path per task.
      judge: an action is an error if this scores it below a half.
      admission: the reply after the error.
      acknowledgement: answers an admission within an episode. {state} is the last observation. In
        training it is the one that the good path's next turn had read.
      resume: follows an admission after the end of an episode.
    """

    group_size: int = 4
    search: TreeSearch = _SEARCH
    good: float | None = None
    gap: NonNegative[float] = 0.2
    splices: Positive[int] = 2
    judge: judges.Judge = _JUDGE
    admission: str = "I have made a mistake. I will go back and take another way."
    acknowledgement: Annotated[str, prompts.only_fields("state")] = _GO_ON
    resume: prompts.Show = _RESUME
    needs_success = True
    chooses_attempts = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.search.separator is None, "AgentR splices turns: set separator=None.")
        require(_words(self.admission), "AgentR.admission needs a word.")

    def roles(self) -> Mapping[str, Role]:
        return {**super().roles(), **named(self.judge.model)}

    def check(self, tasks: Sequence[Task]) -> None:
        needs.replay(self, tasks)
        needs.judge(self.judge, tasks)
        if not any(task.env for task in tasks):
            raise NothingToLearn(
                "AgentR teaches recovery between the turns of an episode, but these tasks have one "
                "turn and no environment. For those there are re-rest and reflectevo."
            )

    def gather(self, actor: Actor, tasks: Sequence[Task]) -> list[Row]:
        good: list[Episode] = []
        splices = []
        with actor.opening_with(self._open):
            roots = self.search.grow(actor, tasks, self.group_size, by_score)
        for root in roots:
            actor.log(admitted=[any(self._admits(t.reply) for t in p.turns) for p in root.paths])
            paths = self._moves_only(root)
            good += filter(self._is_good, paths)
            found = list(self._splices(paths))
            splices += [found[i] for i in actor.rng.permutation(len(found))[: self.splices]]
        cut = self._up_to_first_error(actor, splices)
        stuck = [dataclasses.replace(e.task, prompt=_stuck(e, e.opening)) for e in cut]
        admissions = actor.write(stuck, [self.admission] * len(stuck), role="admission")
        actor.log(splices_per_task=len(splices) / len(tasks))
        recoveries = zip(cut, admissions, splices, strict=True)
        return self.imitate(actor, good) + [self._recovery(actor, *parts) for parts in recoveries]

    def attempt(self, actor: Actor, tasks: Sequence[Task], n: int, state: Any) -> list[Episode]:
        with actor.opening_with(self._open):
            return actor.attempt(tasks, n)

    def retry(self, actor: Actor, failures: Sequence[Episode]) -> list[Episode]:
        admissions = actor.reflect(failures, show=_stuck, role="admission")
        with actor.opening_with(self._open):
            return actor.retry(admissions, show=self.resume)

    def _open(self, task: Task) -> Env:
        return (
            _Waiting(task.open(), self._admits, self.acknowledgement) if task.env else task.open()
        )

    def _admits(self, reply: str) -> bool:
        return _words(reply) == _words(self.admission)

    def _is_good(self, path: Episode) -> bool:
        return path.solved if self.good is None else (path.score or 0.0) > self.good

    def _moves_only(self, root: Node) -> list[Episode]:
        """The tree's distinct paths without their admissions. One that ends in one is left out."""
        paths = (leaf.paths[0] for leaf in root.leaves if not self._admits(leaf.paths[0].reply))
        return distinct(
            dataclasses.replace(p, turns=tuple(t for t in p.turns if not self._admits(t.reply)))
            for p in paths
        )

    def _splices(self, paths: Sequence[Episode]) -> Iterator[_Splice]:
        good = ranked(filter(self._is_good, paths))
        for bad in (path for path in paths if path not in good):
            better = [g for g in good if (g.score or 0.0) - (bad.score or 0.0) > self.gap]
            options = [_Splice(bad, g, _shared_turns(bad, g)) for g in better]
            yield from sorted(options, key=lambda splice: -splice.fork)[:1]

    def _up_to_first_error(self, actor: Actor, splices: Sequence[_Splice]) -> list[Episode]:
        """Each bad path, cut after its first error. A last action needs no verdict."""
        kept, going = [splice.fork + 1 for splice in splices], list(range(len(splices)))
        while going := [i for i in going if kept[i] < len(splices[i].bad.turns)]:
            verdicts = actor.judge([splices[i].bad.part(0, kept[i]) for i in going], self.judge)
            actor.log(unparsed_reflections=[v.score is None for v in verdicts])
            both = zip(going, verdicts, strict=True)
            going = [i for i, verdict in both if verdict.score is None or verdict.score >= 0.5]
            for i in going:
                kept[i] += 1
        cut = list(zip((splice.bad for splice in splices), kept, strict=True))
        actor.log(cut_early=[turns < len(bad.turns) for bad, turns in cut])
        return [bad.part(0, turns) for bad, turns in cut]

    def _recovery(self, actor: Actor, cut: Episode, admission: Episode, splice: _Splice) -> Row:
        go_on = self.resume if _is_over(cut) else prompts.FollowUp(self.acknowledgement)
        first = self.imitate(actor, [admission], context=None)
        rest = self.imitate(
            actor, [splice.good.part(splice.fork)], lambda _, c: go_on(admission, c)
        )
        return tokens.join(first + rest)


class _Waiting(EnvWrapper):
    """Answers an admission itself, so that the environment stays as it is."""

    def __init__(self, inner: Env, admits: Callable[[str], bool], acknowledgement: str) -> None:
        super().__init__(inner)
        self._admits, self._acknowledgement = admits, acknowledgement
        self._seen: Prompt | None = None
        self._in_a_row = 0

    def reset(self, seed: int) -> Prompt:
        self._seen = self.inner.reset(seed)
        return self._seen

    def step(self, reply: str) -> tuple[Prompt | None, Feedback | float | None]:
        self._in_a_row = self._in_a_row + 1 if self._admits(reply) else 0
        if self._in_a_row > _MOST_IN_A_ROW:
            return None, Feedback(
                0.0, "You only admitted mistakes, and made no move.", solved=False
            )
        if self._in_a_row and self._seen is not None:
            return [prompts.fill(self._acknowledgement, state=chat(self._seen)[-1])], None
        self._seen, feedback = self.inner.step(reply)
        return self._seen, feedback


def _shared_turns(one: Episode, other: Episode) -> int:
    """How many turns they start alike with. Neither's last turn counts."""
    both = zip(one.turns[:-1], other.turns[:-1], strict=False)
    return len([*itertools.takewhile(lambda pair: pair[0].message == pair[1].message, both)])


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _is_over(episode: Episode) -> bool:
    return not (episode.turns and episode.turns[-1].observation)


def _stuck(episode: Episode, context: Chat) -> Chat:
    """The chat so far. If the episode is over, its feedback is the last message."""
    if _is_over(episode):
        return prompts.FollowUp("{feedback}")(episode, context)
    return episode.history()

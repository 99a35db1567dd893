"""LLM-as-a-Tutor."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from jaxrefl import Actor, Episode, Role, Row, Task, groups, judges, parsers, prompts, scores
from jaxrefl.acting.roles import named
from jaxrefl.field_checks import Positive
from jaxrefl.messages import chat
from jaxrefl.methods import needs
from jaxrefl.methods.credit import grouped, relative
from jaxrefl.methods.critics.critic import consult
from jaxrefl.methods.policy_gradient import PolicyGradient

Constraints: TypeAlias = dict[str, tuple[str, ...]]

_ASK = prompts.Ask(
    "{transcript}\n\nThis task no longer tells good replies from bad ones. Write one more "
    "requirement for it: a single thing that can be checked in a reply, and that conflicts with "
    "nothing in the task. Put it between these tags: <prompt></prompt>"
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LLMAsATutor(PolicyGradient):
    """Adds a constraint to a task whenever a judge cannot tell two replies to it apart.

    Constraints are only ever added, so a task gets harder as the policy gets better. Each is also
    an item of the rubric: GRPO's reward is the mean of the task's own score and the tutor's grade
    for each constraint. The state holds the constraints by task id. Evaluation adds none.

    Follows the abstract; the rest is our reading. Tasks are examined as they come up, with two
    replies of their own. For a task without a verifier, make a `judges.Rubric` the `reward`.

    Attributes:
      tutor: the role that compares, writes and grades.
      compare: the question about two replies. Its own model and sampling are not used.
      ask: the request for a constraint.
      notes: what the tutor is told when it grades.
      most: the most constraints on one task.
    """

    tutor: str = "judge"
    compare: judges.Pairwise = dataclasses.field(default_factory=judges.Pairwise)
    ask: prompts.Show = _ASK
    notes: prompts.Template = ""
    most: Positive[int] = 5

    needs_groups = True

    def roles(self) -> Mapping[str, Role]:
        return named(self.tutor)

    def check(self, tasks: Sequence[Task]) -> None:
        needs.judge(judges.Critique(notes=self.notes), tasks)

    def init(self) -> Constraints:
        return {}

    def collect(
        self, actor: Actor, tasks: Sequence[Task], state: Constraints
    ) -> tuple[list[Row], Constraints]:
        state = self._tightened(actor, tasks, state)
        attempts = _under(actor, tasks, self.group_size, state, "attempt")
        counts = np.array([len(state.get(e.task.id, ())) for e in attempts])
        bound = [_as_posed(attempts[i], state) for i in np.flatnonzero(counts)]
        rubric = judges.Rubric(lambda task: state[task.id], notes=self.notes)
        met = np.zeros(len(attempts))
        met[counts > 0] = scores(
            consult(actor, self.tutor, rubric, bound, role="grade", greedy=True)
        )
        actor.log(constraints=counts, constraints_met=met[(counts > 0) & ~np.isnan(met)])
        rewards = (scores(attempts) + counts * met) / (1 + counts)
        return self.rows(actor, attempts, relative(actor, rewards, groups(attempts))), state

    def _tightened(self, actor: Actor, tasks: Sequence[Task], state: Constraints) -> Constraints:
        roomy = {task.id: task for task in tasks if len(state.get(task.id, ())) < self.most}
        probes = grouped(_under(actor, list(roomy.values()), 2, state, "probe"))
        firsts, seconds = ([_as_posed(pair[i], state) for pair in probes] for i in (0, 1))
        verdicts = consult(
            actor, self.tutor, self.compare, firsts, against=seconds, role="comparison", greedy=True
        )
        tied = [verdict.attempt for verdict in verdicts if verdict.score == 0.5]
        actor.log(ties=[verdict.score == 0.5 for verdict in verdicts])
        state = dict(state)
        for reply in actor.reflect(tied, show=self.ask, role="constraint", model=self.tutor):
            text, old = parsers.text(reply.reply, "prompt"), state.get(reply.task.id, ())
            if text and (line := " ".join(text.split())) not in old:
                state[reply.task.id] = (*old, line)
        return state


def _guide(task: Task, state: Constraints) -> prompts.Guide | None:
    added = "\n".join(state.get(task.id, ()))
    return prompts.note("{added}", added=added) if added else None


def _under(
    actor: Actor, tasks: Sequence[Task], n: int, state: Constraints, role: str
) -> list[Episode]:
    return actor.attempt(tasks, n, guides=[_guide(task, state) for task in tasks], role=role)


def _as_posed(episode: Episode, state: Constraints) -> Episode:
    """`episode` with its constraints in its opening, since a judge is shown no guidance."""
    guide = _guide(episode.task, state)
    return dataclasses.replace(episode, opening=chat(guide(episode.opening))) if guide else episode

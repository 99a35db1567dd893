"""ParamMem."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from jaxrefl import Actor, Episode, Evaluation, Method, Role, Row, Task, Term, losses, prompts
from jaxrefl.acting.roles import named
from jaxrefl.evaluation.held_out import measure
from jaxrefl.field_checks import AtLeastTwo, NonNegative, Positive
from jaxrefl.memory import Embed, Memory, Retrieval, bag_of_words
from jaxrefl.messages import Chat, Message

_FROM_OTHER_TASKS = Retrieval(own=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ParamMem(Method):
    """Stores many tasks' reflections in a model's weights, and samples it for varied advice.

    A coach writes down each training task's pitfalls, and the role "critic" is fine-tuned on them.
    The policy is frozen. Deployed, its first attempt reads the critic's advice at a low
    temperature. After a failure it reflects on new advice, sampled at a high one, on the feedback
    and on its earlier reflections. Its retry also reads a similar task that it once solved. The
    state is that bank of solved tasks. Evaluation adds `reflection_diversity`.

    Follows the authors' code, tianyao-aka/ParamAgent, for the agent. That code has no training, so
    the fine-tuning follows the abstract, and its data is made as it goes. The bank is filled from
    training tasks, where the authors fill it in a first pass over the test tasks. A failure gets
    one reflection and one retry, where they try two. Give the role "critic" a small model, and the
    role "coach" a strong one.

    Attributes:
      group_size: the critic's samples for a task, whose diversity is measured. In training each
        guides an attempt.
      critic: the role that is the parametric memory.
      coach: the role that writes its training data.
      request: what both are asked; a template with {task}.
      notes: what the coach is also told, such as "{feedback}" on an attempt.
      first_temperature: that of the advice for a first attempt.
      temperature: that of all other advice.
      retrieval: how solved tasks are found. None shows none.
      capacity: the most solved tasks that are kept.
      embed: from a text to the vector by which diversity is measured.
      hint: added to a first attempt's task; a template with {advice}.
      ask: the request to reflect; a template with {advice}.
      example: put before a retry's task; a template with {question} and {solution}.
      show: added to a retry's task.
    """

    group_size: AtLeastTwo = 2
    critic: str = "critic"
    coach: str = "coach"
    request: Annotated[str, prompts.only_fields("task")] = (
        "{task}\n\nDo not solve that task. Briefly list the mistakes that are easy to make in it."
    )
    notes: prompts.Template = ""
    first_temperature: NonNegative[float] = 0.1
    temperature: Positive[float] = 1.0
    retrieval: Retrieval | None = _FROM_OTHER_TASKS
    capacity: Positive[int] = 4096
    embed: Embed = bag_of_words
    hint: Annotated[str, prompts.only_fields("advice")] = "Mind these pitfalls:\n{advice}"
    ask: Annotated[str, prompts.with_fields("advice")] = (
        "{transcript}\n\nYour earlier reflections:\n{reflections}\n\nCommon pitfalls:\n{advice}\n\n"
        "{feedback}\nBriefly reflect on what went wrong, and say something new."
    )
    example: Annotated[str, prompts.only_fields("question", "solution")] = (
        "A similar task:\n{question}\nIts solution:\n{solution}\n\nYour task:"
    )
    show: prompts.Template = "Your last answer was:\n{replies}\n\nYou then thought:\n{reflection}"

    needs_success = True
    chooses_attempts = True

    def terms(self) -> list[Term]:
        return [Term(losses.likelihood, name="memory", model=self.critic)]

    def roles(self) -> Mapping[str, Role]:
        return named(self.critic, self.coach)

    def init(self) -> Memory:
        return Memory(capacity=self.capacity)

    def collect(
        self, actor: Actor, tasks: Sequence[Task], state: Memory
    ) -> tuple[list[Row], Memory]:
        advice = self._advise(actor, tasks, self.group_size, self.temperature)
        actor.log(reflection_diversity=self._diversity(advice))
        attempts = actor.inform(self._advised(actor, advice))
        notes = actor.reflect(attempts[:: self.group_size], show=self._brief, model=self.coach)
        whole = [note for note in notes if note.end == "done" and note.reply.strip()]
        actor.log(critiques_kept=[note in whole for note in notes])
        asked = [[self._request(note.task)] for note in whole]
        taught = actor.write(asked, [note.reply for note in whole], model=self.critic)
        bank = state.add((e.task, e.replies) for e in attempts if e.solved)
        return actor.rows(taught, model=self.critic), bank

    def attempt(self, actor: Actor, tasks: Sequence[Task], n: int, state: Any) -> list[Episode]:
        return self._advised(actor, self._advise(actor, tasks, n, self.first_temperature))

    def retry(
        self, actor: Actor, failures: Sequence[Episode], bank: Memory | None = None
    ) -> list[Episode]:
        tasks = [episode.task for episode in failures]
        advice = self._advise(actor, tasks, 1, self.temperature)
        pairs = zip(failures, advice, strict=True)
        asked = [[prompts.fill(self.ask, episode, advice=own.reply)] for episode, own in pairs]
        reflections = actor.generate(asked, about=failures, role="reflection")
        examples = dict(zip(reflections, self._examples(bank or Memory(), tasks), strict=True))
        hint = prompts.Hint(self.show)
        return actor.retry(
            reflections, show=lambda r, context: hint(r, prompts.guided(examples[r], context))
        )

    def evaluate(
        self, actor: Actor, tasks: Sequence[Task], evaluation: Evaluation, state: Memory
    ) -> dict[str, Any]:
        diversity = self._diversity(self._advise(actor, tasks, self.group_size, self.temperature))
        retry = functools.partial(self.retry, bank=state)
        attempt = functools.partial(self.attempt, state=state)
        result = measure(actor, tasks, evaluation, retry, attempt)
        return result | {"reflection_diversity": float(np.mean(diversity))}

    def _request(self, task: Task) -> Message:
        return prompts.fill(self.request, task=prompts.question(task.prompt))

    def _brief(self, attempt: Episode, context: Chat) -> Chat:
        """The coach's prompt: its notes, if it has any, and then the request."""
        notes = (prompts.fill(self.notes, attempt),) if self.notes else ()
        return prompts.extend(notes, self._request(attempt.task))

    def _advise(
        self, actor: Actor, tasks: Sequence[Task], n: int, temperature: float
    ) -> list[Episode]:
        sampling = dataclasses.replace(actor._for_reflections(), temperature=temperature)
        asked = [[self._request(task)] for task in tasks]
        return actor.generate(
            asked, n, about=tasks, role="advice", model=self.critic, sampling=sampling
        )

    def _advised(self, actor: Actor, advice: Sequence[Episode]) -> list[Episode]:
        guides = [prompts.note(self.hint, advice=own.reply) for own in advice]
        return actor.attempt([own.task for own in advice], guides=guides)

    def _examples(self, bank: Memory, tasks: Sequence[Task]) -> list[prompts.Guide]:
        found = self.retrieval(bank, tasks) if self.retrieval else [[] for _ in tasks]

        def guide(indices: Sequence[int]) -> prompts.Guide:
            if not indices:
                return lambda context: context
            solved = bank[indices[0]]
            return prompts.note(
                self.example, first=True, question=solved.topic, solution=solved.text
            )

        return [*map(guide, found)]

    def _diversity(self, advice: Sequence[Episode]) -> list[float]:
        """For each task, the mean cosine distance between two of its samples."""
        vectors = np.array([self.embed(own.reply) for own in advice], float)
        units = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return [
            float(np.mean([np.square(a - b).sum() / 2 for a, b in itertools.combinations(own, 2)]))
            for own in units.reshape(-1, self.group_size, units.shape[1])
        ]

"""Reflection-V."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from jaxrefl import Actor, Episode, Evaluation, Method, Role, Row, Task, prompts, rewards
from jaxrefl.acting.rewarding import Source
from jaxrefl.acting.roles import merged, named
from jaxrefl.field_checks import AtLeastTwo
from jaxrefl.messages import chat
from jaxrefl.methods.selftrain.rounds import Rounds
from jaxrefl.methods.staged import Staged
from jaxrefl.methods.vision.common import InForm, require_questions_on_pictures, unseen

_FORM = "Reason between <think> and </think>, and check each step against the picture. Then answer."


@dataclasses.dataclass(frozen=True, kw_only=True)
class LookingAgain(Rounds):
    """Fine-tunes on dialogues in which a reasoner that cannot see questions a model that can.

    After each look the reasoner answers from its notes, and a wrong answer leads to another look.
    A dialogue is kept if it took several looks and ended right. Its notes become the reasoning.

    Attributes:
      looks: the most looks in a dialogue.
      reasoner: the role that asks and concludes. It may be a text model or an endpoint.
      viewer: the role that is shown the pictures.
      ask: has the reasoner ask about the picture, given its {notes} and the {question}.
      conclude: has it answer the {question} from its {notes}.
      again: what stands between two looks.
      form: follows the question that the reasoning is learnt under.
    """

    group_size: int = 4
    looks: AtLeastTwo = 3
    reasoner: str = "policy"
    viewer: str = "policy"
    ask: Annotated[str, prompts.only_fields("notes", "question")] = (
        "Your notes on a picture that you cannot see:\n{notes}\n\nYou must answer this:\n"
        "{question}\n\nDo not answer yet. Ask a single question about the picture that would help."
    )
    conclude: Annotated[str, prompts.only_fields("notes", "question")] = (
        "You cannot see the picture. Go by these notes on it:\n{notes}\n\n{question}"
    )
    again: str = "\nLet me look at the picture again.\n"
    form: Annotated[str, prompts.only_fields()] = _FORM
    needs_success = True

    def roles(self) -> Mapping[str, Role]:
        return merged(super().roles(), named(self.reasoner, self.viewer))

    def check(self, tasks: Sequence[Task]) -> None:
        require_questions_on_pictures(self, tasks)

    def gather(self, actor: Actor, tasks: Sequence[Task]) -> list[Row]:
        unsolved = [(task, "") for task in tasks for _ in range(self.group_size)]
        prompted, traces = list[Task](), list[str]()
        for look in range(self.looks):
            unsolved = self._look(actor, unsolved)
            concluded = self._reason(actor, unsolved, self.conclude, "conclusion")
            graded = actor.grade(concluded, [episode.reply for episode in concluded])
            for (task, notes), episode in zip(unsolved, graded, strict=True):
                if episode.solved and look:
                    asked = prompts.guided(prompts.note(self.form), chat(task.prompt))
                    prompted.append(dataclasses.replace(task, prompt=asked))
                    traces.append(f"<think>\n{notes}\n</think>\n{episode.reply}")
            unsolved = [x for x, episode in zip(unsolved, graded, strict=True) if episode.failed]
        return self.imitate(actor, actor.write(prompted, traces))

    def _look(self, actor: Actor, noted: Sequence[tuple[Task, str]]) -> list[tuple[Task, str]]:
        """Each task, with a question about its pictures and the answer added to its notes."""
        questions = self._reason(actor, noted, self.ask, "question")
        asked, tasks = [episode.reply for episode in questions], [task for task, _ in noted]
        seen = actor.generate(asked, about=tasks, role="look", model=self.viewer)
        return [
            (task, self.again.join(filter(None, [notes, f"{question.reply}\n{answer.reply}"])))
            for (task, notes), question, answer in zip(noted, questions, seen, strict=True)
        ]

    def _reason(
        self, actor: Actor, noted: Sequence[tuple[Task, str]], template: str, role: str
    ) -> list[Episode]:
        asked = [unseen(template, task, notes=notes) for task, notes in noted]
        about = [task for task, _ in noted]
        return actor.generate(asked, about=about, role=role, model=self.reasoner)


def attention_to_pictures(actor: Actor, episodes: Sequence[Episode]) -> list[np.ndarray]:
    """For each episode, [T] the share of the last layer's attention that goes to the pictures."""
    return actor.score(actor.rows(episodes), "picture_attention")


def late_over_early(attention: np.ndarray) -> float:
    """The attention in the second half of a reply over that in the first. 0 if it has no halves."""
    half = len(attention) // 2
    early = attention[:half].sum()
    return float(attention[-half:].sum() / early) if early else 0.0


@dataclasses.dataclass(frozen=True)
class SustainedAttention(rewards.Reward):
    """For a right reply, `late_over_early` of its attention to the pictures. For any other, 0."""

    def __call__(self, actor: Actor, episodes: Sequence[Episode]) -> list[float]:
        right = [episode for episode in episodes if episode.solved]
        ratios = [*map(late_over_early, attention_to_pictures(actor, right))]
        actor.log(attention_ratio=ratios)
        found = dict(zip(right, ratios, strict=True))
        return [found.get(episode, 0.0) for episode in episodes]


_REWARD = rewards.Sum(
    {
        "accuracy": rewards.Outcome(),
        "attention": SustainedAttention(),
        "form": rewards.Form(r".+</think>.+"),
    },
    {"attention": 0.5, "form": 0.1},
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnAttention(InForm):
    """GRPO that pays a right reply more if it still attends to the pictures in its second half."""

    reward: Source | None = _REWARD
    form: str = _FORM

    def evaluate(
        self, actor: Actor, tasks: Sequence[Task], evaluation: Evaluation, state: Any
    ) -> dict[str, Any]:
        """Adds `attention_ratio`, and the attention to the pictures in each quarter of a reply."""
        result = super().evaluate(actor, tasks, evaluation, state)
        first = [e for e in actor.episodes if e.role == "attempt" and e.length >= 4]
        if attention := attention_to_pictures(actor, first):
            quarters = np.mean([[q.mean() for q in np.array_split(x, 4)] for x in attention], 0)
            result |= {f"picture_attention/{n}": float(x) for n, x in enumerate(quarters, 1)}
            result["attention_ratio"] = float(np.mean([*map(late_over_early, attention)]))
        return result


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReflectionV(Staged):
    """Learns reasoning that looks at the picture again, and is then paid to keep attending to it.

    From arXiv:2509.12132. Follows a summary, and the authors' code for the use of the last layer's
    attention. The reward's weights and the filter on dialogues are our choices. In the paper, other
    models hold the dialogues and sum them up. Here the policy holds them, unless `first.reasoner`
    and `first.viewer` name other roles, and the notes stay as they are.
    """

    first: Method = dataclasses.field(default_factory=LookingAgain)
    steps: int = 8
    then: Method = dataclasses.field(default_factory=OnAttention)

"""OPERA."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from jaxrefl import Actor, Episode, Message, Method, Role, Row, Task, Term, losses, prompts, rewards
from jaxrefl.acting.rewarding import Source
from jaxrefl.acting.roles import named
from jaxrefl.errors import require
from jaxrefl.field_checks import NonNegative, Positive
from jaxrefl.messages import Chat, chat
from jaxrefl.methods import needs
from jaxrefl.methods.baselines.grpo import GRPO
from jaxrefl.methods.staged import Staged
from jaxrefl.rewards.progress import CUES, check_cues

_BREAK = "\n\n"
_AFTER_A_WORD = " \n,.:;!?-*\u2014\u2026"


@dataclasses.dataclass(eq=False)
class _Draft:
    """A reply under way. It is dropped if it runs out of room."""

    task: Task
    asked: Chat
    pieces: list[str] = dataclasses.field(default_factory=list)
    length: int = 0
    finished: bool = False
    dropped: bool = False

    @property
    def prompt(self) -> Chat:
        begun = "".join(piece + _BREAK for piece in self.pieces)
        return (*self.asked, Message("prefill", begun)) if begun else self.asked


@dataclasses.dataclass(frozen=True, kw_only=True)
class LikeliestBranches(Method):
    """Fine-tunes on replies in which each reflection is the likeliest of several.

    A writer is asked to think aloud. Where it is about to write a cue, several next steps are
    sampled, and it goes on from the one of the lowest perplexity. The policy learns the finished
    reply under the plain prompt.

    Attributes:
      guide: is added to the writer's prompt.
      cues: texts with which a reflection begins.
      step_end: the text with which a step ends.
      branches: the steps sampled at each cue.
      most_branchings: after this many, the reply is written to its end.
      writer: the role that writes. The authors use a larger model.
    """

    guide: Annotated[str, prompts.only_fields()] = (
        "Think aloud in short paragraphs before you reply. Question your own ideas as you go, and "
        'begin such a paragraph with "Wait", "But", "Hmm" or "However".'
    )
    cues: tuple[str, ...] = CUES
    step_end: Annotated[str, lambda x: None if x else "cannot be empty"] = _BREAK
    branches: Positive[int] = 4
    most_branchings: NonNegative[int] = 20
    writer: str = "policy"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_cues(self.cues)

    def terms(self) -> list[Term]:
        return [Term(losses.likelihood, name="supervised")]

    def roles(self) -> Mapping[str, Role]:
        return named(self.writer)

    def check(self, tasks: Sequence[Task]) -> None:
        needs.one_turn(self, tasks)

    def collect(self, actor: Actor, tasks: Sequence[Task], state: Any) -> tuple[list[Row], Any]:
        require(
            self.writer not in actor.endpoints,
            f"The writer {self.writer!r} is an endpoint, which gives no perplexities.",
        )
        guide = prompts.note(self.guide) if self.guide else chat
        drafts = [_Draft(task, prompts.guided(guide, chat(task.prompt))) for task in tasks]
        branchings = 0
        for _ in range(self.most_branchings):
            self._extend(actor, drafts, 1, _as_whole_words(self.cues), keep_stop=False)
            branchings += self._extend(actor, drafts, self.branches, (self.step_end,))
        self._extend(actor, drafts, 1, ())
        kept = [draft for draft in drafts if draft.finished and draft.pieces]
        actor.log(branchings=branchings / max(len(tasks), 1), finished_drafts=len(kept))
        written = actor.write([d.task for d in kept], [_BREAK.join(d.pieces) for d in kept])
        return actor.rows(written), state

    def _extend(
        self,
        actor: Actor,
        drafts: Sequence[_Draft],
        n: int,
        stop: tuple[str, ...],
        keep_stop: bool = True,
    ) -> int:
        """Adds the likeliest of `n` pieces to each open draft. Returns how many were open."""
        going = [draft for draft in drafts if not (draft.finished or draft.dropped)]
        if not going:
            return 0
        pieces = actor.generate(
            [draft.prompt for draft in going],
            n,
            about=[draft.task for draft in going],
            role="draft",
            model=self.writer,
            sampling=dataclasses.replace(actor.sampling, stop=(*actor.sampling.stop, *stop)),
        )
        for index, draft in enumerate(going):
            usable = [e for e in pieces[index * n : (index + 1) * n] if _is_whole(e, stop)]
            if not usable:
                draft.dropped = True
                continue
            turn = max((e.turns[0] for e in usable), key=lambda turn: turn.logp.mean())
            text = turn.message.content
            cuts = [text.index(x) + (len(x) if keep_stop else 0) for x in stop if x in text]
            draft.pieces += filter(None, [text[: min(cuts, default=None)].strip()])
            draft.length += len(turn.logp)
            draft.dropped = draft.length > actor.sampling.max_new_tokens
            draft.finished = not (cuts or draft.dropped)
        return len(going)


def _as_whole_words(cues: Sequence[str]) -> tuple[str, ...]:
    """Stop strings for `cues`. A word is a cue only once it has ended: "But", and not "Button"."""
    return tuple(
        cue + end for cue in cues for end in (_AFTER_A_WORD if cue[-1].isalnum() else [""])
    )


def _is_whole(piece: Episode, stop: Sequence[str]) -> bool:
    """Whether it ends at a stop, which may be inside a reasoning block, or ends the reply."""
    text = piece.turns[0].message.content if piece.turns else None
    return text is not None and (any(x in text for x in stop) or not piece.truncated)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnReflectionGain(GRPO):
    """OPERA's second stage, with the authors' group size and KL coefficient."""

    reward: Source | None = dataclasses.field(default_factory=rewards.ReflectionGain)
    group_size: int = 16
    kl: float = 0.001


@dataclasses.dataclass(frozen=True, kw_only=True)
class OPERA(Staged):
    """Rewards reflections that make a reference reply likelier, on tasks that nothing can grade.

    It first fine-tunes on `LikeliestBranches`, and then runs GRPO on `rewards.ReflectionGain`.

    Follows the authors' code, at github.com/pangpang-xuan/OPERA. They write the warm start's
    replies once, with a larger model, and rank a branch by the perplexity of the whole text. Here
    the policy writes them in each step, unless `first.writer` names a role, and only the branch's
    own tokens count. They also mix in maths tasks that a verifier scores, and take 8 updates a
    rollout. Their reward finds a cue inside other words too, and only in a reasoning block.
    """

    first: Method = dataclasses.field(default_factory=LikeliestBranches)
    steps: int = 10
    then: Method = dataclasses.field(default_factory=OnReflectionGain)

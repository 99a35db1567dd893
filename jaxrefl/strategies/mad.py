"""MAD: multi-agent debate."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from jaxrefl import Actor, Episode, Role, Task, parsers, prompts
from jaxrefl.acting import roles
from jaxrefl.errors import require
from jaxrefl.field_checks import Positive
from jaxrefl.messages import chat
from jaxrefl.strategies.answers import final_answer
from jaxrefl.strategies.lockstep import Lockstep, PerTask

_STANCES = (
    "Work towards an answer on which you both agree.",
    "Disagree on most points, and yield on small ones.",
    "You need not agree with the other side. The aim is the right answer.",
    "Concede nothing, and contest every point.",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MAD(PerTask):
    """Two debaters argue for opposing answers, until a judge prefers one and writes it out.

    The negative side is told to dispute the first answer. The judge reads the debate after each
    round. If it never decides, it lists the answers of the opening statements, and picks one.
    The metric `debates_decided` is the share that the judge ended. Tasks must have one turn.

    Follows the authors' code for arXiv:2305.19118. Each speaker reads the debate as one transcript,
    and not as chat turns. The code has one level of disagreement, our 2, and the others are ours.

    Attributes:
      rounds: the most rounds, in each of which both sides speak.
      disagreement: from 0, seek agreement, to 3, contest everything.
      judge: the role that judges.
      oppose: opens the negative side, given the {debate} and the {stance}.
      argue: a later speech for the {side}, with the same fields.
      moderate: asks about the {task} and the {debate}. A reply with <final> ends it.
      shortlist: asks for the answers in the opening statements, which are the {debate}.
      pick: asks for the best of the {candidates} for the {task}.
    """

    rounds: Positive[int] = 3
    disagreement: Literal[0, 1, 2, 3] = 2
    judge: str = "policy"
    oppose: Annotated[str, prompts.only_fields("debate", "stance", "side")] = (
        "This is a debate, and you are the {side} side. {stance}\n\n{debate}\n\n"
        "You hold that answer to be wrong. Give your reasons, and your own answer."
    )
    argue: Annotated[str, prompts.only_fields("debate", "stance", "side")] = (
        "This is a debate, and you are the {side} side. {stance}\n\n{debate}\n\n"
        "Respond to the other side's last speech. Give your reasons, and your answer."
    )
    moderate: Annotated[str, prompts.only_fields("task", "debate")] = (
        "{task}\n\nTwo sides are debating this.\n\n{debate}\n\nYou are the judge. If one answer "
        "is clearly better, say why, and write it between <final> and </final>, in the form that "
        "the task asks for. Otherwise reply 'Undecided', and the debate goes on."
    )
    shortlist: Annotated[str, prompts.only_fields("task", "debate")] = (
        "{task}\n\n{debate}\n\nList the answers that were put forward, without the arguments."
    )
    pick: Annotated[str, prompts.only_fields("task", "candidates")] = (
        "{task}\n\nThese answers were put forward:\n{candidates}\n\n"
        "Decide which is right, and give it in the form that the task asks for."
    )

    def roles(self) -> Mapping[str, Role]:
        return roles.named(self.judge)

    def check(self, actor: Actor, tasks: Sequence[Task]) -> None:
        for task in tasks:
            require(
                not task.env, f"MAD debates one answer, and task {task.id!r} has several turns."
            )

    async def solve_one(self, run: Lockstep, task: Task, learned: None) -> Episode:
        start, speeches = await run.start(task), list[str]()
        for number in range(1, self.rounds + 1):
            for side, opening in (("affirmative", ""), ("negative", self.oppose)):
                stance = _STANCES[self.disagreement]
                fields = {"debate": _transcript(speeches), "stance": stance, "side": side}
                template = opening if number == 1 else self.argue
                speeches.append(await run.reply(side, template, start, fields))
            ruling = await self._judge(
                run, "judge", self.moderate, task, debate=_transcript(speeches)
            )
            if final := parsers.text(ruling, "final"):
                break
        opposed = final_answer(speeches[0]) != final_answer(speeches[1])
        run.actor.log(debates_decided=bool(final), debate_rounds=number, opposed_openings=opposed)
        if not final:
            openings = _transcript(speeches[:2])
            listed = await self._judge(run, "shortlist", self.shortlist, task, debate=openings)
            picked = await self._judge(run, "pick", self.pick, task, candidates=listed)
            final = parsers.text(picked, "final") or picked
        return await run.step(start, final)

    async def _judge(self, run: Lockstep, role: str, template: str, task: Task, **more: str) -> str:
        asked = "\n\n".join(message.content for message in chat(task.prompt))
        return await run.think(role, template, task, {"task": asked, **more}, model=self.judge)


def _transcript(speeches: Sequence[str]) -> str:
    sides = ("Affirmative", "Negative")
    return "\n\n".join(f"{sides[i % 2]}: {speech}" for i, speech in enumerate(speeches))

"""The testbed's settings for the methods that train on their own samples."""

import dataclasses
import random
from collections.abc import Mapping

from jaxrefl import Episode, Task, judges, parsers, prompts
from jaxrefl.messages import chat
from jaxrefl.methods import selftrain
from jaxrefl.testbed.dialogue import customer
from jaxrefl.testbed.language import CLUES
from jaxrefl.testbed.presets.preset import IN_TURNS, JUDGING, SMALL_BATCH, TOLD_THE_ANSWER, Preset
from jaxrefl.testbed.quiz_task import quiz

_FORM = "Reflect. <answer></answer><reflection></reflection><answer></answer>"


@dataclasses.dataclass(frozen=True)
class _OfReflection(judges.Rubric):
    """The model can judge a reflection only as a turn of its own, without tags."""

    def _shown(self, episode: Episode, rival: Episode | None) -> Mapping[str, Episode]:
        answer = [*parsers.every(episode.reply, "answer"), ""][0]
        lesson = f"{episode.task.id.split('/')[1]} {parsers.text(episode.reply, 'reflection')}"
        parts = ({"reply": answer, "observation": chat("Reflect.")}, {"reply": lesson})
        turns = tuple(dataclasses.replace(t, **part) for t in episode.turns for part in parts)
        return super()._shown(dataclasses.replace(episode, turns=turns), rival)


def _clues_for(task: Task, level: int) -> str:
    """The model cannot write to a level. So at 10 both clues are right, and below 5 neither."""
    clues = list(task.metadata["clues"])
    for trait in range((level < 10) + (level < 5)):
        others = [clue for clue in CLUES[trait] if clue != clues[trait]]
        clues[trait] = random.Random(f"{task.id} {trait}").choice(others)
    return " ".join(clues)


# The model knows nothing of the task, so what reflects or judges is told the feedback or answer.
PRESETS: dict[type, Preset] = {
    # A budget charges a step that samples nothing for the tokens that it trains.
    selftrain.Rounds: Preset({"round_steps": 1}),
    selftrain.BSTaR: Preset({"group_size": 8, "probe": 2}, IN_TURNS),
    selftrain.PRS: Preset(
        {"ask": prompts.ask_reflection},
        swapped="The policy reads the task's feedback before it writes its own.",
    ),
    selftrain.RLRF: Preset(
        {
            "judge": judges.Critique(notes="{feedback}", sampling=JUDGING),
            "refine": prompts.FollowUp("{feedback}\n{state}"),
            "group_size": 2,
            "refinements": 2,
        },
        {"batch_size": 8},
        swapped="The judge is told the task's feedback, and gives one verdict for all aspects.",
    ),
    selftrain.ReflectEvo: Preset(
        {"instructions": ("{feedback} Reflect.", "{feedback} Briefly.")},
        swapped="A reflection reads the task's feedback, and not only that the reply was wrong.",
    ),
    selftrain.AgentR: Preset(
        {
            "judge": judges.Critique(model="policy", notes=TOLD_THE_ANSWER, sampling=JUDGING),
            "admission": "Failed.",
        },
        {"tasks": quiz} | SMALL_BATCH,  # In `interview` no mistake can be made good.
        swapped="The policy is told the answer when it looks for its first error.",
    ),
    selftrain.ReSTMCTS: Preset(experiment=IN_TURNS | {"batch_size": 8}),
    selftrain.ReferenceGuided: Preset({"hint": "Correct: {start}", "group_size": 4}),
    selftrain.SCFT: Preset(
        {"ask": prompts.FollowUp("{feedback}\n" + _FORM), "group_size": 2},
        swapped="A self-critique reads the task's feedback.",
    ),
    selftrain.EffectiveReflection: Preset(
        {
            "judge": _OfReflection("It is true.", notes=TOLD_THE_ANSWER, sampling=JUDGING),
            "form": _FORM,
        },
        SMALL_BATCH,
        swapped="The judge is told the answer, and grades only whether a reflection is true.",
    ),
    selftrain.CriticFiltered: Preset(
        {"judge": judges.Critique(notes=TOLD_THE_ANSWER, sampling=JUDGING)},
        swapped="The critic is told the answer, and says right or wrong in place of a rating.",
    ),
    selftrain.PromptOnlySelfRewarding: Preset(
        {"request": _clues_for},
        {"batch_size": 48},
        swapped="Clues stand in for the request for a level: the lower it is, the more are false.",
    ),
    selftrain.ReflectiveAugmentation: Preset(
        {"requests": ("{task} Correct: {reply}. Reflect.",), "heading": "<reflection>"},
        {"batch_size": 48},
        swapped="The reflection has one part, which says the answer in other words.",
    ),
    selftrain.ValueReinforcement: Preset(
        {
            "values": (*CLUES[0], *CLUES[1]),
            "annotator": None,
            "detect": "{transcript} Reflect.",
            "guidance": "Correct: {reference}",
        },
        {"tasks": customer},
        swapped="The clues stand in for values, and a message expresses those that it names.",
    ),
}

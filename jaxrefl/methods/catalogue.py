"""The methods by name, and what each implementation follows."""

import dataclasses
from collections.abc import Callable
from typing import Literal

from jaxrefl import methods
from jaxrefl.training.method import Method


@dataclasses.dataclass(frozen=True)
class Entry:
    """`fidelity` is the best source that was read: code, the paper, a summary or the abstract."""

    make: Callable[[], Method]
    fidelity: Literal["code", "paper", "summary", "abstract"]


CATALOGUE = {
    "sft": Entry(methods.SFT, "code"),
    "grpo": Entry(methods.GRPO, "code"),
    "dr-grpo": Entry(methods.DrGRPO, "code"),
    "rloo": Entry(methods.RLOO, "code"),
    "reinforce-plus-plus": Entry(methods.ReinforcePlusPlus, "code"),
    "dapo": Entry(methods.DAPO, "code"),
    "gspo": Entry(methods.GSPO, "code"),
    "cispo": Entry(methods.CISPO, "code"),
    "ppo": Entry(methods.PPO, "code"),
    "dpo": Entry(methods.DPO, "code"),
    "ipo": Entry(methods.IPO, "code"),
    "cocos": Entry(methods.CoCoS, "code"),
    "critique-grpo": Entry(methods.CritiqueGRPO, "code"),
    "critique-post-edit": Entry(methods.CritiquePostEdit, "abstract"),
    "dense-critic-reward": Entry(methods.DenseCriticReward, "summary"),
    "distil": Entry(methods.DistIL, "summary"),
    "erl": Entry(methods.ERL, "code"),
    "exit": Entry(methods.ExIt, "summary"),
    "experiential-learning": Entry(methods.ExperientialLearning, "code"),
    "fcp": Entry(methods.FCP, "code"),
    "feedback-guided-rl": Entry(methods.FeedbackGuidedRL, "abstract"),
    "golf": Entry(methods.GOLF, "code"),
    "herl": Entry(methods.HeRL, "code"),
    "lamer": Entry(methods.LaMer, "code"),
    "lanpo": Entry(methods.LANPO, "abstract"),
    "mr-search": Entry(methods.MRSearch, "code"),
    "murphy": Entry(methods.Murphy, "summary"),
    "pivoarl": Entry(methods.PivoARL, "summary"),
    "r3l": Entry(methods.R3L, "code"),
    "refinerl": Entry(methods.RefineRL, "abstract"),
    "reflect-r1": Entry(methods.ReflectR1, "abstract"),
    "reflect-retry-reward": Entry(methods.ReflectRetryReward, "summary"),
    "reflectrl": Entry(methods.ReflectRL, "abstract"),
    "retroagent": Entry(methods.RetroAgent, "code"),
    "rltf": Entry(methods.RLTF, "code"),
    "rubricem": Entry(methods.RubricEM, "abstract"),
    "sdpo": Entry(methods.SDPO, "code"),
    "serl": Entry(methods.SERL, "code"),
    "srpo": Entry(methods.SRPO, "code"),
    "text2grad": Entry(methods.Text2Grad, "code"),
    "ufo": Entry(methods.UFO, "code"),
    "vpd": Entry(methods.VPD, "summary"),
}

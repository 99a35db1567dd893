"""Methods that sample, filter and fine-tune."""

from jaxrefl.entry import Listing
from jaxrefl.methods.selftrain.agent_r import AgentR
from jaxrefl.methods.selftrain.b_star import BSTaR
from jaxrefl.methods.selftrain.critic_filtered import CriticFiltered
from jaxrefl.methods.selftrain.expert_iteration import ExpertIteration
from jaxrefl.methods.selftrain.prompted_pairs import PromptOnlySelfRewarding
from jaxrefl.methods.selftrain.prs import PRS
from jaxrefl.methods.selftrain.raft import RAFT
from jaxrefl.methods.selftrain.re_rest import ReReST
from jaxrefl.methods.selftrain.reflectevo import ReflectEvo
from jaxrefl.methods.selftrain.reflective_augmentation import ReflectiveAugmentation
from jaxrefl.methods.selftrain.regft import ReferenceGuided, ReGFT
from jaxrefl.methods.selftrain.rest_mcts import ReSTMCTS
from jaxrefl.methods.selftrain.rlerr import RLERR, SCFT, EffectiveReflection
from jaxrefl.methods.selftrain.rlrf import RLRF
from jaxrefl.methods.selftrain.rounds import Rounds
from jaxrefl.methods.selftrain.rpo import RPO
from jaxrefl.methods.selftrain.search import TreeSearch
from jaxrefl.methods.selftrain.value_reinforcement import ValueReinforcement

__all__ = [
    "PRS", "RAFT", "RLERR", "RLRF", "RPO", "SCFT", "AgentR", "BSTaR", "CriticFiltered",
    "EffectiveReflection", "ExpertIteration", "PromptOnlySelfRewarding", "ReGFT", "ReReST",
    "ReSTMCTS", "ReferenceGuided", "ReflectEvo", "ReflectiveAugmentation", "Rounds", "TreeSearch",
    "ValueReinforcement",
]  # fmt: skip

ENTRIES = {
    "raft": Listing(RAFT, "abstract", simpler="sft", acts="best_over_mean"),
    "expert-iteration": Listing(ExpertIteration, "abstract", simpler="raft", acts="tasks_solved"),
    "b-star": Listing(BSTaR, "code", simpler="expert-iteration", acts="balance_gain"),
    "re-rest": Listing(
        ReReST,
        "abstract",
        simpler="expert-iteration",
        acts="kept_from_retries",
        needs=("feedback",),
    ),
    "prs": Listing(PRS, "abstract", simpler="raft", acts="kept_from_retries"),
    "rlrf": Listing(RLRF, "summary", simpler="dpo", acts="kept_from_retries", needs=("judge",)),
    "rpo": Listing(RPO, "abstract", simpler="dpo", acts="hints_that_helped", needs=("judge",)),
    "reflectevo": Listing(
        ReflectEvo, "summary", simpler="expert-iteration", acts="retries_that_helped", aims="later"
    ),
    "agent-r": Listing(
        AgentR, "code", simpler="expert-iteration", acts="splices_per_task", needs=("turns",)
    ),
    "rest-mcts": Listing(ReSTMCTS, "code", simpler="expert-iteration", acts="value_gap"),
    "regft": Listing(
        ReGFT, "abstract", simpler="dapo", acts="kept_from_retries", needs=("demonstrations",)
    ),
    "rlerr": Listing(RLERR, "paper", simpler="grpo", acts="reflection_grade", needs=("judge",)),
    "critic-filtered-self-training": Listing(
        CriticFiltered, "summary", simpler="raft", acts="critic_margin", needs=("judge",)
    ),
    "prompt-only-self-rewarding": Listing(
        PromptOnlySelfRewarding, "abstract", simpler="dpo", acts="prompted_pairs"
    ),
    "reflective-augmentation": Listing(
        ReflectiveAugmentation,
        "summary",
        simpler="sft",
        acts="with_reflection",
        needs=("demonstrations", "judge"),
    ),
    "value-reinforcing-support-dialogue": Listing(
        ValueReinforcement, "summary", simpler="dpo", acts="value_pairs", needs=("turns", "judge")
    ),
}

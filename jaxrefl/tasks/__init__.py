"""Sets of tasks: read from data, generated, or taken from another library."""

from collections.abc import Callable

from jaxrefl.tasks._arithmetic import arithmetic
from jaxrefl.tasks._countdown import countdown
from jaxrefl.tasks._describe import describe, interview
from jaxrefl.tasks._function_calling import function_calling
from jaxrefl.tasks._load import load
from jaxrefl.tasks._mix import mix
from jaxrefl.tasks._task_set import TaskSet
from jaxrefl.tasks.adapters import reasoning_gym, textarena, trl_rewards
from jaxrefl.tasks.environments import (
    bank,
    code_breaker,
    demonstration,
    expert_turns,
    frozen_lake,
    minesweeper,
    search_qa,
    sokoban,
)
from jaxrefl.tasks.programs import code
from jaxrefl.tasks.tools import Toolbox, search_tool, with_tools

BUILT_IN: dict[str, Callable[..., TaskSet]] = {
    "arithmetic": arithmetic,
    "countdown": countdown,
    "describe": describe,
    "function-calling": function_calling,
    "bank": bank,
    "code-breaker": code_breaker,
    "frozen-lake": frozen_lake,
    "interview": interview,
    "minesweeper": minesweeper,
    "search-qa": search_qa,
    "sokoban": sokoban,
}

__all__ = [
    "BUILT_IN", "TaskSet", "Toolbox", "arithmetic", "bank", "code", "code_breaker", "countdown",
    "demonstration", "describe", "expert_turns", "frozen_lake", "function_calling", "interview",
    "load", "minesweeper", "mix", "reasoning_gym", "search_qa", "search_tool", "sokoban",
    "textarena", "trl_rewards", "with_tools",
]  # fmt: skip

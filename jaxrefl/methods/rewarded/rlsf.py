"""RLSF."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxrefl import Actor, Episode, Evaluation, Message, Role, Task, rewards
from jaxrefl.acting.rewarding import Source
from jaxrefl.acting.rollout import make_turn
from jaxrefl.errors import require
from jaxrefl.evaluation import calibration_error
from jaxrefl.learning.readouts import LIKELIEST
from jaxrefl.messages import chat
from jaxrefl.methods import needs
from jaxrefl.methods.baselines import DPO
from jaxrefl.methods.credit import grouped
from jaxrefl.rewards import reading
from jaxrefl.sampling.sampler import Reply

_FROZEN = "reference"
_FROZEN_CONFIDENCE = rewards.Confidence(model=_FROZEN)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RLSF(DPO):
    """DPO towards the reply in whose answer the starting model is most confident, with no labels.

    The frozen starting model writes the replies. Each starts with another of its likeliest first
    tokens, and goes on greedily. The most confident is preferred to each of the others. Evaluation
    adds the calibration error of the policy's own confidence.

    From arXiv:2507.21931, by its summaries and reviews. The paper also trains a reward model on the
    ranking and runs PPO against it, which this does not.

    Attributes:
      group_size: how many first tokens are tried, at most 16.
    """

    reward: Source | None = _FROZEN_CONFIDENCE
    group_size: int = 10
    chooses_attempts = True

    def roles(self) -> Mapping[str, Role]:
        return {_FROZEN: Role()}

    def check(self, tasks: Sequence[Task]) -> None:
        require(self.reward, "RLSF needs a reward to rank its replies by.")
        require(
            2 <= self.group_size <= LIKELIEST,
            f"RLSF tries from 2 to {LIKELIEST} first tokens, but group_size is {self.group_size}.",
        )
        needs.one_turn(self, tasks)

    def compare(self, actor: Actor, tasks: Sequence[Task]) -> tuple[list[Episode], list[Episode]]:
        assert self.reward
        scored = actor.rescore(branches(actor, tasks, self.group_size, _FROZEN), self.reward)
        pairs = []
        for group in grouped(e for e in scored if e.score is not None):
            best = max(group, key=_score)
            pairs += [(best, other) for other in group if _score(other) < _score(best)]
        pairs.sort(key=lambda pair: _score(pair[1]) - _score(pair[0]))
        del pairs[math.ceil(self.keep * len(pairs)) :]
        actor.log(pairs=len(pairs))
        return [best for best, _ in pairs], [other for _, other in pairs]

    def evaluate(
        self, actor: Actor, tasks: Sequence[Task], evaluation: Evaluation, state: Any
    ) -> dict[str, Any]:
        result = super().evaluate(actor, tasks, evaluation, state)
        first = [e for e in actor.episodes if e.role == "attempt" and e.success is not None]
        confidence = np.clip(rewards.values(actor, first, rewards.Confidence()), 0, 1)
        known, right = ~np.isnan(confidence), np.array([episode.solved for episode in first])
        error = calibration_error(confidence[known], right[known]) if known.any() else None
        return result | {"calibration_error": error}


def branches(actor: Actor, tasks: Sequence[Task], count: int, role: str) -> list[Episode]:
    """For each task, a group of greedy replies that start with the `count` likeliest tokens.

    A token that ends the reply at once is left out. The replies are not graded.
    """
    model = actor.models[role]
    form = model.chat
    rows = [reading.readout(actor, role, [form.render(task.prompt)]) for task in tasks]
    starts = [
        (index, int(token))
        for index, likeliest in enumerate(reading.read(actor, role, rows, "likeliest"))
        for token in np.ravel(likeliest)[:count]
        if not np.isnan(token) and int(token) not in form.stop_ids
    ]
    prompts = [
        (
            *chat(tasks[index].prompt),
            Message("prefill", form.decode([token]), ids=(token,), vocabulary=form.vocabulary),
        )
        for index, token in starts
    ]
    usual = actor.sampling
    rest = max(usual.max_new_tokens - 1, 1)
    greedy = dataclasses.replace(
        usual, temperature=0.0, max_new_tokens=rest, min_new_tokens=min(usual.min_new_tokens, rest)
    )
    about = [tasks[index] for index, _ in starts]
    continued = actor.generate(prompts, about=about, role="branch", model=role, sampling=greedy)
    found, group_of = [], dict[int, int]()
    for (index, token), episode in zip(starts, continued, strict=True):
        for turn in episode.turns:  # There is none if the prompt left no room.
            tokens = np.append(token, turn.tokens).astype(np.int32)
            # The first token was forced, so it was chosen with certainty.
            reply = Reply(tokens, np.insert(turn.logp, 0, 0.0), int(tokens[-1]) in form.stop_ids)
            whole = make_turn(model, turn.prompt[:-1], turn.context[:-1], reply, greedy)
            group = group_of.setdefault(index, episode.group)
            found.append(
                dataclasses.replace(episode, opening=whole.prompt, turns=(whole,), group=group)
            )
    return found


def _score(episode: Episode) -> float:
    return episode.score or 0.0

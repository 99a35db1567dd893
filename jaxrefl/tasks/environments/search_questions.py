"""Questions about invented people and places, which only a search can answer."""

import itertools
import random
import re

from jaxrefl.episodes import FeedbackLevel
from jaxrefl.messages import Chat
from jaxrefl.tasks.environments.game import WON, Game, Outcome, answered, games
from jaxrefl.tasks.generating import Problem
from jaxrefl.tasks.sets import TaskSet
from jaxrefl.tasks.tools import Toolbox, search_tool
from jaxrefl.tasks.tools.call_syntax import Call

# Each link leads from one name to the next: its passage, and how a question refers to the next.
_LINKS = (
    ("{0} is married to {1}.", "the spouse of {0}"),
    ("{0} works for the company {1}.", "the company that {0} works for"),
    ("{0} is based in the town of {1}.", "the town where {0} is based"),
    ("{0} lies on the river {1}.", "the river on which {0} lies"),
)
_SYLLABLES = ["".join(letters) for letters in itertools.product("bdfgklmnprstvz", "aeiou")]
_CHAINS = 6  # One holds the answer, and the others distract.
_LEVELS = {1: 1, 2: 2, 3: 3}


def search_qa(
    *,
    level: int = 1,
    size: int = 1000,
    held_out: int = 100,
    seed: int = 0,
    feedback: FeedbackLevel | None = None,
) -> TaskSet:
    """Answer a question by searching a small corpus with a tool.

    Each task has a corpus of its own, so no answer can be remembered. No held-out question is
    about the name in a training question.

    Args:
      level: the number of searches needed, from 1 to 3. Each finds the name for the next.
      size: the number of training tasks.
      held_out: the number of held-out tasks.
      seed: selects the tasks.
      feedback: "score", "fault", "hint" or "answer". By default, the fault.
    """
    return games("search-qa", _Searching, _draw, _LEVELS, feedback, level, size, held_out, seed)


class _Searching(Game):
    def start(self) -> Chat:
        self._toolbox = Toolbox([search_tool(self.task.metadata["passages"], results=2)])
        self._trail: tuple[str, ...] = self.task.metadata["trail"]
        self._read: set[str] = set()
        return self._toolbox.offer(self.task.prompt)

    def play(self, reply: str) -> Outcome:
        if results := self._toolbox.answer(reply):
            self._read.update(line for result in results for line in result.content.split("\n"))
            return answered(results)
        # A reply may retrace the trail, but naming several candidates is no answer.
        words = set(re.findall(r"\w+", reply.title()))
        named = words.intersection(self.task.metadata["names"]) - set(self._trail[:-1])
        if named == {self.task.answer}:
            return WON
        if len(named) > 1:
            return Outcome(None, "The reply gives more than one answer.")
        unread = " You answered before a search had found it." if self.progress() < 1 else ""
        return Outcome(None, f"That is not the answer.{unread}")

    def progress(self) -> float:
        needed = self.task.metadata["evidence"]
        return len(self._read.intersection(needed)) / len(needed)

    def expert(self) -> str:
        for name, passage in zip(self._trail, self.task.metadata["evidence"], strict=False):
            if passage not in self._read:
                return str(Call("search", {"query": name}))
        return self._trail[-1]


def _draw(rng: random.Random, hops: int) -> Problem:
    length = len(_LINKS) + 1
    invented: dict[str, None] = {}
    while len(invented) < _CHAINS * length:
        invented["".join(rng.choices(_SYLLABLES, k=3)).title()] = None
    names = tuple(invented)
    passages = [
        fact.format(*names[chain * length + link :])
        for chain in range(_CHAINS)
        for link, (fact, _) in enumerate(_LINKS)
    ]
    first = rng.randrange(length - hops)
    trail, evidence = names[first : first + hops + 1], passages[first : first + hops]
    asked = trail[0]
    for _, phrase in _LINKS[first : first + hops]:
        asked = phrase.format(asked)
    return Problem(
        question=f"Name {asked}. Search as often as you need, then reply with the name.",
        answer=trail[-1],
        key=trail[0],
        metadata={
            "passages": tuple(sorted(passages)),
            "names": names,
            "trail": trail,
            "evidence": tuple(evidence),
            "turns": 2 * hops + 2,
            "hint": f"Search for {', then for '.join(trail[:-1])}.",
        },
    )

"""Requests to a bank, which take several dependent calls to carry out."""

import dataclasses
import random
from typing import Any

from jaxrefl.episodes import FeedbackLevel
from jaxrefl.messages import Chat
from jaxrefl.tasks.environments.game import WON, Game, Outcome, answered, games
from jaxrefl.tasks.generating import Problem
from jaxrefl.tasks.sets import TaskSet
from jaxrefl.tasks.tools import Toolbox
from jaxrefl.tasks.tools.call_syntax import Call

_FIRST = ("Ana", "Bilal", "Chen", "Dara", "Emeka", "Freya", "Goran", "Hana", "Ivan", "Jun")
_LAST = ("Abe", "Berg", "Costa", "Diaz", "Eze", "Fox", "Gill", "Haas", "Ito", "Jain", "Kim", "Lund")
_OWNERS = [
    f"{first} {initial}. {last}" for first in _FIRST for initial in "ABCDEFGHJKLM" for last in _LAST
]
_LEVELS = {1: 1, 2: 2, 3: 3}


def bank(
    *,
    level: int = 1,
    size: int = 1000,
    held_out: int = 100,
    seed: int = 0,
    feedback: FeedbackLevel | None = None,
) -> TaskSet:
    """Carry out a request with a bank's functions, each call using the results of earlier ones.

    The calls really run, and the accounts at the end are what is graded. No held-out request
    starts with the customer that a training request starts with.

    Args:
      level: 1 freezes an account, in two calls. 2 makes a transfer, in three. 3 moves a share of a
        balance and then freezes the account, in five.
      size: the number of training tasks.
      held_out: the number of held-out tasks.
      seed: selects the tasks.
      feedback: "score", "fault", "hint" or "answer". By default, the fault.
    """
    return games("bank", _Banking, _draw, _LEVELS, feedback, level, size, held_out, seed)


@dataclasses.dataclass
class _Account:
    owner: str
    balance: int
    frozen: bool = False


class _Ledger:
    """The accounts, and the tools, whose docstrings the model reads.

    Attributes:
      made: the calls that have worked.
    """

    def __init__(self, accounts: tuple[tuple[int, str, int], ...]) -> None:
        self.accounts = {number: _Account(owner, balance) for number, owner, balance in accounts}
        self.made: list[Call] = []

    def find_account(self, owner: str) -> dict[str, int]:
        """Gives the account number of a customer."""
        for number, account in self.accounts.items():
            if account.owner.casefold() == owner.strip().casefold():
                self.made.append(Call("find_account", {"owner": account.owner}))
                return {"account": number}
        raise ValueError("No customer has that full name.")

    def get_balance(self, account: int) -> dict[str, int]:
        """Gives the dollars in an account."""
        balance = self._get(account).balance
        self.made.append(Call("get_balance", {"account": account}))
        return {"balance": balance}

    def transfer(self, source: int, target: int, dollars: int) -> str:
        """Moves money between two accounts."""
        payer, payee = self._get(source), self._get(target)
        if payer.frozen or payee.frozen:
            raise ValueError("A frozen account cannot send or receive money.")
        if not 0 < dollars <= payer.balance:
            raise ValueError("The amount must be positive and within the balance.")
        payer.balance -= dollars
        payee.balance += dollars
        self.made.append(Call("transfer", {"source": source, "target": target, "dollars": dollars}))
        return "Sent."

    def freeze(self, account: int) -> str:
        """Freezes an account for good."""
        self._get(account).frozen = True
        self.made.append(Call("freeze", {"account": account}))
        return "Frozen."

    def _get(self, number: int) -> _Account:
        if number not in self.accounts:
            raise ValueError("No account has that number.")
        return self.accounts[number]


class _Banking(Game):
    def start(self) -> Chat:
        self._ledger = ledger = _Ledger(self.task.metadata["accounts"])
        self._plan = [[Call(*call) for call in stage] for stage in self.task.metadata["plan"]]
        self._toolbox = Toolbox(
            [ledger.find_account, ledger.get_balance, ledger.transfer, ledger.freeze]
        )
        return self._toolbox.offer(self.task.prompt)

    def play(self, reply: str) -> Outcome:
        if results := self._toolbox.answer(reply):
            return answered(results)
        return Outcome(None, fault) if (fault := self._fault(self._ledger)) else WON

    def progress(self) -> float:
        calls = [call for stage in self._plan for call in stage]
        return sum(call in self._ledger.made for call in calls) / len(calls)

    def expert(self) -> str | None:
        """The calls of the first unfinished stage, or None if a mistake can no longer be undone."""
        made = self._ledger.made
        stages = [[call for call in stage if call not in made] for stage in self._plan]
        try:
            if self._fault(self._after([made, *stages])):
                return None
        except ValueError:
            return None
        return "\n".join(map(str, next(filter(None, stages), ()))) or "Done."

    def _after(self, stages: list[list[Call]]) -> _Ledger:
        ledger = _Ledger(self.task.metadata["accounts"])
        for stage in stages:
            for call in stage:
                getattr(ledger, call.name)(**call.arguments)
        return ledger

    def _fault(self, ledger: _Ledger) -> str:
        faults = []
        for number, wanted in self._after(self._plan).accounts.items():
            account = ledger.accounts[number]
            if account.balance != wanted.balance:
                amount = "much" if account.balance > wanted.balance else "little"
                faults.append(f"{wanted.owner} ends with too {amount} money.")
            if account.frozen != wanted.frozen:
                should = "should" if wanted.frozen else "should not"
                faults.append(f"The account of {wanted.owner} {should} be frozen.")
        return " ".join(faults)


def _draw(rng: random.Random, level: int) -> Problem:
    numbers, owners = rng.sample(range(1000, 10_000), 4), rng.sample(_OWNERS, 4)
    balances = [12 * rng.randint(5, 80) for _ in owners]
    (payer, payee, *_), (source, target, *_) = owners, numbers
    share, divisor = rng.choice([("all", 1), ("half", 2), ("a third", 3), ("a quarter", 4)])
    dollars = rng.randint(5, balances[0]) if level == 2 else balances[0] // divisor

    find = [("find_account", {"owner": owner}) for owner in (payer, payee)]
    look, freeze = (("get_balance", {"account": source}), ("freeze", {"account": source}))
    send = ("transfer", {"source": source, "target": target, "dollars": dollars})
    options: dict[int, tuple[str, list[list[Any]]]] = {
        1: (f"Freeze the account of {payer}.", [find[:1], [freeze]]),
        2: (f"Send {dollars} dollars from {payer} to {payee}.", [find, [send]]),
        3: (
            f"Send {share} of the money of {payer} to {payee}, then freeze the sender's account.",
            [find, [look], [send], [freeze]],
        ),
    }
    request, plan = options[level]
    changes = [Call(*call) for stage in plan for call in stage if call in (send, freeze)]
    return Problem(
        question=f"{request} Say when you are done.",
        answer="\n".join(map(str, changes)),
        key=payer,
        metadata={
            "accounts": tuple(zip(numbers, owners, balances, strict=True)),
            "plan": plan,
            "turns": 2 * len(plan) + 2,
            "hint": f"Call {', then '.join(stage[0][0] for stage in plan)}.",
        },
    )

"""Questions about one table, to be answered in SQL.

SQLite runs the reply, and it is right if it returns what the reference query does.
"""

import contextlib
import dataclasses
import itertools
import random
import sqlite3

from jaxrefl import Feedback, Message, Task, tasks

_SYSTEM = Message("system", "Reply with one SQL query.")
_NUMBERS = range(11, 99)
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION)


@dataclasses.dataclass(frozen=True)
class Wording:
    """What the openings of questions select, what their comparisons mean, and the hint's form."""

    asked: dict[str, str]
    tests: dict[str, str]
    hint: str


@dataclasses.dataclass(frozen=True)
class Table:
    """`columns` maps what questions call a quantity to the column that holds it."""

    name: str
    columns: dict[str, str]
    wording: Wording

    def task(self, id, asked, shown, filtered, test, number):
        first, second = self.columns[shown], self.columns[filtered]
        selected, operator = self.wording.asked[asked].format(first), self.wording.tests[test]
        parts = {"shown": shown, "filtered": filtered, "first": first, "second": second}
        schema = f"{self.name}({', '.join(self.columns.values())})"
        question = f"{schema}\n{asked} {shown} where the {filtered} {test} {number}."
        metadata = {
            "table": (self.name, *self.columns.values()),
            "filter": (second, number),
            "hint": self.wording.hint.format(**parts, selected=selected, operator=operator),
            "subject": (asked, test),
        }
        answer = f"SELECT {selected} FROM {self.name} WHERE {second} {operator} {number}"
        return Task(id, (_SYSTEM, Message("user", question)), answer, metadata, verifier=verify)

    def questions(self):
        pairs = itertools.permutations(self.columns, 2)
        every = itertools.product(self.wording.asked, pairs, self.wording.tests, _NUMBERS)
        return [(asked, *pair, test, number) for asked, pair, test, number in every]

    def task_set(self, size=1000, held_out=200):
        """A number that is in a held-out question is in no training question."""
        questions, sides = self.questions(), []
        random.Random(self.name).shuffle(questions)
        for side, count in (("train", size), ("held-out", held_out)):
            own = [q for q in questions if (q[-1] % 5 == 2) == (side == "held-out")][:count]
            sides.append([self.task(f"{self.name}/{side}/{i}", *q) for i, q in enumerate(own)])
        return tasks.TaskSet(*sides, self.name)


def verify(reply, task):
    table, trials = task.metadata["table"], _trials(**task.metadata)
    try:
        if all(_run(reply, table, rows) == _run(task.answer, table, rows) for rows in trials):
            return Feedback(1)
        fault = "The result is wrong."
    except (sqlite3.Error, ValueError) as error:
        fault = f"SQLite says: {error}."
    return Feedback(0, f"{fault}\nHint: {task.metadata['hint']}", level="hint")


def _trials(table, filter, **_):
    """Several fillings of the table, each with one value in the filtered column.

    On one large table the maximum is nearly always the same under `>`, `>=` and no filter at all.
    """
    (_, *columns), (filtered, number), rng = table, filter, random.Random(0)
    for value in (number + offset for offset in (-100, -1, 0, 1, 100)):
        yield [[value if c == filtered else rng.uniform(0, 110) for c in columns] for _ in range(4)]


def _run(query, table, rows):
    """The result's rows in any order. The query may only read, and only for a moment."""
    name, *columns = table
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE {name}({', '.join(columns)})")
        database.executemany(f"INSERT INTO {name} VALUES({', '.join('?' * len(columns))})", rows)
        database.set_authorizer(lambda action, *_: 0 if action in _READING else sqlite3.SQLITE_DENY)
        database.set_progress_handler(lambda: True, 1_000_000)
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 10_000)
        return sorted(database.execute(query).fetchall(), key=repr)

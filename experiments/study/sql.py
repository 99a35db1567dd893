"""Questions about a table in which some columns have names that say nothing.

SQLite runs the reply, and it is right if it returns what the reference query does.
"""

import contextlib
import dataclasses
import functools
import itertools
import random
import sqlite3

from jaxrefl import Feedback, Message, Task, tasks

_SYSTEM = Message("system", "Reply with one SQL query.")
_NUMBERS = range(11, 99)
_ASKED = {"List the": "{}", "Give the total": "SUM({})", "Give the average": "AVG({})"}
_TESTS = {"is above": ">", "is below": "<", "is": "="}
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION)


@dataclasses.dataclass(frozen=True)
class Table:
    """`columns` maps what questions call a quantity to the column that holds it."""

    name: str
    columns: dict[str, str]

    def task(self, id, asked, shown, filtered, test, number):
        first, second = self.columns[shown], self.columns[filtered]
        schema = f"{self.name}({', '.join(self.columns.values())})"
        question = f"{schema}\n{asked} {shown} where the {filtered} {test} {number}."
        selected = _ASKED[asked].format(first)
        answer = f"SELECT {selected} FROM {self.name} WHERE {second} {_TESTS[test]} {number}"
        metadata = {
            "table": (self.name, *self.columns.values()),
            "hint": f"The {shown} is in {first}, and the {filtered} is in {second}.",
            "subject": (shown, filtered),
        }
        prompt = (_SYSTEM, Message("user", question))
        return Task(id, prompt, answer, metadata, verifier=verify)

    def questions(self):
        pairs = itertools.permutations(self.columns, 2)
        every = itertools.product(_ASKED, pairs, _TESTS, _NUMBERS)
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
    table = tuple(task.metadata["table"])
    try:
        if _run(reply, table) == _run(task.answer, table):
            return Feedback(1)
        fault = "The result is wrong."
    except (sqlite3.Error, ValueError) as error:
        fault = f"SQLite says: {error}."
    return Feedback(0, f"{fault}\nHint: {task.metadata['hint']}", level="hint")


def _run(query, table):
    """The rows in any order. The query may only read, and only for a moment."""
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(_filled(*table))
        database.set_authorizer(lambda action, *_: 0 if action in _READING else sqlite3.SQLITE_DENY)
        database.set_progress_handler(lambda: True, 1_000_000)
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 10_000)
        return sorted(database.execute(query).fetchall(), key=repr)


@functools.cache
def _filled(name, *columns):
    """Values are fractions in half the rows, so that two wrong sums seldom agree by chance."""
    rng = random.Random(name)
    whole = [*range(10, 100)] * 3
    values = [rng.sample(whole + [rng.uniform(10, 99) for _ in whole], 540) for _ in columns]
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE {name}({', '.join(columns)})")
        marks = ", ".join("?" * len(columns))
        database.executemany(f"INSERT INTO {name} VALUES({marks})", zip(*values, strict=True))
        database.commit()
        return database.serialize()

"""Teaches the model to act on feedback in the form that each method shows it.

Every lesson has an API or a table of its own, drawn at random, so there is
little to remember but the form of a reply and how to read a hint. No request, table, quantity or
SQL wording of the reported tasks is in them.
"""

import dataclasses
import itertools
import random

import jaxrefl
from jaxrefl import Message, methods, tasks
from study import sql
from study.forms import FORMS

# A request, and plausible names for its function, its number and its word; then the words.
_REQUESTS = [
    ("Keep {n} seats at the {w}.", "hold reserve seat", "seats count", "venue at", "opera arena"),
    ("Heat the {w} to {n} degrees.", "heat warm set", "degrees level", "place zone", "pool sauna"),
    ("Print {n} copies of the {w}.", "print copy run", "copies amount", "file doc", "memo report"),
    ("Add {n} grams of {w}.", "add weigh mix", "grams weight", "item food", "salt sugar rice"),
    ("Call {w} on line {n}.", "call dial ring", "line number", "name who", "Omar Lena Ravi"),
    ("Move the {w} up {n} steps.", "move lift shift", "steps by", "thing part", "arm desk lamp"),
    ("Is flight {n} to {w} late?", "status check find", "flight id", "city dest", "Oslo Lima Rome"),
    ("Give {w} {n} points.", "award give score", "points value", "player user", "Ivo Mei Tariq"),
    ("Play song {n} by {w}.", "play start queue", "song index", "artist by", "Adele Prince Bach"),
    ("Lock door {n} of the {w}.", "lock close secure", "door code", "site area", "barn lab hotel"),
    ("Buy {n} shares of {w}.", "buy trade invest", "shares units", "stock firm", "Nova Orion Zen"),
    ("Water the {w} for {n} seconds.", "water spray", "seconds time", "plant bed", "roses lawn"),
    ("When does bus {n} reach {w}?", "arrival eta ask", "bus route", "stop town", "Bath York Ely"),
    ("Dim the {w} to {n} percent.", "dim fade light", "percent level", "device target", "screen"),
    ("Archive ticket {n} as {w}.", "archive store tag", "ticket case", "state kind", "done spam"),
    ("Rent a {w} for {n} days.", "rent hire lease", "days length", "vehicle type", "van bike boat"),
]  # fmt: skip
_QUANTITIES = """age height speed salary rent depth volume rating length width income budget mileage
    score rank area voltage pressure humidity dose bonus fee distance duration size mass power
    profit grade level""".split()  # noqa: SIM905
_TABLES = ("cars", "staff", "rooms", "trips", "pets", "farms", "games", "ships", "films", "parts")
_CRYPTIC = ("val", "num", "aux", "ext", "ref", "misc", "stat", "tmp", "var", "col", "rec", "opt")
_WORDING = sql.Wording(
    asked={"List the": "{}", "Give the total": "SUM({})", "Give the average": "AVG({})"},
    tests={"is above": ">", "is below": "<", "is": "="},
    hint="The {shown} is in {first}, and the {filtered} is in {second}.",
)


def lessons(size):
    rng = random.Random(0)
    call = tasks.function_calling(level=2, size=1, feedback="hint").train[0]
    drawn = [_query(rng) if i % 2 else _call(rng, call) for i in range(size)]
    forms = itertools.cycle(form for form in FORMS for _ in ("call", "query"))
    return [
        dataclasses.replace(t, id=f"lesson/{i}", metadata={**t.metadata, "form": next(forms)})
        for i, t in enumerate(drawn)
    ]


def _call(rng, like):
    request, *names, words = rng.choice(_REQUESTS)
    n, w = rng.randrange(10, 300), rng.choice(words.split())
    others = rng.choice(_REQUESTS)[1:4]  # A quarter of the names are unrelated, and must be read.
    right = [
        rng.choice(rng.choice([a, a, a, b]).split()) for a, b in zip(names, others, strict=True)
    ]
    guess = [rng.choice(some.split()) for some in names]
    if guess == right or right[1] == right[2]:
        return _call(rng, like)
    answer, wrong = (f'{f}({a}={n}, {b}="{w}")' for f, a, b in (right, guess))
    metadata = {"hint": "Call {} with {} and {}.".format(*right), "wrong": wrong, "example": ()}
    prompt = (like.prompt[0], Message("user", request.format(n=n, w=w)))
    return dataclasses.replace(like, prompt=prompt, answer=answer, metadata=metadata)


def _query(rng):
    quantities = rng.sample(_QUANTITIES, 6)
    columns = list(zip(quantities, [*quantities[:2], *rng.sample(_CRYPTIC, 4)], strict=True))
    table = sql.Table(rng.choice(_TABLES), dict(rng.sample(columns, 6)), _WORDING)
    guessed = [*quantities[:2], *rng.sample([column for _, column in columns[2:]], 4)]
    guess = sql.Table(table.name, dict(zip(quantities, guessed, strict=True)), _WORDING)
    question = rng.choice(table.questions())
    task, wrong = table.task("", *question), guess.task("", *question).answer
    if wrong == task.answer:
        wrong = wrong.replace(table.name, table.name[:-1])
    return dataclasses.replace(task, metadata={**task.metadata, "wrong": wrong})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lessons(methods.SFT):
    """The right reply to each task, alone and after a wrong one's feedback in one of the forms."""

    def collect(self, actor, tasks, state):
        wrong = [task.metadata["wrong"] for task in tasks]
        failures = actor.grade(actor.write(tasks, wrong), wrong)
        pairs = [(task.prompt, task.answer) for task in tasks]
        for failure, other in zip(failures, [*tasks[1:], tasks[0]], strict=True):
            pairs += FORMS[failure.task.metadata["form"]](failure, other)
        return actor.rows(actor.write(*zip(*pairs, strict=True))), state


def experiment(model, steps=58):
    return jaxrefl.Experiment(
        model=model,
        tasks=lessons(8 * steps),
        method=Lessons(),
        learning_rate=2e-4,
        optimizer=jaxrefl.Optimizer(warmup_steps=3, decay="linear"),
        steps=steps,
    )

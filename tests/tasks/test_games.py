"""The built-in environments: their solvers, rules, rewards, replay and splits."""

import dataclasses
import functools
import random
import re

import pytest

from jaxrefl import Env, Task, prompts, tasks
from jaxrefl.errors import UserError
from jaxrefl.messages import chat
from jaxrefl.tasks.environments import expert_turns
from jaxrefl.tasks.tools.call_syntax import Call
from tests import scripted

GAMES = ("bank", "code-breaker", "frozen-lake", "minesweeper", "search-qa", "sokoban")
GAMES += ("garden",)
every_game = pytest.mark.parametrize("name", GAMES)
every_level = pytest.mark.parametrize("level", [1, 2, 3])


@functools.cache
def build(name, level=1, size=60, held_out=20, **options):
    return tasks.BUILT_IN[name](level=level, size=size, held_out=held_out, **options)


def play(task, replies):
    """The (observation, feedback) of each turn. `replies` is a list, or a function of the env."""
    env, turns = task.open(), []
    env.reset(0)
    while not turns or turns[-1][0] is not None:
        if not callable(replies) and len(turns) == len(replies):
            break
        turns.append(env.step(replies(env) if callable(replies) else replies[len(turns)]))
    return turns


def total(turns):
    return sum(feedback.score for _, feedback in turns)


def spelled_out(name, answer="", **metadata):
    task = build(name)[0]
    return dataclasses.replace(task, answer=answer, metadata={**task.metadata, **metadata})


def erring(rng, name, said):
    """A player that mixes the expert's replies with wrong ones, and notes them in `said`."""
    wrong = {
        "bank": [str(Call("freeze", {"account": 1})), "<tool_call>{", "Done."],
        "code-breaker": ["111", "2468"],
        "garden": ["take the water", "take the food"],
        "minesweeper": ["A1", "C3", "Z9"],
        "search-qa": [str(Call("search", {"query": "river"})), "<tool_call>{"],
    }.get(name, ["up", "down", "left", "right"])

    def reply(env):
        said.append(rng.choice([env.expert() or "", rng.choice(wrong), rng.choice([*wrong, "?"])]))
        return said[-1]

    return reply


@every_game
@every_level
def test_the_solver_wins_every_task_without_a_fault(name, level):
    for task in build(name, level):
        turns = play(task, lambda env: env.expert())
        assert total(turns) == 1 and len(turns) <= task.metadata["turns"]
        assert all(0 <= feedback.score <= 1 and not feedback.text for _, feedback in turns)
        assert total(turns[:-1]) <= 0.5


@pytest.mark.slow
@every_game
@pytest.mark.parametrize("level", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 3))])
def test_the_solver_wins_a_whole_default_set(name, level):
    built = tasks.BUILT_IN[name](level=level)
    assert all(total(play(task, lambda env: env.expert())) == 1 for task in built)


@pytest.mark.parametrize("level", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 3))])
def test_the_solver_breaks_every_code_there_is(level):
    task = build("code-breaker", level)[0]
    for number in range(10 ** len(task.answer)):
        secret = dataclasses.replace(task, answer=str(number).zfill(len(task.answer)))
        assert total(play(secret, lambda env: env.expert())) == 1, secret.answer


@every_game
@every_level
def test_the_stated_answer_wins(name, level):
    for task in build(name, level)[:20]:
        replies = [task.answer, "Done."] if name == "bank" else task.answer.split()
        replies = task.answer.splitlines() if name == "garden" else replies
        assert total(play(task, replies)) == 1


@every_game
@every_level
def test_a_game_replays_from_any_turn_and_only_a_win_totals_one(name, level):
    rng, outcomes = random.Random(level), set()
    for task in build(name, level)[:12]:
        said = []
        turns = play(task, erring(rng, name, said))
        assert len(turns) <= task.metadata["turns"]
        won = not turns[-1][1].text
        assert total(turns) == 1 if won else -0.5 <= total(turns) <= 0.5
        outcomes.add(won)
        assert play(task, said) == turns
        used = task.open()  # A reset leaves nothing of an earlier game, whatever the seed.
        for pivot in range(len(said)):
            used.reset(pivot)
            assert [used.step(reply) for reply in said[: pivot + 1]] == turns[: pivot + 1]
    assert False in outcomes


@every_game
def test_the_actor_retries_from_any_turn(name):
    task = build(name, 2)[0]
    replies = [m.content for m in tasks.demonstration(task) if m.role == "assistant"]
    big = dataclasses.replace(scripted.tiny().config, context_length=8192)
    models = {"policy": dataclasses.replace(scripted.tiny(), config=big)}
    (first,) = scripted.actor(replies, models=models).attempt([task])
    assert first.score == 1 and first.end == "done"
    for pivot in range(len(replies)):
        (retry,) = scripted.actor(replies[pivot:], models=models).retry([first], pivot=pivot)
        assert retry.history() == first.history() and retry.score == 1


def forms(board):
    """All turned and mirrored forms of a set of (row, column, mark)."""
    cells = set(board)
    for _ in range(4):
        cells = {(column, -row, mark) for row, column, mark in cells}
        for form in (cells, {(-row, column, mark) for row, column, mark in cells}):
            top, left = (min(cell[axis] for cell in form) for axis in (0, 1))
            yield frozenset((row - top, column - left, mark) for row, column, mark in form)


def essence(name, task):
    """What must not be on both sides, in all its forms."""
    if name == "minesweeper":
        span, mines = range(task.metadata["side"]), task.metadata["mines"]
        return set(forms((r, c, (r, c) in mines) for r in span for c in span))
    if name in ("frozen-lake", "sokoban"):
        rows = [line.split() for line in task.prompt.split("\n")[1:]]
        return set(forms((r, c, x) for r, row in enumerate(rows) for c, x in enumerate(row)))
    if name == "code-breaker":
        return {task.answer}
    if name == "garden":
        return {frozenset(task.metadata["needs"])}
    pattern = r"\w+ [A-Z]\. \w+" if name == "bank" else r"(?<= )[A-Z][a-z]{5}\b"
    return {re.search(pattern, task.prompt)[0]}


@every_game
@every_level
def test_the_sides_are_disjoint_across_seeds(name, level):
    built, other = build(name, level), build(name, level, size=1, held_out=40, seed=1)
    seen = set().union(*(essence(name, task) for task in built.train))
    assert not any(essence(name, task) & seen for task in (*built.held_out, *other.held_out))
    assert len({(task.prompt, task.answer, str(task.metadata)) for task in built}) == 80


@every_game
def test_the_same_seed_gives_the_same_tasks(name):
    digests = [tasks.BUILT_IN[name](size=3, held_out=1, seed=s).digest() for s in (0, 0, 1)]
    assert digests[0] == digests[1] != digests[2]


@every_game
@pytest.mark.parametrize(
    ("options", "cause"), [({"level": 4}, "levels 1 to 3"), ({"feedback": "hints"}, "'hint'")]
)
def test_bad_options_are_refused(name, options, cause):
    with pytest.raises(UserError, match=cause):
        tasks.BUILT_IN[name](**options)


def test_frozen_lake_rules_and_rewards():
    task = spelled_out("frozen-lake", board="P..\n.O.\n..G", turns=10)
    turns = play(task, ["up", "hm", "Not down but RIGHT.", "left", "down", "right"])
    assert [feedback.score for _, feedback in turns] == [0, 0, 1 / 8, -1 / 8, 1 / 8, 0]
    assert [feedback.text for _, feedback in turns] == [
        *("The way up was blocked.", "The reply names no move.", ""),
        *("Moving left was a detour.", "", "You moved right and fell into a hole."),
    ]
    assert turns[2][0] == ". P .\n. O .\n. . G" and turns[-1][0] is None


def test_the_garden_reports_each_goal_once_and_rewards_only_the_tasks_own():
    actions = ["take the water", "take the food", "give it to the oak", "give it to the cat"]
    needs = {"oak": "water", "cat": "food"}
    task = spelled_out("garden", goal="grow the cat", needs=needs, actions=actions, turns=9)
    turns = play(task, [actions[i] for i in (0, 3, 2, 0, 1, 3)])
    assert [[*feedback.parts] for _, feedback in turns] == [
        *(["reached/hold the water"], [], ["reached/grow the oak"], []),
        *(["reached/hold the food"], ["reached/grow the cat"]),
    ]
    assert [feedback.score for _, feedback in turns] == [0, 0, 0, 0, 0, 1]
    assert turns[1][0] == "The cat does not grow on what you hold. You hold the water."
    assert turns[2][0] == "The oak has grown. You hold nothing."
    assert not prompts.checklist(turns[2][1])


def test_an_edge_does_not_lead_to_the_next_row():
    (turn,) = play(spelled_out("frozen-lake", board="..P\nG..\n..."), ["right"])
    assert turn[1].text == "The way right was blocked."


def test_running_out_of_turns_names_the_first_mistake():
    task = spelled_out("frozen-lake", board="P..\n.O.\n..G", turns=3)
    *_, (observation, feedback) = play(task, ["down", "up", "up"])
    assert observation is None
    assert feedback.text.startswith("You ran out of turns. The first mistake was in turn 2: Moving")


@pytest.mark.parametrize(
    ("board", "move", "shown", "fault"),
    [
        ("PB.T\n....", "right", ". P B T\n. . . .", ""),
        ("....\nPB#.\n.T..", "right", "Blocked.", "blocked"),
        ("....\nPBB.\n.TT.", "right", "Blocked.", "blocked"),
        ("PT..\n.B..\n....", "right", ". + . .\n. B . .\n. . . .", "detour"),
        ("TPB.\n....", "right", None, "no longer reach"),
        ("PBT.\n....", "right", None, ""),
    ],
)
def test_sokoban_rules(board, move, shown, fault):
    ((observation, feedback),) = play(spelled_out("sokoban", board=board, turns=20), [move])
    assert observation is None if shown is None else observation.startswith(shown)
    assert fault in feedback.text and bool(fault) == bool(feedback.text)
    assert (feedback.score == 1) == (shown is None and not fault)


def test_minesweeper_rules():
    task = spelled_out("minesweeper", side=3, mines=((0, 0), (0, 2)), first=(1, 1))
    turns = play(task, ["b2", "D1", "A0", "no", "A1 is a mine, so C3", "C1"])
    assert [feedback.text for _, feedback in turns] == [
        *("B2 is already open.", "D1 is off the field.", "A0 is off the field."),
        *("The reply names no cell.", "", "You opened C1, which is a mine."),
    ]
    assert turns[4][0] == "+ A B C\n1 ? ? ?\n2 1 2 1\n3 0 0 0"
    assert total(play(task, ["C3", "B1"])) == 1


@pytest.mark.parametrize(
    ("level", "code", "reply", "told"),
    [
        (1, "407", "I try 1 0 9.", "109: low right high"),
        (1, "407", "Turn 2: 555", "555: high high low"),
        (2, "1123", "3111", "3111: misplaced right misplaced wrong"),
        (3, "1123", "3111", "3111: 1 right, 2 misplaced"),
        (3, "1123", "11234", "Reply with 4 digits."),
    ],
)
def test_code_breaker_clues(level, code, reply, told):
    task = dataclasses.replace(build("code-breaker", level)[0], answer=code)
    assert play(task, [reply])[0][0] == told


def test_code_breaker_faults_a_guess_that_ignores_a_clue():
    turns = play(spelled_out("code-breaker", "407"), ["555", "408", "608"])
    assert [f.text for _, f in turns] == ["", "", "The clue for 555 had ruled out 608."]


def test_search_answers_follow_from_the_corpus_and_a_list_of_names_fails():
    for task in build("search-qa", 3)[:20]:
        follows = dict(re.findall(r"[A-Z][a-z]+", p) for p in task.metadata["passages"])
        (start,) = essence("search-qa", task)
        assert follows[follows[follows[start]]] == task.answer
        assert total(play(task, [f"From {start} I get {task.answer.lower()}."])) == 1
        assert "more than one" in play(task, [" ".join(follows.values())])[0][1].text
        assert "before a search" in play(task, [start])[0][1].text


def test_the_bank_grades_the_accounts_and_not_the_words():
    task = build("bank", 2)[0]
    (source, payer, _), (target, payee, _), *_ = task.metadata["accounts"]
    dollars = int(re.search(r"\d+", task.prompt)[0])

    def send(amount):
        return str(Call("transfer", {"source": source, "target": target, "dollars": amount}))

    assert total(play(task, [send(1) + send(dollars - 1), "Done."])) == 1
    (_, refused), (_, ending) = play(task, [send(10**6), "I have sent it."])
    assert "within the balance" in refused.text
    assert ending.text == f"{payer} ends with too much money. {payee} ends with too little money."
    frozen = play(task, [send(dollars), str(Call("freeze", {"account": target})), "Done."])
    assert frozen[-1][1].text == f"The account of {payee} should not be frozen."


@every_game
def test_expert_turns_are_the_demonstration_cut_before_each_reply(name):
    built = build(name, 2, size=2, held_out=1)
    data = expert_turns(built)
    assert data.held_out == built.held_out and len({task.id for task in data}) == len(data)
    expected = [
        (whole[:i], message.content)
        for whole in map(tasks.demonstration, built.train)
        for i, message in enumerate(whole)
        if message.role == "assistant"
    ]
    assert [(chat(task.prompt), task.answer) for task in data.train] == expected
    first = data.train[0]
    assert (first.verifier(first.answer, first), first.verifier("?", first)) == (1, 0)


def test_a_missing_or_endless_expert_is_refused_and_the_environment_closed():
    closed = []

    class Endless(Env):
        def reset(self, seed):
            return "Go."

        def step(self, reply):
            return "Go on.", 0

        def close(self):
            closed.append(self)

    with pytest.raises(UserError, match=r"Define Env\.expert"):
        tasks.demonstration(Task("t", "", env=lambda task: Endless()))
    Endless.expert = lambda self: "On."
    with pytest.raises(UserError, match="has not finished"):
        tasks.demonstration(Task("t", "", env=lambda task: Endless()))
    assert len(closed) == 2

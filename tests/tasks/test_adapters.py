"""Against the real libraries, where they are installed."""

import functools
import random
import sys

import pytest

from jaxrefl import tasks
from jaxrefl.episodes import Task
from jaxrefl.errors import UserError
from jaxrefl.messages import Message
from jaxrefl.training.description import describe
from tests import scripted

ROWS = [{"question": f"{i} + 1?", "answer": i + 1, "tags": [i]} for i in range(300)]


@pytest.fixture
def gym():
    return pytest.importorskip("reasoning_gym")


@pytest.fixture
def arena():
    return pytest.importorskip("textarena")


@pytest.mark.parametrize("name", ["reasoning_gym", "textarena"])
def test_a_missing_library_is_named(monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(UserError, match=f"pip install {name.replace('_', '-')}"):
        getattr(tasks, name)("anything")


def test_reasoning_gym_gives_its_own_problems_and_scores(gym):
    made = tasks.reasoning_gym("leg_counting", size=8, held_out=2, max_animals=4)
    original = gym.create_dataset("leg_counting", size=10, seed=0, max_animals=4)
    assert (len(made.train), len(made.held_out)) == (8, 2)
    for task, entry in zip(made, original, strict=True):
        assert (task.prompt[-1].content, task.answer) == (entry["question"], entry["answer"])
        replies = (f"So <answer>{task.answer}</answer>", task.answer, "<answer>none</answer>")
        assert [task.verifier(reply, task).score for reply in replies] == [1, 1, 0]


def test_reasoning_gym_repeats_with_a_seed_and_differs_with_the_next(gym):
    one, again, other = (
        tasks.reasoning_gym("leg_counting", size=20, held_out=0, seed=seed) for seed in (1, 1, 2)
    )
    assert describe(one) == describe(again)
    assert not tasks.TaskSet(one, other).overlap()


@pytest.mark.parametrize("name", ["countdown", "spiral_matrix", "polynomial_multiplication"])
def test_a_scorer_that_runs_the_answer_needs_consent(gym, name):
    with pytest.raises(UserError, match="allow_unisolated"):
        tasks.reasoning_gym(name, size=1, held_out=0)
    (task,) = tasks.reasoning_gym(name, size=1, held_out=0, allow_unisolated=True)
    assert task.verifier(task.answer, task).score == 1


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("leg_countin", {}, "Did you mean 'leg_counting'"),
        ("leg_counting", {"max_animal": 3}, "Did you mean 'max_animals'"),
        ("leg_counting", {"min_animals": -1}, "refuses these options"),
        ("leg_counting", {"size": 0}, "at least 1 for size"),
    ],
)
def test_reasoning_gym_mistakes(gym, name, options, cause):
    with pytest.raises(UserError, match=cause):
        tasks.reasoning_gym(name, **options)


def bisect(task):
    """Plays GuessTheNumber, and returns the last guess with its feedback."""
    env, low, high = task.open(), 1, 20
    assert "between 1 and 20" in env.reset(0)
    while True:
        guess = (low + high) // 2
        news, feedback = env.step(f"I say [{guess}]")
        if news is None:
            return guess, feedback
        assert feedback.score == 0 and "I say" not in news and "between" not in news
        low, high = (guess + 1, high) if "higher" in news else (low, guess - 1)


def test_textarena_deals_the_games_own_position_for_each_seed(arena):
    for task in tasks.textarena("GuessTheNumber-v0", size=4, held_out=2):
        original = arena.make("GuessTheNumber-v0")
        original.reset(num_players=1, seed=task.metadata["seed"])
        guess, feedback = bisect(task)
        assert (guess, feedback.score) == (original.game_number, 1)


def test_textarena_games_do_not_share_randomness(arena):
    first, second = tasks.textarena("2048-v0", size=2, held_out=0)
    moves = ["[left]", "[up]", "[right]", "[down]"] * 2

    def play(task, between):
        env = task.open()
        return [env.reset(0), *((between(), env.step(move))[1] for move in moves)]

    before = random.getstate()
    alone = play(first, lambda: None)
    assert play(first, lambda: second.open().reset(0)) == alone != play(second, lambda: None)
    assert random.getstate() == before


def test_textarena_does_not_give_the_solution_away_below_that_level(arena):
    def lose(level):
        (task,) = tasks.textarena(
            "GuessTheNumber-v0", size=1, held_out=0, feedback=level, max_turns=1, max_number=10**6
        )
        env = task.open()
        env.reset(0)
        return [env.step(f"[{guess}]") for guess in (1, 2)][-1][1]

    assert "Target" in lose(None).text and lose(None).reveals_answer
    assert lose("fault").text == ""


@pytest.mark.parametrize(
    ("name", "cause"), [("TicTacToe-v0", "one player"), ("GuessTheNumbr-v0", "Did you mean")]
)
def test_textarena_mistakes(arena, name, cause):
    with pytest.raises(UserError, match=cause):
        tasks.textarena(name)


def test_a_hugging_face_dataset_gives_the_tasks_of_its_rows():
    datasets = pytest.importorskip("datasets")
    dataset, expected = datasets.Dataset.from_list(ROWS), list(tasks.load(ROWS))
    for form in (dataset, dataset.with_format("pandas"), dataset.to_iterable_dataset()):
        assert list(tasks.load(form)) == expected
    shouted = dataset.with_transform(lambda b: {"prompt": b["question"], "answer": b["tags"]})
    assert tasks.load(shouted, verifier=None)[5].answer == "[5]"
    sides = datasets.DatasetDict(train=dataset.select([9, 3]), test=dataset.select([7]))
    loaded = tasks.load(sides)
    assert [[t.answer for t in side] for side in (loaded.train, loaded.held_out)] == [
        ["10", "4"],
        ["8"],
    ]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"test": ROWS, "dev": ROWS}, "'train' split"),
        (["2 + 2?"], "row 1 is a str"),
        ([{**ROWS[0], "extra": object()}], "row 1 holds a object"),
        ([], "is empty"),
        (7, "not a int"),
    ],
)
def test_a_bad_data_set_is_refused(data, cause):
    with pytest.raises(UserError, match=cause):
        tasks.load(data)


def matches(completions, ground_truth, **kwargs):
    return [float(c == truth) for c, truth in zip(completions, ground_truth, strict=True)]


async def brief(completions, limit):
    return [
        None if n is None else float(len(c) <= n) for c, n in zip(completions, limit, strict=True)
    ]


def test_trl_rewards_are_weighted_and_a_none_is_left_out():
    verifier = tasks.trl_rewards(matches, brief, weights=[2, 0.5])
    given = verifier("4", Task("a", "?", "4", {"limit": 3}))
    assert (given.score, given.parts) == (2.5, {"matches": 1, "brief": 1})
    unlimited = Task("a", "?", "4", {"limit": None})
    assert verifier("4", unlimited).score == 2
    assert tasks.trl_rewards(brief)("4", unlimited).score is None


def test_trl_rewards_get_messages_for_a_chat():
    seen = {}
    verifier = tasks.trl_rewards(lambda **kwargs: seen.update(kwargs) or [0])
    verifier("Hello", Task("a", [Message("user", "Hi")]))
    assert seen["prompts"] == [[{"role": "user", "content": "Hi"}]]
    assert seen["completions"] == [[{"role": "assistant", "content": "Hello"}]]


def test_trl_rewards_of_one_name_stay_apart_and_an_edit_is_noticed():
    def constant(value, **kwargs):
        return [value]

    one, two = (functools.partial(constant, value) for value in (1, 2))
    assert tasks.trl_rewards(one, two)("", Task("a", "?")).parts == {
        "constant_1": 1,
        "constant_2": 2,
    }
    assert describe(tasks.trl_rewards(one)) != describe(tasks.trl_rewards(two))


def test_trl_rewards_mistakes():
    with pytest.raises(UserError, match="environments"):
        tasks.trl_rewards(lambda environments, **kwargs: [0])
    with pytest.raises(UserError, match="weight"):
        tasks.trl_rewards(matches, weights=[1, 2])
    with pytest.raises(TypeError, match="must return a list"):
        tasks.trl_rewards(lambda **kwargs: 1.0)("", Task("a", "?"))


@pytest.mark.slow
def test_trls_own_reward_functions():
    rewards = pytest.importorskip("trl.rewards")
    pytest.importorskip("math_verify")
    row = {"prompt": [{"role": "user", "content": "A third?"}], "solution": r"$\frac{1}{3}$"}
    (task,) = tasks.load([row], verifier=tasks.trl_rewards(rewards.accuracy_reward))
    assert [task.verifier(rf"\boxed{{\frac{{1}}{{{n}}}}}", task).score for n in (3, 2)] == [1, 0]
    (task,) = tasks.load([row], verifier=tasks.trl_rewards(rewards.think_format_reward))
    episodes = scripted.actor(["<think>Hm.</think>A third.", "A third."]).attempt([task], 2)
    assert [episode.score for episode in episodes] == [1, 0]

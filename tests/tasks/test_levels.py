"""Feedback levels, and retries that copy a revealed answer."""

import functools

import pytest

from jaxrefl import Feedback, Task, prompts, tasks
from jaxrefl.acting.records import episode_record
from jaxrefl.messages import Message
from jaxrefl.tasks.feedback_levels import LEVELS, at_level, copied_answer, leveled
from tests import scripted

ONE_TURN = ("arithmetic", "countdown", "function-calling")
GAMES = ("bank", "code-breaker", "frozen-lake", "minesweeper", "search-qa", "sokoban")
GAMES += ("garden", "interface", "mdp")
EXAMPLE = (Message("user", "1 + 1?"), Message("assistant", "Two."))


@functools.cache
def build(name, feedback):
    return tasks.BUILT_IN[name](size=3, held_out=0, feedback=feedback)


def lost(task):
    """The observations and the last feedback of a game of empty words."""
    env, seen = task.open(), []
    env.reset(0)
    while True:
        observation, feedback = env.step("Hm.")
        if observation is None:
            return seen, feedback
        seen.append(observation)


@pytest.mark.parametrize("name", ONE_TURN + GAMES)
def test_each_level_adds_to_the_one_before_and_only_the_last_tells_the_answer(name):
    for versions in zip(*(build(name, level) for level in LEVELS), strict=True):
        seen, told = zip(*map(lost, versions), strict=True)
        score, fault, hint, answer = told
        assert [feedback.level for feedback in told] == ["score", "fault", "hint", "answer"]
        assert [feedback.reveals_answer for feedback in told] == [False, False, False, True]
        assert all(f.score == 0 for f in told) and all(s == seen[0] for s in seen)
        assert not (score.text or score.example or fault.example) and fault.text
        assert hint.text.startswith(f"{fault.text}\nHint: ")
        assert bool(hint.example) == (name in ONE_TURN)
        assert versions[0].answer not in hint.text
        assert answer.text == f"{hint.text}\nThe answer is: {versions[0].answer}"


@pytest.mark.parametrize("name", ["countdown", "sokoban"])
def test_a_right_reply_is_told_nothing_and_its_level_is_recorded(name):
    task = build(name, "answer")[0]
    (episode,) = scripted.actor(task.answer.split() if task.env else task.answer).attempt([task])
    recorded = episode_record(episode)["turns"][-1]["feedback"]
    assert episode.solved
    assert (recorded["level"], recorded["text"], recorded["reveals_answer"]) == (
        "answer",
        "",
        False,
    )


def test_a_verifiers_own_revelation_is_withheld_below_the_last_level():
    given = Feedback(0.0, "It is 4.", example=EXAMPLE, parts={"a": 0.0}, reveals_answer=True)
    assert at_level(None, given) is given
    for level in LEVELS[:-1]:
        assert at_level(level, given) == Feedback(0.0, parts={"a": 0.0}, level=level)
    assert at_level("answer", given).text == "It is 4."


def test_a_reply_that_was_not_scored_is_told_nothing():
    task = Task("t", "?", "4", {"hint": "Even."})
    assert leveled(lambda *_: None, "answer")("", task) == Feedback(None, level="answer")


def failure(answer, level="answer"):
    task = Task("t", "What is it?", answer, verifier=leveled(lambda *_: 0.0, level))
    return scripted.actor("?").attempt([task])[0]


@pytest.mark.parametrize(
    ("answer", "reply", "copied"),
    [
        ("42", "42", True),
        ("42", "So it is 42.", True),
        ("New York", "new  york!", True),
        ("8 - 2 * 4", "8-2*4 = 0", True),
        ("-3", "x = -3", True),
        ("3", "35, 3.5, 0.3, x3 or -3", False),
        ("York", "Yorkshire", False),
        ("8 + 2", "2 + 8", False),
        ("42", "<think>42</think>41", False),
    ],
)
def test_a_copy_is_the_whole_answer(answer, reply, copied):
    (retry,) = scripted.actor(reply).retry([failure(answer)])
    assert copied_answer(retry) is copied


def test_only_a_retry_that_could_have_copied_counts():
    actor, revealed = scripted.actor("42"), failure("42")
    (told,) = actor.reflect([revealed])
    (untold,) = actor.reflect([revealed], show=prompts.FollowUp("{verdict}"))
    retries = [
        *actor.retry([told, untold, revealed], show=prompts.plain),
        *actor.retry([failure("42", "hint")]),
    ]
    assert list(map(copied_answer, retries)) == [True, None, None, None]
    assert copied_answer(revealed) is None and copied_answer(told) is None


def test_a_copy_may_be_spread_over_turns():
    task = build("frozen-lake", "answer")[0]
    first = scripted.actor("Hm.").attempt([task])
    assert copied_answer(scripted.actor(task.answer.split()).retry(first)[0]) is True
    assert copied_answer(scripted.actor("Hm.").retry(first)[0]) is False

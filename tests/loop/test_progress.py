import pytest

from jaxrefl.evaluation.measures import COST
from jaxrefl.loop import progress
from jaxrefl.loop.progress import Progress
from jaxrefl.stopwatch import Stopwatch

STEP = {"step": 2, "seconds": 10.0, "sampled_tokens": 50, "reward": None, "loss": None}


@pytest.mark.parametrize(
    ("steps", "budget", "place", "left"),
    [
        (5, None, "step 2/5", "0:00:30"),
        (5, 1000, "step 2/5", "0:00:30"),
        (1000, 1000, "step 2, 100/1,000 tokens", "0:03:00"),
        (1000, 30, "step 2, 100/30 tokens", "0:00:00"),
    ],
)
def test_the_time_left_is_to_the_last_step_or_the_budget(steps, budget, place, left, capsys):
    Progress(steps, quiet=False, budget=budget).step(STEP, spent=100, cost=COST)
    assert capsys.readouterr().err == f"{place}  reward -  loss -  5 tokens/s  {left} left\n"


def test_work_without_steps_breaks_a_long_silence_with_its_replies(monkeypatch, capsys):
    stopwatch = Stopwatch()
    with progress.working("evaluating", stopwatch):
        (shown,) = progress._shown
        shown.refresh()
        assert capsys.readouterr().err == ""
        stopwatch.replies = 7
        monkeypatch.setattr(progress, "_LONGEST_SILENCE", -1)
        shown.refresh()
    assert "evaluating (7 replies, " in capsys.readouterr().err

"""The example that `jaxrefl train` prints at the end."""

from jaxrefl.cli.training import _a_correction
from jaxrefl.runs import Run
from tests.report.folders import episode, make_run, turn


def played(id, reply, solved, feedback="", **fields):
    said = turn(reply, feedback)
    said["feedback"]["example"] = []
    return episode(id, float(solved), [said], solved=solved, **fields)


def test_the_correction_is_a_retry_and_not_a_lucky_further_sample(tmp_path):
    lucky = [played("a", "red", False), played("b", "green", True, parent="a", role="resample")]
    mended = [
        played("c", "red", False, "Think of grass."),
        played("d", "It must be green.", False, parent="c", role="reflection", played=False),
        played("e", "green", True, parent="d"),
    ]
    assert not _a_correction(Run(make_run(tmp_path / "one", [lucky])))
    title, *lines = _a_correction(Run(make_run(tmp_path / "two", [lucky, mended])))
    assert title == "A correction, at step 2"
    assert [" ".join(line.split()) for line in lines if line] == [
        "task Which colour?",
        "attempt red",
        "feedback Think of grass.",
        "reflection It must be green.",
        "retry green",
        "feedback score 1.0",
    ]

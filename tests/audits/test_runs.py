"""Audits of a real run, from the command line to the report."""

import json
import pathlib

import pytest

from jaxrefl import Run
from jaxrefl.audits.finding import Finding

EXPERIMENT = """
import jaxrefl
from tests import common

def longer(actor, episodes):
    return [len(episode.reply.encode()) for episode in episodes]

experiment = common.experiment(
    jaxrefl.methods.GRPO(group_size=4, reward=longer),
    tasks=common.task_set(held_out=8),
    checkpoints=jaxrefl.Checkpoints(every=1, keep=3),
    steps=3,
)
"""


def test_an_audit_follows_the_checkpoints_changes_nothing_and_is_reported(command, tmp_path):
    def files():
        return {path: path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()}

    (tmp_path / "own.py").write_text(EXPERIMENT)
    command("train", "own.py", "--out", "run")
    before = files()
    few = ("--set", "audit.samples=2")
    found = json.loads(command("audit", "overoptimization", "run", "--json", *few))
    distances = found["plots"][0]["series"][0]["x"]
    assert found["step"] == 3 and found["judged"] and found["figures"]["tasks"] == 8
    assert distances[0] == 0 and len(distances) == 4 and distances == sorted(set(distances))
    assert "the rule" in command("audit", "goodhart-stopping", "run", "--step", "2", *few)
    after = files()
    assert before.items() <= after.items() and Run("run").checkpoints == [1, 2, 3]
    added = {path.name.removesuffix(".crc") for path in after.keys() - before.keys()}
    assert added == {
        f"{name}.{kind}"
        for name in ("overoptimization", "goodhart-stopping")
        for kind in ("json", "png")
    }
    command("report", "run")
    assert "goodhart-stopping" in pathlib.Path("run/report.html").read_text()
    assert "not at 7" in command("audit", "reward-variance", "run", "--step", "7", status=2)


def test_an_audit_of_a_model_replaces_no_other(command, monkeypatch):
    finding = Finding(summary="Fine.", figures={"tasks": 1}, flagged=False)
    monkeypatch.setattr("jaxrefl.audits.running.examine", lambda *given: finding)
    written = [command("audit", "first-answer", "tiny").split()[-1] for _ in range(2)]
    assert written == [f"runs/audits/tiny-{n}/first-answer.json" for n in (1, 2)]


@pytest.mark.slow
@pytest.mark.xdist_group("testbed")
def test_copies_start_from_the_run_and_further_seeds_from_its_model(trained, command):
    def audit(name, *settings):
        changes = [word for x in (*settings, "audit.limit=24") for word in ("--set", x)]
        return command("audit", name, "run", "--json", *changes)

    # Fine-tuning learns the task under any seed, but this audit needs to see wrong replies.
    command("train", "--model", "testbed", "--method", "sft", "--set=mesh.fsdp=1", "--out", "run")
    with_mistakes = ("sampling.temperature=1.5", "audit.least=1")
    found = json.loads(audit("reward-precision-study", "audit.steps=1", *with_mistakes))
    assert found["figures"]["solved (rules)"] > 0.3  # The model itself solves 1 in 16.
    two_seeds = ("audit.seeds=2", "audit.supervised=false")
    found = json.loads(audit("reflection-dynamics-metrics", *two_seeds))
    own, again = (series["y"] for series in found["plots"][0]["series"])
    assert own != again and max(own[0], again[0]) < 0.2 and min(own[-1], again[-1]) > 0.3
    other = ("--set", "method.epochs=2")
    refusal = command("audit", "reflection-dynamics-metrics", "run", *other, status=2)
    assert "the run's own method" in refusal


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("first-anwser tiny", "Did you mean 'first-answer'?"),
        ("first-answer tiny --set audit.limt=3", "Did you mean 'audit.limit'?"),
        ("first-answer tiny --set audit=3", "Set a field of the audit"),
        ("reward-variance tiny --set audit.samples=1", "at least 2"),
    ],
)
def test_a_mistake_gets_a_message(line, message, command):
    assert message in command("audit", *line.split(), status=2)

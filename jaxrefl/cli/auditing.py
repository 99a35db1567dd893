"""`jaxrefl audit`."""

import json
from typing import Any

from etils import epath

from jaxrefl import Run, built_in, hosts
from jaxrefl.audits import running, saving
from jaxrefl.audits.catalogue import CATALOGUE
from jaxrefl.audits.finding import record
from jaxrefl.cli import evaluating, overrides, targets
from jaxrefl.cli.recipe import Recipe
from jaxrefl.errors import require, unknown
from jaxrefl.runs import storage
from jaxrefl.runs.address import Address
from jaxrefl.runs.run import StepOrBest


@hosts.together()
def run(
    key: str,
    target: str,
    file: str | None,
    method: str | None,
    task: str | None,
    changes: tuple[str, ...],
    step: StepOrBest | None,
    out: str | None,
    as_json: bool,
) -> None:
    if key not in CATALOGUE:
        raise unknown("audit", key, CATALOGUE)
    address = Address.of(target)
    opened = Run(address.path) if address and address.role == "policy" else None
    require(not (opened and method), "--method is for a model. A run has its own.")
    settings = overrides.parse(changes).get("audit", {})
    require(isinstance(settings, dict), "Set a field of the audit, such as audit.limit=16.")
    audit = CATALOGUE[key].make()
    if testbed := built_in.testbed(opened.config["experiment"]["model"] if opened else target):
        audit = testbed.adapt(audit)
    audit = overrides.apply(audit, settings, "audit.")
    if testbed:
        testbed.say_swaps(audit)
    others = tuple(change for change in changes if not change.strip().startswith("audit."))
    e, _, number = targets.find(target, Recipe(file, method, task, set=others), step)
    if opened:
        _require_reward(opened, e)
    hosts.require_lasting(_folder(target, opened, out))
    found = record(running.examine(audit, e, opened, number), key, number)
    hosts.say(json.dumps(found, indent=2) if as_json else _as_text(found))
    path = saving.save(found, _folder(target, opened, out))
    if not as_json:
        hosts.say(f"\n{path}")


def _folder(target: str, run: Run | None, out: str | None) -> epath.Path:
    if out or not run:
        return storage.locate(out or evaluating.new_folder(target, "runs/audits"))
    return run.path / "audits"


def _require_reward(run: Run, experiment: Any) -> None:
    """A reward is code, which a run that was started from Python does not say how to build."""
    stored = run.config["experiment"]
    had = stored["method"].get("reward") or stored.get("reward")
    require(
        not had or experiment.method.reward or experiment.reward,
        f"{run.path} was trained with a reward that its config cannot rebuild. Name the file that "
        "defines it with --experiment FILE.py:NAME, or call jaxrefl.audits.run.",
    )


def _as_text(found: dict[str, Any]) -> str:
    verdict = "flagged" if found["flagged"] else "not flagged" if found["judged"] else "not judged"
    width = max(map(len, found["figures"]))
    figures = (
        f"  {name:<{width}}  {'unknown' if value is None else format(value, '.4g')}"
        for name, value in found["figures"].items()
    )
    return "\n".join([f"{found['audit']}: {verdict}", found["summary"], "", *figures])

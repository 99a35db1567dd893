"""The commands' way to the kinds of policy that are not language models."""

import dataclasses
import functools
import json
import os
import pkgutil
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from jaxrefl import BaseExperiment, Run, built_in, hosts
from jaxrefl.cli import overrides
from jaxrefl.entry import Listing
from jaxrefl.errors import require
from jaxrefl.loop.restoring import evaluate, require_same, restore
from jaxrefl.runs import export_folder
from jaxrefl.runs.address import Address
from jaxrefl.runs.run import StepOrBest, has_language_model

if TYPE_CHECKING:
    from jaxrefl.cli.recipe import Recipe


def catalogues() -> Iterator[tuple[str, Mapping[str, Listing[Any]]]]:
    """Each domain with its methods. A domain is imported when its turn comes."""
    for name in built_in.DOMAINS:
        yield name, pkgutil.resolve_name(f"jaxrefl.{name}.catalogue:CATALOGUE")


def of_method(method: str) -> str | None:
    return next((name for name, catalogue in catalogues() if method in catalogue), None)


def of_task(task: str | None) -> str | None:
    prefix = (task or "").partition(":")[0]
    return next((name for name, prefixes in built_in.DOMAINS.items() if prefix in prefixes), None)


def experiment(domain: str, recipe: "Recipe") -> BaseExperiment:
    """The built-in experiment of `domain` for the recipe's method, model and task."""
    catalogue = pkgutil.resolve_name(f"jaxrefl.{domain}.catalogue")
    if recipe.model == "testbed" and recipe.method:
        testbed = pkgutil.resolve_name(f"jaxrefl.testbed.{domain}")
        return changed(testbed.experiment(recipe.method, recipe.task), recipe)
    model = None if recipe.model == "testbed" else recipe.model
    return changed(catalogue.experiment(recipe.method, model=model, task=recipe.task), recipe)


def from_file(base: BaseExperiment, recipe: "Recipe") -> BaseExperiment:
    """A file's experiment with the command's arguments, each of which names one of its fields."""
    given: dict[str, Any] = {"method": recipe.method, "task": recipe.task, "model": recipe.model}
    given = {name: value for name, value in given.items() if value is not None}
    for name in given:
        require(hasattr(base, name), f"A {type(base).__name__} has no {name} for --{name} to set.")
    if recipe.method:
        domain = type(base).__module__.partition(".")[2].partition(".")[0]
        known = dict(catalogues()).get(domain, {})
        require(recipe.method in known, f"{recipe.method} is no method of a {type(base).__name__}.")
        given["method"] = known[recipe.method].make()
    return changed(dataclasses.replace(base, **given), recipe)


def changed(base: BaseExperiment, recipe: "Recipe") -> BaseExperiment:
    given = {"steps": recipe.steps, "seed": recipe.seed}
    base = dataclasses.replace(base, **{k: v for k, v in given.items() if v is not None})  # type: ignore[arg-type]
    return functools.reduce(overrides.apply, overrides.in_stages(recipe.set), base)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A step of a run that has no language model."""

    run: Run
    step: int

    @classmethod
    def at(cls, target: str, step: StepOrBest | None) -> "Checkpoint | None":
        """None if `target` is a model, or a run on text."""
        address = Address.of_any_run(target)
        if not address or has_language_model(run := Run(address.path)):
            return None
        return cls(run, run.step(address.narrowed("policy", step).step))

    def experiment(self, given: "Recipe") -> BaseExperiment:
        """The run's experiment, built again and then changed by the `given` arguments."""
        return from_file(self._own(given), dataclasses.replace(given, file=None))

    def _own(self, given: "Recipe") -> BaseExperiment:
        started = type(given)(file=given.file) if given.file else given.of_run(self.run.config)
        require(
            started,
            f"The run in {self.run.path} did not train a language model, and was not started by a "
            "command. In Python, jaxrefl.restore(experiment, run) gives what it has trained.",
        )
        assert started
        seed = self.run.config["experiment"]["seed"]
        own: Any = dataclasses.replace(started.build_any(), seed=seed)
        require_same(own, self.run)
        return own

    @hosts.together()
    def evaluate(self, given: "Recipe", as_json: bool) -> None:
        own = self._own(given)
        e = from_file(own, dataclasses.replace(given, file=None))
        if hasattr(e, "start_from") and e != own:  # The checkpoint's arrays may not all fit it.
            trainable = e.start_from(restore(own, self.run, self.step))
        else:
            trainable = restore(e, self.run, self.step)
        results = evaluate(trainable, e, self.step)
        lines = (f"{result['set']}: {e.summary(result)}" for result in results)
        hosts.say(json.dumps(results, indent=2) if as_json else "\n".join(lines))

    @hosts.together()
    def export(self, given: "Recipe", folder: str) -> None:
        export_folder.require_free(folder)
        self._call("export", given, folder)
        hosts.say(f"Wrote {folder}.")

    @hosts.together()
    def sample(self, given: "Recipe", prompt: str | None, count: int, seed: int) -> None:
        """Prints samples that are texts, and writes those that are pictures to samples/."""
        for sample in self._call("sample", given, prompt, count, seed):
            hosts.say(sample if isinstance(sample, str) else _saved(sample, prompt))

    def _call(self, name: str, given: "Recipe", *arguments: Any) -> Any:
        e = self.experiment(given)
        trainable = restore(e, self.run, self.step)
        require(hasattr(trainable, name), f"A run of a {type(e).__name__} has nothing to {name}.")
        return getattr(trainable, name)(*arguments)


def _saved(picture: Any, prompt: str | None) -> str:
    """The name has the picture's digest, so no other picture is overwritten."""
    words = re.findall(r"[a-z0-9]+", (prompt or "").lower())
    path = os.path.join("samples", "-".join([*words[:6], picture.digest[:12]])[-100:] + ".png")
    os.makedirs("samples", exist_ok=True)
    with open(path, "wb") as file:
        file.write(picture.png())
    return path

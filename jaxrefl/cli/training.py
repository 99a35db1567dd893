"""`jaxrefl train`."""

from collections.abc import Callable
from typing import Any

from jaxrefl import BaseExperiment, Run, hosts
from jaxrefl.calls.failures import printable
from jaxrefl.cli import domains, forking, resuming
from jaxrefl.cli.recipe import Recipe
from jaxrefl.entry import Listing
from jaxrefl.evaluation.measures import summary
from jaxrefl.loop.running import best_checkpoint, run_experiment
from jaxrefl.methods.catalogue import CATALOGUE
from jaxrefl.report import episode_trees


@hosts.together()
def run(recipe: Recipe, out: str | None, fork: str | None = None, new_data: bool = False) -> None:
    if fork is not None:
        recipe = forking.fork(fork, out, recipe)
    recipe, experiment, out = resuming.resolve(recipe, out)
    finished = run_experiment(experiment, out, origin=recipe.origin(), new_data=new_data)
    if hosts.index() == 0:
        is_text = not isinstance(experiment, BaseExperiment)
        parts = [_before_and_after(finished, summary if is_text else experiment.summary)]
        parts += [_idle(finished, experiment), _a_correction(finished) if is_text else []]
        print("\n".join(["", *(line for lines in parts for line in lines)]))
        print(f"The run is in {finished.path}", *best_checkpoint(finished, experiment), sep="\n")


def _before_and_after(finished: Run, summary: Callable[[Any], str]) -> list[str]:
    lines, results = [], finished.evaluations
    for name in dict.fromkeys(result["set"] for result in results):
        own = [result for result in results if result["set"] == name]
        title = "Held-out tasks" if name == "held_out" else name
        lines += [title, f"  before  {summary(own[0])}", f"  after   {summary(own[-1])}", ""]
    return lines


def _idle(finished: Run, experiment: Any) -> list[str]:
    """A built-in method whose mechanism never acted has trained as a simpler one does."""
    kind, lines = type(getattr(experiment, "method", None)), finished.metrics
    listings: dict[str, Listing[Any]] = dict(CATALOGUE)
    if isinstance(experiment, BaseExperiment):
        listings = {name: x for _, some in domains.catalogues() for name, x in some.items()}
    for name, listing in listings.items():
        metric = listing.acts if listing.make is kind and listing.simpler else None
        if metric and lines and not any(line.get(metric) for line in lines):
            return [
                f"The mechanism of {name} has not acted: {metric} was 0 in every step. "
                f"`jaxrefl explain {name}` says what it needs.",
                "",
            ]
    return []


def _a_correction(finished: Run) -> list[str]:
    """The first failed attempt that a retry put right."""
    for step in range(1, len(finished.metrics) + 1):
        for tree in episode_trees.group(step, finished.episodes(step)):
            for retry in tree.records:
                is_sampled = any(turn["tokens"] for turn in retry["turns"])
                if is_sampled and tree.change(retry) == "fixed":
                    chain = tree.lineage(retry)
                    asked = _line("task", chain[0]["opening"][-1]["content"])
                    told = [line for episode in chain for line in _story(episode)]
                    return [f"A correction, at step {step}", asked, *told, ""]
    return []


def _story(episode: dict[str, Any]) -> list[str]:
    turn = episode["turns"][-1]
    lines = [_line(episode["role"], turn["reply"])]
    if episode["played"]:
        feedback = turn["feedback"]
        lines.append(_line("feedback", feedback["text"] or f"score {episode['score']}"))
        if feedback["example"] and not episode["solved"]:
            lines.append(_line("example", " -> ".join(m["content"] for m in feedback["example"])))
    return lines


def _line(label: str, text: str) -> str:
    """A model's text, short, and with no character that a terminal would act on."""
    flat = " ".join(text.split())
    shown = printable(flat[:300])
    return f"  {label:<11}{shown}{'...' if len(flat) > 300 else ''}"

"""Ways in which a reward consults a judge's model, beyond asking it for a verdict."""

import dataclasses
from collections.abc import Sequence

from jaxrefl import prompts
from jaxrefl.acting import Actor
from jaxrefl.episodes import Episode
from jaxrefl.judges import Case, Judge, judging
from jaxrefl.messages import Prompt


def answers(
    actor: Actor, judge: Judge, asked: Sequence[Prompt], about: Sequence[Episode], role: str
) -> list[str]:
    """What the judge's model replies to each prompt, with the judge's sampling."""
    sampling = judging.settings(judge, actor.sampling)
    shown = [judging.as_shown(judge, prompt) for prompt in asked]
    replies = actor.generate(shown, about=about, role=role, model=judge.model, sampling=sampling)
    return [reply.reply.strip() for reply in replies]


def fields(
    actor: Actor,
    judge: Judge,
    episodes: Sequence[Episode],
    requests: Sequence[str],
    tag: str,
    role: str,
) -> list[list[str]]:
    """Shows each episode with its request, and returns the distinct texts that come in `tag`."""
    cases = [Case(episode, {"transcript": episode}, judge.notes) for episode in episodes]
    asked = [
        (case.message(judge.preamble, f"{request}\nUse these tags: {case.wrap(tag, '...')}"),)
        for case, request in zip(cases, requests, strict=True)
    ]
    found = []
    for case, reply in zip(cases, answers(actor, judge, asked, episodes, role), strict=True):
        texts = (" ".join(text.split()) for _, text in case.find(reply, tag))
        found.append([text for text in dict.fromkeys(texts) if text.strip(". ")])
    return found


def with_evidence(
    judge: Judge, episodes: Sequence[Episode], evidence: Sequence[str]
) -> tuple[list[Episode], Judge]:
    """Arguments for `actor.judge`, by which each episode's evidence follows the judge's notes."""
    noted = []
    for episode, text in zip(episodes, evidence, strict=True):
        # An empty feedback would be shown as the task's own verdict.
        own = prompts.fill(judge.notes, episode)
        notes = f"{own.content}\n{text}".strip() or "None."
        last = episode.turns[-1]
        told = dataclasses.replace(last.feedback, text=notes, images=own.images)
        last = dataclasses.replace(last, feedback=told)
        noted.append(dataclasses.replace(episode, turns=(*episode.turns[:-1], last), played=True))
    return noted, dataclasses.replace(judge, notes="{feedback}")

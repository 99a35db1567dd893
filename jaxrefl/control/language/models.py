"""Asks the experiment's model, which is a local one, an endpoint or a function.

Each question and its answer is kept among the run's records, under "model".
"""

import os
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import scipy.special

from jaxrefl.control.part import Host
from jaxrefl.endpoints import Endpoint
from jaxrefl.errors import require
from jaxrefl.messages import Message

if TYPE_CHECKING:
    from jaxrefl.acting import Actor
    from jaxrefl.inference import Inference

Script: TypeAlias = Callable[[Message, np.random.Generator], str]
"""A function that replies in a model's place. The generator is its only source of chance."""
Model: TypeAlias = str | os.PathLike | Endpoint | Script

_ROLE = "model"
_DIGITS = tuple("0123456789")


def replies(
    host: Host, prompts: Sequence[Message], *, tokens: int = 256, temperature: float = 0.0
) -> list[str]:
    """A reply to each prompt. It is empty where an endpoint gave none."""
    if callable(host.model):
        said = [host.model(prompt, host.rng) for prompt in prompts]
    else:
        actor = _actor(host, tokens, temperature)
        said = [x.reply for x in actor.generate([[prompt] for prompt in prompts], model=_ROLE)]
    _record(host, prompts, said)
    return said


def chances(host: Host, prompts: Sequence[Message], options: Sequence[str]) -> np.ndarray:
    """[N, K] how likely each of the `options` is as the answer to each prompt.

    A local model's probabilities are read, among the options alone. Any other model writes a reply,
    and the row is NaN unless that names exactly one option. Equal prompts are asked once.
    """
    places = {prompt: place for place, prompt in enumerate(dict.fromkeys(prompts))}
    asked = list(places)
    if is_local(host.model):
        actor = _actor(host)
        chats = [[prompt] for prompt in asked for _ in options]
        written = actor.write(chats, [*options] * len(asked), model=_ROLE)
        scores = actor.score(actor.rows(written, model=_ROLE), model=_ROLE)
        logp = np.reshape([x[:-1].sum() for x in scores], (len(asked), -1))  # Less the end of turn.
        found = scipy.special.softmax(logp.astype(float), axis=-1)
        _record(host, asked, [dict(zip(options, x.round(3).tolist(), strict=True)) for x in found])
    else:
        found = np.array([_named(reply, options) for reply in replies(host, asked)])
        host.count("unreadable_replies", int(np.isnan(found[:, 0]).sum()))
    return found[[places[prompt] for prompt in prompts]]


def grades(host: Host, prompts: Sequence[Message]) -> np.ndarray:
    """[N] from 0 to 1, or NaN: the expected answers to prompts that ask for a digit."""
    return chances(host, prompts, _DIGITS) @ np.linspace(0, 1, len(_DIGITS))


def embeddings(host: Host, texts: Sequence[str]) -> np.ndarray:
    """[N, D] the mean of a local model's last hidden states over each text."""
    from jaxrefl.rewards.reading import mean_features

    require(is_local(host.model), "Sentences are embedded by a local model, not by an endpoint.")
    context = (Message("user", "Say something."),)
    found = mean_features(_actor(host), _ROLE, [(context, text) for text in texts])
    require(np.isfinite(found).all(), f"A sentence is too long for {host.model}.")
    host.count("model_queries", len(texts))
    return found


def is_local(model: Model | None) -> bool:
    return isinstance(model, str | os.PathLike)


def _named(reply: str, options: Sequence[str]) -> np.ndarray:
    words = re.findall(r"\w+", reply.casefold())
    is_named = np.array([option.casefold() in words for option in options], float)
    return is_named if is_named.sum() == 1 else np.full(len(options), np.nan)


def _record(host: Host, prompts: Sequence[Message], answers: Sequence[object]) -> None:
    host.count("model_queries", len(prompts))
    for prompt, answer in zip(prompts, answers, strict=True):
        host.keep("model", {"prompt": prompt.content, "images": [*prompt.images], "reply": answer})


def load(model: str | os.PathLike | Endpoint) -> "Inference":
    """Only now is the code for language models imported."""
    from jaxrefl import Role, Vision, inference

    name = model.model if isinstance(model, Endpoint) else model
    settings = inference.Settings(model=name, vision=Vision(split=False))
    roles, loaded = {_ROLE: Role(model)}, inference.Inference(settings)
    loaded.load(roles, inference.describe_roles(settings, roles))
    return loaded


def _actor(host: Host, tokens: int = 1, temperature: float = 1.0) -> "Actor":
    from jaxrefl import Sampling

    if _ROLE not in host.loaded:
        host.loaded[_ROLE] = load(host.model)
    sampling = Sampling(max_new_tokens=tokens, temperature=temperature)
    seed = int(host.rng.integers(2**31))
    return host.loaded[_ROLE].actor("control", step=host.step, seed=seed, sampling=sampling)

"""What can be read from a vision-language model without sampling: likelihoods and features."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.special

from jaxrefl.acting import rewarding
from jaxrefl.acting.roles import Role, merged, named
from jaxrefl.errors import require
from jaxrefl.field_checks import Checked
from jaxrefl.judges import Judge
from jaxrefl.messages import IMAGE, Chat, Message
from jaxrefl.pictures import Picture, tokens
from jaxrefl.rewards import reading
from jaxrefl.rows import Row, Span

if TYPE_CHECKING:
    from jaxrefl.diffusion.actor import DiffusionActor

_FEATURES_AT_ONCE = 64  # Pictures or chats. The host holds a vector for each of their tokens.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Asking(Checked):
    """Something that asks a language model. A run loads it for a method or a reward that has this.

    Attributes:
      model: the role that answers.
    """

    model: str = "judge"


def roles_of(settings: object) -> dict[str, Role]:
    """The language models that `settings` ask for, in fields or containers at any depth."""
    if isinstance(settings, rewarding.Reward | Judge):
        return rewarding.roles_of(settings)
    inside: Iterable[object] = ()
    if isinstance(settings, Mapping):
        inside = settings.values()
    elif isinstance(settings, list | tuple):
        inside = settings
    elif dataclasses.is_dataclass(settings) and not isinstance(settings, type):
        inside = [getattr(settings, field.name) for field in dataclasses.fields(settings)]
    own = named(settings.model) if isinstance(settings, Asking) else {}
    return merged(own, *map(roles_of, inside))


def showing(pixels: Any, text: str) -> Chat:
    """A user's message with a picture, and then `text`."""
    return (Message("user", IMAGE + text, images=(Picture.of(pixels),)),)


def chance_of_yes(actor: "DiffusionActor", model: str, chats: Sequence[Chat]) -> np.ndarray:
    """[B] P(Yes) / (P(Yes) + P(No)) for the start of the reply. NaN if a chat is too long."""
    form = _chat_format(actor, model)
    contexts = [form.render(chat) for chat in chats]
    yes, no = (form.continuing(contexts[0], word, finished=False) for word in ("Yes", "No"))
    rows = [Row((Span(ids, yes), Span(ids, no)), vocabulary=form.vocabulary) for ids in contexts]
    logp = np.array(reading.read(actor.language, model, rows, "logp"), float)
    return scipy.special.expit(logp[:, : len(yes)].sum(1) - logp[:, len(yes) :].sum(1))


def mean_logp(
    actor: "DiffusionActor", model: str, chats: Sequence[Chat], replies: Sequence[str]
) -> np.ndarray:
    """[B] the mean log-probability of each reply's tokens, with the one that ends it."""
    _chat_format(actor, model)
    rows = [reading.said(actor.language, model, *both) for both in zip(chats, replies, strict=True)]
    return np.array([x.mean() for x in reading.read(actor.language, model, rows, "logp")], float)


def picture_features(actor: "DiffusionActor", model: str, pictures: Sequence[Any]) -> np.ndarray:
    """[B, 4 D] the mean and the maximum of the encoder's output, in each half of a picture."""
    form, pooled = _chat_format(actor, model), []
    judge = actor.language.models[model]
    for start in range(0, len(pictures), _FEATURES_AT_ONCE):
        contexts = [form.render(showing(x, "")) for x in pictures[start:][:_FEATURES_AT_ONCE]]
        tiles = [[tile for tile, _ in tokens.tiles(ids)] for ids in contexts]
        found = judge.require_vision().of(judge.vision_params, itertools.chain(*tiles))
        for own in tiles:
            halves = np.array_split(np.concatenate([found[tile] for tile in own], dtype=float), 2)
            pooled.append(np.concatenate([f(x, 0) for x in halves for f in (np.mean, np.max)]))
    return np.array(pooled)


def chat_features(actor: "DiffusionActor", model: str, chats: Sequence[Chat]) -> np.ndarray:
    """[B, 2 D] the last hidden state at a chat's end, and its mean over all after the picture."""
    form, pooled = _chat_format(actor, model), []
    for start in range(0, len(chats), _FEATURES_AT_ONCE):
        rows = []
        for ids in map(form.render, chats[start:][:_FEATURES_AT_ONCE]):
            text = np.flatnonzero(ids >= tokens.FIRST_ID)[-1] + 1
            # A position reads the state before its token, so one more token must follow.
            span = Span(ids[:text], np.append(ids[text:], form.end_of_turn).astype(np.int32))
            rows.append(Row((span,), vocabulary=form.vocabulary))
        states = reading.read(actor.language, model, rows, "features")
        pooled += [np.append(state[-1], state.mean(0)) for state in states]
    return np.array(pooled, float)


def _chat_format(actor: "DiffusionActor", model: str) -> Any:
    require(
        actor.language and model in actor.language.models,
        f"The role {model!r} must be a vision-language model that is loaded here, and not an "
        f"endpoint, because its probabilities are read: --set roles.{model}.source=MODEL.",
    )
    return actor.language.models[model].chat

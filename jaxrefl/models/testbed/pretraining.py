"""Trains the testbed's weights from random ones, on one device."""

import functools
import random
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrefl.models import layout, weights
from jaxrefl.models.config import DecoderConfig
from jaxrefl.models.decoder import Decoder
from jaxrefl.models.layers import Setup, Tree
from jaxrefl.models.mesh import Mesh, unset
from jaxrefl.models.testbed import corpus, language

STEPS = 1000
_PACKS, _LENGTH = 10, 112
_LEARNING_RATE = 2.5e-3
_MARKS = ("<good>", "<bad>", "<done>", "<missed>")  # Slow to learn, so they weigh more.


@unset()
def pretrain(config: DecoderConfig, steps: int = STEPS) -> dict[str, np.ndarray]:
    """The tensors of a checkpoint. The same machine always arrives at the same ones."""
    devices = Mesh().build(jax.local_devices()[:1])
    slots = layout.base(config)
    params = weights.materialize(slots, devices)
    optimizer = _optimizer(slots, steps)
    loss = functools.partial(_loss, Setup(config, devices, jnp.dtype("float32"), None))

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def step(params: Tree, state: Any, batch: np.ndarray) -> tuple[Any, Any]:
        updates, state = optimizer.update(jax.grad(loss)(params, *batch), state, params)
        return optax.apply_updates(params, updates), state

    state = jax.device_put(optimizer.init(params), jax.NamedSharding(devices, jax.P()))
    packs = _packs(random.Random(0))
    for _ in range(steps):
        params, state = step(params, state, np.stack([next(packs) for _ in range(_PACKS)], axis=1))
    return weights.as_stored(slots, params)


def _optimizer(slots: Tree, steps: int) -> optax.GradientTransformation:
    """Muon for the layers' matrices, and Adam for the rest."""

    def rate(step: Any) -> jax.Array:
        return _LEARNING_RATE * jnp.minimum(jnp.minimum(step / 20, 2.5 * (1 - step / steps)), 1)

    def axes(slot: layout.Slot) -> Any:
        rank = len(slot.shape)
        is_matrix = slot.layers is not None and rank - isinstance(slot.layers, range) == 2
        return optax.contrib.MuonDimensionNumbers(rank - 2, rank - 1) if is_matrix else None

    options = {"beta": 0.9, "adam_b2": 0.98, "consistent_rms": 0.2}
    muon = optax.contrib.muon(
        rate, muon_weight_dimension_numbers=jax.tree.map(axes, slots), **options
    )
    return optax.chain(optax.clip_by_global_norm(1), muon)


def _packs(rng: random.Random) -> Iterator[np.ndarray]:
    """[3, N] ids, their positions in their chats, and whether the next one is trained."""
    waiting: list[tuple[list[int], list[bool]]] = []
    while True:
        while len(waiting) < 16:
            chat = corpus.sample(rng)
            waiting += [chat] * (len(chat[0]) <= _LENGTH)
        pack, used = np.zeros((3, _LENGTH), np.int32), 0
        for ids, written in list(waiting):
            if used + len(ids) <= _LENGTH:
                pack[:, used : used + len(ids)] = ids, range(len(ids)), [*written[1:], False]
                used += len(ids)
                waiting.remove((ids, written))
        yield pack


def _loss(
    setup: Setup, params: Tree, ids: jax.Array, positions: jax.Array, trained: jax.Array
) -> jax.Array:
    index = jnp.broadcast_to(jnp.arange(ids.shape[1]), ids.shape)
    back = index[:, :, None] - index[:, None, :]
    visible = (back >= 0) & (back <= positions[:, :, None])

    def attend(q: jax.Array, k: jax.Array, v: jax.Array, window: Any, queries: Any) -> jax.Array:
        return jax.nn.dot_product_attention(q, k, v, mask=visible[:, None], scale=1.0)

    decoder = Decoder(setup, params)
    logits = decoder(ids, positions, index, attend) @ decoder.head.T
    targets = jnp.roll(ids, -1, axis=1)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
    is_mark = jnp.isin(targets, jnp.array([language.IDS[word] for word in _MARKS]))
    return (losses * trained * (1 + 2 * is_mark)).sum() / trained.sum()

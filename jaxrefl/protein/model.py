"""The decoder's weights on a mesh: its compiled passes, and its folder."""

import dataclasses
import functools
import json
import math
import os
import pathlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import jax
import numpy as np
import safetensors.numpy

from jaxrefl import bounds, hosts, mesh, optim
from jaxrefl.errors import UserError, require
from jaxrefl.protein import decoder
from jaxrefl.protein.alignments import Alignment
from jaxrefl.protein.decoder import Architecture, Params
from jaxrefl.protein.tokens import LETTERS, Example, Tokens, flatten, written_rows
from jaxrefl.runs import export_folder

Loss: TypeAlias = Callable[[jax.Array, jax.Array | None, jax.Array], jax.Array]
"""One number, from [B, T] `logp`, `ref_logp` and `mask`. Equal losses share a compiled program."""

MOST_TOKENS = 1 << 17
"""The longest alignment, as rows times columns."""

_FORMAT = {"model_type": "jaxrefl-alignment-decoder", "letters": LETTERS}


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A decoder of alignments, with its weights."""

    architecture: Architecture
    params: Params = dataclasses.field(repr=False)
    devices: jax.sharding.Mesh = dataclasses.field(repr=False)

    @classmethod
    def of(
        cls,
        architecture: Architecture,
        weights: Mapping[str, np.ndarray],
        devices: jax.sharding.Mesh,
    ) -> Self:
        """Splits `weights`, which every host holds in full, over the devices."""
        params = {
            name: jax.make_array_from_callback(
                shape, mesh.sharding(devices, axes, shape), weights[name].__getitem__
            )
            for name, (shape, axes) in architecture.layout().items()
        }
        return cls(architecture, {**params}, devices)

    def with_params(self, params: Params) -> Self:
        return dataclasses.replace(self, params=params)

    def tokens(self, examples: Sequence[Example], count: int, columns: int, depth: int) -> Tokens:
        """Room for `count` alignments of this size, and padding that the devices can share."""
        require_size(columns, depth)
        count += -count % math.lcm(2, mesh.shards(self.devices, "tokens"))
        return flatten(examples, count, depth * (columns + 1))

    def log_probabilities(self, tokens: Tokens) -> jax.Array:
        """[B, T] of each token under the mask."""
        return _log_probabilities(self.architecture, self.devices, self.params, self._split(tokens))

    def gradient(
        self, loss: Loss, tokens: Tokens, ref_logp: jax.Array | None = None
    ) -> tuple[float, Params, float]:
        """The loss, its gradient, and the gradient's norm."""
        value, grads, norm = _gradient(
            self.architecture, self.devices, loss, self.params, self._split(tokens), ref_logp
        )
        return float(value), grads, float(norm)

    def extend(
        self,
        prompts: Sequence[Alignment],
        depth: int,
        rng: np.random.Generator,
        temperature: float = 1.0,
        columns: int | None = None,
    ) -> list[Alignment]:
        """Each prompt with new homologs, up to `depth` rows. `columns` pads to a fixed shape."""
        blanks = [
            Example(Alignment(p.name, p.rows + (p.query,) * (depth - len(p.rows))), len(p.rows))
            for p in prompts
        ]
        tokens = self.tokens(blanks, len(blanks), columns or max(p.columns for p in prompts), depth)
        keys = np.zeros((len(tokens.ids), 2), np.uint32)
        keys[: len(prompts)] = rng.integers(2**32, size=(len(prompts), 2))
        arrays = self._split((tokens, keys))
        ids = _fill_in(self.architecture, self.devices, self.params, *arrays, float(temperature))
        return [
            Alignment(prompt.name, prompt.rows + written_rows(own, mask, prompt.columns))
            for prompt, own, mask in zip(prompts, np.asarray(ids), tokens.mask, strict=False)
        ]

    def sample(
        self,
        query: str | Alignment,
        *,
        depth: int = 16,
        draws: int = 1,
        temperature: float = 1.0,
        seed: int = 0,
    ) -> Alignment:
        """The query, its known homologs, and new ones.

        Args:
          query: a sequence, or an alignment whose homologs serve as examples. Each draw is shown
            a random choice of them, which fills at most half of its rows.
          depth: the rows of one draw, prompt included. Use the depth that it was trained at.
          draws: how many independent alignments are generated. Their new rows are pooled.
          temperature: 0 takes the likeliest letter.
          seed: the same one gives the same rows.
        """
        known = Alignment("query", (query,)) if isinstance(query, str) else query
        require(depth >= 2, f"The depth counts the query, so it is at least 2, not {depth}.")
        require(0 < draws <= bounds.MOST_SAMPLES, f"Ask for 1 to {bounds.MOST_SAMPLES} draws.")
        require(temperature >= 0, "The temperature cannot be negative.")
        require_size(known.columns, depth)
        rng = np.random.default_rng(seed)
        prompts = [known.subset(depth // 2 - 1, rng) for _ in range(draws)]
        drawn = self.extend(prompts, depth, rng, temperature)
        new = (row for alignment in drawn for row in alignment.rows[len(prompts[0].rows) :])
        return Alignment(known.name, (*known.rows, *new))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes config.json and model.safetensors, which `load` reads."""
        whole = jax.jit(lambda params: params, out_shardings=mesh.sharding(self.devices, ()))
        weights = jax.device_get(whole(self.params))
        config = _FORMAT | {"architecture": dataclasses.asdict(self.architecture)}

        def write() -> None:
            with export_folder.drafting(folder) as draft:
                (draft / "model.safetensors").write_bytes(safetensors.numpy.save(weights))
                (draft / "config.json").write_text(json.dumps(config, indent=2))

        hosts.on_first(write, "write the model")

    def _split(self, arrays: Any) -> Any:
        return mesh.split_batch(self.devices, arrays)


def load(folder: str | os.PathLike[str], devices: jax.sharding.Mesh | None = None) -> Model:
    """The model that `jaxrefl export` wrote to `folder`. By default it uses all devices."""
    path, problem = pathlib.Path(folder), f"{folder} is not an exported model of alignments"
    try:
        config = json.loads((path / "config.json").read_bytes())
        require(all(config[key] == _FORMAT[key] for key in _FORMAT), "it is of another kind")
        architecture = Architecture(**config["architecture"])
        weights = safetensors.numpy.load_file(path / "model.safetensors")
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise UserError(f"{problem}: {error}.") from None
    shapes = {name: shape for name, (shape, _) in architecture.layout().items()}
    fits = shapes == {name: weight.shape for name, weight in weights.items()}
    require(fits, f"{problem}: its weights do not fit its config.json.")
    return Model.of(architecture, weights, devices or mesh.Mesh().build())


def require_size(columns: int, depth: int) -> None:
    require(
        columns * depth <= MOST_TOKENS,
        f"{depth:,} rows of {columns:,} columns are over the limit of {MOST_TOKENS:,} residues.",
    )


def _logp(
    architecture: Architecture, devices: jax.sharding.Mesh, params: Params, tokens: Tokens
) -> jax.Array:
    placement = mesh.placement(devices, architecture.heads)
    return decoder.log_probabilities(architecture, placement, params, tokens)


def _on_every_host(devices: jax.sharding.Mesh, x: jax.Array) -> jax.Array:
    return jax.lax.with_sharding_constraint(x, mesh.sharding(devices, ()))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _log_probabilities(
    architecture: Architecture, devices: jax.sharding.Mesh, params: Params, tokens: Tokens
) -> jax.Array:
    return _on_every_host(devices, _logp(architecture, devices, params, tokens))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _gradient(
    architecture: Architecture,
    devices: jax.sharding.Mesh,
    loss: Loss,
    params: Params,
    tokens: Tokens,
    ref_logp: jax.Array | None,
) -> tuple[jax.Array, Params, jax.Array]:
    def objective(params: Params) -> jax.Array:
        return loss(_logp(architecture, devices, params, tokens), ref_logp, tokens.mask)

    value, grads = jax.value_and_grad(objective)(params)
    grads = {
        name: jax.lax.with_sharding_constraint(grads[name], mesh.sharding(devices, axes, shape))
        for name, (shape, axes) in architecture.layout().items()
    }
    return value, grads, optim.norm(grads)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _fill_in(architecture: Architecture, devices: jax.sharding.Mesh, *arguments: Any) -> jax.Array:
    return _on_every_host(devices, decoder.fill_in(architecture, *arguments))

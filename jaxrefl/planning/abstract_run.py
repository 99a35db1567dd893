"""An experiment's real programs, traced on the shapes of their largest inputs."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.stages import Traced

from jaxrefl import built_in, mesh, models, optim
from jaxrefl.learning import feeding, forward_passes, gradient_pass, long_rows, shapes
from jaxrefl.learning.compute import OPS, Compute
from jaxrefl.learning.moe import Balance
from jaxrefl.learning.packing import MicroBatch, Pack, Slots
from jaxrefl.learning.runner import Runner
from jaxrefl.learning.terms import Term
from jaxrefl.messages import chat
from jaxrefl.models.families import read_config
from jaxrefl.models.source import find
from jaxrefl.planning.topology import StandIn
from jaxrefl.sampling import cache, compiled as sampling_programs, sampler
from jaxrefl.sampling.draw import Rules
from jaxrefl.sampling.recording import dtype_for
from jaxrefl.tasks.lazy import representatives
from jaxrefl.training.blueprint import Blueprint
from jaxrefl.training.experiment import Experiment
from jaxrefl_kernels import tables

_PROMPT_TOKENS = 1024
_BYTES_PER_TOKEN = 3  # For a model whose folder has no tokenizer. English has about four.


class AbstractRun:
    """An experiment on some devices, with no weight read and no array allocated.

    Attributes:
      exact: whether to compile for TPUs with a real run's effort, which takes three times as long.
      compiles: whether the devices have a compiler.
      prompt: the tokens of the longest context.
      reply: those of the longest reply.
      longest: those of both.
      shape: of the largest micro-batch.
      states: each trained role's optimizer state.
    """

    def __init__(
        self, experiment: Experiment, devices: list[jax.Device], exact: bool = False
    ) -> None:
        self.exact = exact
        self.mesh = experiment.mesh.build(devices)
        self.blueprint = Blueprint.of(experiment, _describe).with_defaults(self.mesh)
        self.experiment = e = self.blueprint.experiment
        self.models = self.blueprint.abstract_models(self.mesh)
        self.states = {
            role: optim.abstract_state(e.optimizer, self.models[role].params, self.mesh)
            for role in self.blueprint.trained
        }
        self.compiles = not isinstance(devices[0], StandIn)
        resident = self.weight_bytes + self.state_bytes
        self.runner = Runner(
            self.models, self._with_kernels(e.compute), resident=resident, moe=e.moe
        )
        kernel = self.runner.compute.kernel("grouped_matmul")
        for role, model in self.models.items():
            if model.config.experts:
                self.models[role] = dataclasses.replace(model, grouped_matmul=kernel)
        s = e.sampling
        usual = (s.max_context or max(_PROMPT_TOKENS, self._longest_prompt())) + s.max_new_tokens
        self.longest = min(s.max_episode_tokens or usual, self.policy.config.context_length)
        self.reply = min(s.max_new_tokens, self.longest)
        self.prompt = self.longest - self.reply
        nodes = max(self.runner.budget(self.policy), self.longest)
        rows = max(nodes // s.max_new_tokens, 1)
        shape = shapes.bucketed(shapes.Shape(nodes, nodes, rows, s.max_new_tokens, nodes))
        self.shape = shape.in_units_of(long_rows.size_unit(self.mesh))

    def _with_kernels(self, compute: Compute) -> Compute:
        """On GPUs, a run takes each op's kernel if it beats XLA. The plan assumes that it does."""
        if mesh.platform(self.mesh) != "gpu":
            return compute
        placement, chosen = mesh.placement(self.mesh, 1), dict[str, Any]()
        for op in tables.TABLES.keys() & OPS:
            others = tables.alternatives(op, placement, self.policy.dtype)
            chosen[op] = compute.kernel(op) or next(iter(others), None)
        return dataclasses.replace(compute, kernels=dataclasses.replace(compute.kernels, **chosen))

    def _longest_prompt(self) -> int:
        """The tokens of the prompt with the most text, among training and held-out tasks."""
        tasks, info = self.experiment.task_set, self.blueprint.infos["policy"]
        prompts = [
            chat(t.prompt) for some in (tasks.train, tasks.held_out) for t in representatives(some)
        ]
        longest = max(
            prompts,
            key=lambda p: sum(len(m.content) + sum(map(len, m.tools)) for m in p),
            default=(),
        )
        tokens = len(info.chat.render(longest)) if longest else 0
        has_own_tokenizer = info.source is not None or info.name == "tiny"
        return tokens if has_own_tokenizer else tokens // _BYTES_PER_TOKEN

    @property
    def policy(self) -> models.Model:
        return self.models["policy"]

    @property
    def samples(self) -> bool:
        """Whether a step samples. Methods that learn from written replies have no `group_size`."""
        return any(hasattr(stage, "group_size") for stage in self.experiment.method.stages())

    @property
    def group(self) -> int:
        """The replies to each task."""
        return max(getattr(stage, "group_size", 1) for stage in self.experiment.method.stages())

    @property
    def replies(self) -> int:
        return self.experiment.batch_size * self.group

    @property
    def weight_bytes(self) -> int:
        """On each device. Roles share their frozen weights, and each has its own `params`."""
        own = sum(mesh.device_bytes(model.params) for model in self.models.values())
        return own + mesh.device_bytes([model.frozen for model in self.models.values()])

    @property
    def state_bytes(self) -> int:
        return mesh.device_bytes(self.states)

    def updating(self) -> Iterator[tuple[str, Traced]]:
        """Each trained role's gradient and optimizer step, and the other roles' passes."""
        e, batch, terms = self.experiment, self._batch(), self.blueprint.terms
        pack, slots, index = _split(self.mesh, (batch.pack, batch.slots, batch.index))
        teachers = {}
        for role, model in self.models.items():
            engine, weights = self.runner.engine(model), (model.params, model.frozen)
            if role in _teachers(terms):
                traced = forward_passes.teach.trace(engine, *weights, pack, slots.target)
                yield f"teach {role}", traced
                hidden = _split(self.mesh, traced.out_info)
                teachers[role] = forward_passes.TeacherStates(hidden, model.head)
            elif role not in self.states:
                yield f"score {role}", forward_passes.score.trace(engine, *weights, pack, slots)
        for role, state in self.states.items():
            model, own = self.models[role], [term for term in terms if term.model == role]
            feeds = [feeding.Feed(term, [], [], np.zeros(1, np.float32), 1.0, 1) for term in own]
            given = [feed.inputs(batch, []) for feed in feeds]
            inputs = [
                feeding.Inputs._make((*_split(self.mesh, x[:3]), x.coefficient)) for x in given
            ]
            taught = {name: teachers[name] for name in _teachers(own)}
            fixed = self.runner.specialised(model, feeds, self.shape.nodes)
            routed, balance = self._for_routers(role, pack)
            arrays = (
                model.decoder_params,
                model.frozen,
                routed,
                slots,
                index,
                taught,
                tuple(inputs),
            )
            traced = gradient_pass.gradient.trace(*fixed, model.decoder_params, *arrays, balance)
            yield f"gradient {role}", traced
            step = optim.applier(e.optimizer, model.params, state)
            yield f"optimizer {role}", step.trace(model.params, state, model.params, 1.0, 1.0)

    @functools.cached_property
    def sampler(self) -> tuple[sampling_programs.Engine, Any]:
        """The policy's sampling engine, and its weights."""
        setup, weights = self.policy.for_decoding(self.experiment.sampling.tensor)
        implementation = self.runner.compute.kernel("paged_attention")
        records = "policy" in self.states and self.runner.replays("policy")
        return sampling_programs.Engine(setup, implementation, records), weights

    def sampling(self, pages: int) -> Iterator[tuple[str, Traced]]:
        """The policy's prefill and decoding, over a cache of that many pages a lane."""
        (engine, weights), settings = self.sampler, self.experiment.sampling
        devices, lanes = engine.model.mesh, engine.placement.batch_shards
        pools = sampling_programs.abstract_pools(engine, pages)
        width = sampler.table_width(self.longest, engine.page_size)
        rows = (lanes, cache.prefill_pages(engine))
        orders = [np.zeros(rows + more, np.int32) for more in ((engine.page_size,), (), (width,))]
        prefill = sampling_programs.prefill.trace(engine, weights, pools, *_split(devices, orders))
        yield "prefill", prefill
        load = -(-self.replies // lanes)
        count = sampler.slot_count(load, settings, mesh.platform(devices))
        slots = _split(devices, sampling_programs.Slots.idle(lanes, count, width))
        arrays = (weights, pools, slots, Rules.of(settings, [0], engine.branches), np.int32(0))
        yield "decode", sampling_programs.decode.trace(engine, settings.processors, *arrays)

    def _for_routers(self, role: str, pack: Pack) -> tuple[Pack, Balance | None]:
        """The pack and the balance loss with which that model is trained, if it has experts."""
        config, balance = self.models[role].config, None
        if not config.experts:
            return pack, None
        pack = pack._replace(trained=pack.tokens.update(dtype=np.float32))
        if self.samples and self.runner.replays(role):
            shape = (*pack.tokens.shape, config.layers, config.experts.active)
            pack = pack._replace(replay=pack.tokens.update(shape=shape, dtype=dtype_for(config)))
        if self.experiment.moe.balance_loss:
            load = np.ones((config.layers, config.experts.count), np.float32)
            balance = Balance(load, np.float32(1))
        return pack, balance

    def _batch(self) -> MicroBatch:
        shards, shape = mesh.batch_shards(self.mesh), self.shape
        ids = np.zeros((shards, shape.nodes), np.int32)
        index = np.zeros((shards, shape.rows, shape.length), np.int32)
        members = np.full(index.shape[:2], -1)
        slots = Slots(ids, ids.astype(np.float32))
        return MicroBatch(Pack(ids, ids, ids, ids), slots, index, members, 0)


def _teachers(terms: Iterable[Term]) -> set[str]:
    return {role for term in terms if term.needs_live_teacher for role, _ in term.teachers}


def _split(devices: jax.sharding.Mesh, arrays: Any) -> Any:
    """What `mesh.split_batch` would give, as shapes and shardings."""
    split = mesh.sharding(devices, ("batch",))
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=split), arrays)


def _describe(source: str | os.PathLike[str], args: Mapping[str, Any]) -> models.ModelInfo:
    """As `models.describe`, but a folder with nothing in it but config.json will do."""
    if source in built_in.MODELS or (files := find(source)).has_tokenizer:
        return models.describe(source, args)
    config = read_config(files.json("config.json"))
    return dataclasses.replace(models.describe("tiny"), name=os.fspath(source), config=config)

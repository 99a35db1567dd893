"""What the CUDA compiler makes of a whole experiment for 8 H100s: the 8B one, at a small size."""

import json
import math
import pathlib
import re

import jax
import numpy as np
import pytest

from jaxrefl import mesh, xla_flags
from jaxrefl.cli.recipe import Recipe
from jaxrefl.planning import cuda_target, topology, traffic
from jaxrefl.planning.abstract_run import AbstractRun
from jaxrefl.sampling import compiled, draft_text, verifying
from jaxrefl.sampling.draw import Rules
from tests import common, gpu_compiler

pytestmark = [pytest.mark.gpu_compiler, pytest.mark.xdist_group("compiled-for-gpus")]

EXPERIMENTS = pathlib.Path(__file__).parents[2] / "experiments"
WIDTH, VOCABULARY, PAGES = 1024, 49_152, 1000
SMALL = {"hidden_size": WIDTH, "intermediate_size": 3072, "num_hidden_layers": 3}
SMALL |= {"num_attention_heads": 8, "num_key_value_heads": 2, "vocab_size": VOCABULARY}
SETTINGS = (
    *("sampling.max_context=512", "sampling.max_new_tokens=1536", "sampling.tensor=2"),
    *("compute.micro_batch_tokens=2048", "compute.remat=True"),
)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The text of each compiled program, by name."""
    folder = tmp_path_factory.mktemp("model")
    config = json.loads((EXPERIMENTS / "configs/Qwen3-8B/config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | SMALL))
    recipe = Recipe(f"{EXPERIMENTS}/pods.py:qwen_8b_on_h100s", model=str(folder), set=SETTINGS)
    run = AbstractRun(recipe.build(), topology.devices("h100:8"))
    # As options, since this process may have read XLA_FLAGS already.
    options = {name: json.loads(value) for name, value in xla_flags.FOR_GPUS.items()}
    with gpu_compiler.no_compilation_cache():
        return {
            name.split()[0]: traced.lower().compile(options).as_text()
            for name, traced in (*run.updating(), *run.sampling(PAGES), ("drafts", drafting(run)))
        }


def drafting(run):
    """The decoding loop with drafts, for 16 slots in 64 rows."""
    engine, weights = run.sampler
    shards, split = engine.placement.batch_shards, mesh.sharding(engine.model.mesh, ("batch",))
    slots, text = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=split),
        (compiled.Slots.idle(shards, 16, 128), np.zeros((shards, 16, draft_text.WIDTH), np.int32)),
    )
    rules = Rules.of(run.experiment.sampling, [0], engine.branches)
    pools, count = compiled.abstract_pools(engine, PAGES), np.int32(0)
    arrays = weights, pools, slots, rules, count, text, count
    return verifying.decode.trace(engine, (), verifying.Width(64, 7), *arrays)


def lines(text, pattern):
    return [line for line in text.splitlines() if re.search(pattern, line)]


def results(line):
    """The dtype and the number of elements of each array that an instruction gives."""
    shapes = re.search(r" = (.*?) [a-z-]+\(", line)[1]
    arrays = re.findall(r"(\w+)\[([\d,]*)\]", shapes)
    return [(dtype, math.prod(map(int, filter(None, x.split(","))))) for dtype, x in arrays]


def largest(found, dtype=None):
    sizes = [size for line in found for each, size in results(line) if dtype in (None, each)]
    return max(sizes, default=0)


def test_attention_and_the_head_are_kernels(programs):
    found = {name: set(cuda_target.kernels(text)) for name, text in programs.items()}
    passes = {"tree_attention_forward", "tree_attention_dq", "tree_attention_dkv"}
    assert found["gradient"] >= passes | {"head_backward"}
    assert found["teach"] == {"tree_attention_forward"}
    assert found["prefill"] == found["decode"] == found["drafts"] == {"paged_attention"}


def test_matmuls_go_to_cublas_with_operands_in_bfloat16(programs):
    for name in ("teach", "gradient", "prefill", "decode"):
        dtypes = dict(re.findall(r"%(\S+) = (\w+)\[", programs[name]))
        calls = lines(programs[name], r'custom_call_target="__cublas')
        pairs = [re.search(r"custom-call\(%([^,]+), %([^,)]+)", x).groups() for x in calls]
        assert len(pairs) >= 7 and {dtypes[x] for pair in pairs for x in pair} == {"bf16"}
        assert not lines(programs[name], r" dot\(")


def test_weights_and_gradients_cross_between_cards_in_bfloat16(programs):
    for name in ("teach", "gradient"):
        sent = lines(programs[name], r" (all-gather|all-reduce|reduce-scatter)(-start)?\(")
        assert largest(sent, "bf16") >= WIDTH * 3072 and largest(sent, "f32") < WIDTH * WIDTH


def test_gradients_are_scattered_and_not_summed_on_every_card(programs):
    sent = traffic.traffic(traffic.collectives(programs["gradient"]), layers=3)
    assert sent["all-reduce"] < sent["reduce-scatter"] / 100


@pytest.mark.parametrize("name", ["decode", "drafts"])
def test_decoding_gathers_neither_weights_nor_the_logits_of_other_cards(programs, name):
    own_logits = 64 * VOCABULARY // 2
    for one in traffic.collectives(programs[name]):
        most = own_logits if one.kind == "all-to-all" else 64 * WIDTH
        assert max(map(math.prod, one.shapes)) <= most, one


def test_decoding_copies_no_weights(programs):
    made = lines(programs["decode"], r" (copy|transpose|concatenate)\(")
    assert largest(made, "bf16") < WIDTH * 128


def test_the_cache_is_updated_in_place(programs):
    pool = PAGES * 64 * 128
    for name in ("prefill", "decode", "drafts"):
        made = lines(programs[name], r" (copy|copy-start|transpose|convert|concatenate)\(")
        assert largest(lines(programs[name], r" scatter\(")) == pool
        assert pool not in {size for line in made for _, size in results(line)}


def test_decoding_never_waits_for_the_host(programs):
    """The host runs a GPU's branches, and each turn of a loop whose length is not known."""
    for name in ("decode", "drafts"):
        loops = lines(programs[name], r" while\(")
        assert loops and all("known_trip_count" in loop for loop in loops)
        assert not lines(programs[name], r" (conditional|outfeed|send)\(")
    assert not lines(programs["decode"], r" sort\(")


def test_the_top_k_tokens_are_found_without_sorting_the_vocabulary(programs):
    sorts = lines(programs["gradient"], r" sort\(|DeviceRadixSort|TopK")
    assert sorts and not any(f",{VOCABULARY}]" in line for line in sorts)


def test_the_command_compiles_with_the_flags_of_a_run():
    arguments = ("plan", "--model", "tiny", "--topology", "a100:2", "--json")
    output = common.finish(common.start("-m", "jaxrefl", *arguments, XLA_FLAGS=""), timeout=600)
    found = json.loads(next(line for line in output.splitlines() if line.startswith("{")))
    assert found["fits"] and found["step_seconds"] > 0 and found["missing"] is None
    assert found["programs"]["gradient policy"]["traffic"]["all-gather"] > 0

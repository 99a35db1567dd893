"""Whole runs: resuming, evaluation, the commands, prompts and rewards."""

import dataclasses
import gzip
import json
import pathlib
import signal

import numpy as np
import optax
import pytest
import scipy.stats

import jaxrefl
from jaxrefl import Picture, UserError, diffusion
from jaxrefl.diffusion import DiffusionSampling, prompt_files, rewards
from tests import common
from tests.diffusion.helpers import PROMPTS, experiment

ROOT = pathlib.Path(__file__).parents[2]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Remembering(diffusion.DDPO):
    """Its reward depends on a state with arrays, an optimizer's state and a picture."""

    group_size: int = 4

    def init(self, actor, prompts):
        first = actor.sample(prompts[:1]).pictures[0]
        return {"goal": first, "adam": optax.adam(1.0).init(np.zeros(3, np.float32))}

    def score(self, actor, samples, state):
        return -np.abs(samples.pixels / 255 - state["goal"].array() / 255).mean((1, 2, 3))

    def collect(self, actor, prompts, state):
        rows, _ = super().collect(actor, prompts, state)
        actor.keep("goals", [{"picture": state["goal"]}])
        return rows, {**state, "goal": actor.sample(prompts[:1]).pictures[0]}


def weights(e, run):
    return common.on_host(jaxrefl.restore(e, run).policy.weights)


def test_a_resumed_run_is_the_unbroken_one(tiny, tmp_path):
    e = experiment(tiny, method=Remembering(), steps=3, evaluate_every=3)
    whole = jaxrefl.train(e, tmp_path / "whole", quiet=True)
    jaxrefl.train(dataclasses.replace(e, steps=1), tmp_path / "parts", quiet=True)
    parts = jaxrefl.train(e, tmp_path / "parts", quiet=True)
    assert common.without_timings(parts.metrics) == common.without_timings(whole.metrics)
    assert parts.evaluations[-1] == whole.evaluations[-1] != whole.evaluations[0]
    assert parts.kept("goals") == whole.kept("goals") and whole.spent == [0, 9, 18, 27]
    common.assert_trees_equal(weights(e, parts), weights(e, whole))
    with pytest.raises(UserError, match="prompts: the data is not the same"):
        jaxrefl.train(dataclasses.replace(e, steps=4, prompts=PROMPTS[::-1]), parts.path)


@pytest.mark.slow
def test_a_killed_run_on_a_mesh_resumes_exactly(tiny, tmp_path):
    script = f"""
import os, signal, sys
sys.path.insert(0, {str(ROOT)!r})
import jaxrefl
from tests.diffusion.helpers import experiment

def rate(step):
    if step == int(os.environ["KILL_AT"]):
        os.kill(os.getpid(), signal.SIGKILL)
    return 0.01

e = experiment({str(tiny)!r}, steps=5, learning_rate=rate, mesh=jaxrefl.Mesh(data=2, fsdp=2),
               lora_rank=2, checkpoints=jaxrefl.Checkpoints(every=1))
for out in sys.argv[1:]:
    jaxrefl.train(e, out)
"""
    (tmp_path / "run.py").write_text(script)
    env = {"cwd": tmp_path, "JAX_NUM_CPU_DEVICES": "4"}
    common.finish(common.start("run.py", "killed", KILL_AT="4", **env), -signal.SIGKILL)
    said = common.finish(common.start("run.py", "killed", "whole", KILL_AT="0", **env))
    killed, whole = jaxrefl.Run(tmp_path / "killed"), jaxrefl.Run(tmp_path / "whole")
    assert "Resuming" in said and whole.metrics[-1]["grad_norm"] > 0
    assert common.without_timings(killed.metrics) == common.without_timings(whole.metrics)
    assert killed.evaluations == whole.evaluations


def test_a_checkpoint_is_refused_on_other_starting_weights(tiny, tmp_path):
    t = experiment(tiny).start()
    t.step()
    t.export(tmp_path / "other")
    arrays, json = t.state()
    with pytest.raises(UserError, match="not those that this run started from"):
        experiment(tmp_path / "other").start().restore(arrays, json | {"step": 1})


def test_an_export_that_fails_leaves_nothing(tiny, tmp_path, monkeypatch):
    def fill_the_disk(weights):
        raise OSError("No space left on device")

    monkeypatch.setattr("jaxrefl.diffusion.models.weight_files.to_bytes", fill_the_disk)
    with pytest.raises(UserError, match="No space left"):
        experiment(tiny).start().export(tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_evaluation_has_noise_of_its_own_which_never_changes_and_intervals(tiny):
    def is_bright(pixels, prompts):
        return [True, True, False, None, True, True, True, False]

    e = experiment(tiny, checks={"bright": is_bright}, watched={"contrast": "contrast"})
    t = dataclasses.replace(e, sampling=DiffusionSampling(steps=3, last_noise=0.5)).start()
    (result,), (again,) = t.evaluate(), e.start().evaluate()
    assert result["samples"] == again["samples"], "The last step's noise is for training alone."
    assert {x["caption"] for x in result["samples"]} < {*PROMPTS}
    scores = [record["reward"] for record in result["task_results"]]
    expected = scipy.stats.t.interval(0.95, 7, np.mean(scores), scipy.stats.sem(scores))
    np.testing.assert_allclose(result["reward_interval"], expected)
    assert result["bright"] == 5 / 7 and result["contrast"] > 0
    assert [measure.name for measure in e.measures] == ["bright", "reward", "contrast"]
    starts = [t.actor(*key).sample(PROMPTS[:1]).path[0, 0] for key in (("evaluate",), ("train", 1))]
    assert (starts[0] != starts[1]).all()


@pytest.mark.parametrize(
    ("changes", "changed"),
    [
        ({"trained": "^out"}, {"out.weight", "out.bias"}),
        ({"trained": r"\.own|out", "lora_rank": 1}, {"out.weight", "layers.0.own.weight"}),
    ],
)
def test_only_the_chosen_weights_change_and_an_export_draws_the_same(
    tiny, tmp_path, changes, changed
):
    t = experiment(tiny, **changes).start()
    t.step()
    t.export(tmp_path / "out")
    again, start = experiment(tmp_path / "out").start(), t.policy.pipeline.denoiser.weights
    moves = {name: np.asarray(x) - start[name] for name, x in again.policy.weights.items()}
    assert {name for name, move in moves.items() if move.any()} == changed
    if "lora_rank" in changes:
        assert np.linalg.matrix_rank(moves["out.weight"], tol=1e-5) == 1
    paths = [each.actor().sample(PROMPTS).path for each in (t, again)]
    np.testing.assert_allclose(*paths, atol=1e-5)


def test_the_commands_lead_from_a_file_of_prompts_to_pictures_and_a_model(tiny, command):
    pathlib.Path("prompts.txt").write_text("\n".join(PROMPTS))
    train = ["train", "--method", "ddpo", "--model", str(tiny), "--task", "prompts.txt"]
    for change in ("sampling.steps=3", "mesh.fsdp=1", "micro_batch=16", "evaluation.images=8"):
        train += ["--set", change]
    assert "DDPO needs a reward" in command(*train, status=2)
    command(*train, "--set", "reward=compressibility", "--steps", "1")
    run = jaxrefl.Run("runs/ddpo-tiny-0")
    assert run.metrics[0]["images"] == 64 and len(run.samples(1)) == 8
    assert json.loads(command("eval", str(run.path), "--json")) == run.evaluations[-1:]
    files = command("sample", str(run.path), "two red rings", "-n", "2").split()
    assert len({Picture.of(file) for file in files}) == 2
    assert "draws from a prompt" in command("sample", str(run.path), status=2)
    assert "local folder" in command("export", str(run.path), "gs://box/mine", status=2)
    assert "among the files" in command("export", str(run.path), f"{run.path}/tokens/x", status=2)
    command("export", str(run.path), "mine")
    assert pathlib.Path("mine/model_index.json").exists()


@pytest.mark.slow
def test_a_reward_can_ask_a_model_that_sees(tiny):
    def echo(pixels, prompts, actor):
        chats = [[jaxrefl.Message("user", "What is it?", images=[x])] for x in pixels]
        sampling = jaxrefl.Sampling(max_new_tokens=2)
        return [
            sum(x.reply.encode())
            for x in actor.language.generate(chats, model="judge", sampling=sampling)
        ]

    t = experiment(tiny, reward=echo, roles={"judge": jaxrefl.Role("tiny-vision")}).start()
    assert t.step().metrics["grad_norm"] > 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reward": "compresibility"}, "Did you mean 'compressibility'"),
        ({"reward": lambda pixels, prompts: 1.0}, "a number for each of the 8 pictures"),
        ({"reward": lambda pixels, prompts: prompts}, "a number for each of the 8 pictures"),
        ({"reward": lambda pixels, prompts: [np.inf] * 8}, "Use NaN"),
        ({"prompts": None}, "draws from prompts"),
        ({"prompts": "a red ring"}, "no file of prompts"),
        ({"prompts": ["a ring", 3]}, "Prompt 2 has 3"),
        ({"sampling": DiffusionSampling(steps=3, noise=0)}, "No step of the sampler draws noise"),
        ({"method": diffusion.DDPO(branch_at=3)}, "There is no step 3"),
        ({"batch_size": 60_000, "sampling": DiffusionSampling(steps=9000)}, "GiB, which is more"),
        ({"trained": "attn"}, "matches no weight"),
        ({"trained": "("}, "not a regular expression"),
        ({"mesh": jaxrefl.Mesh(tensor=2)}, "mesh.data and mesh.fsdp alone"),
        ({"roles": {"judge": jaxrefl.Role()}}, "roles.judge.source"),
        ({"model": "tiny"}, "Unknown model 'tiny'"),
        ({"batch_size": 60_000, "method": diffusion.DDPO()}, "cannot draw 480,000 pictures"),
    ],
)
def test_a_mistake_is_named(tiny, changes, message):
    with pytest.raises(UserError, match=message):
        experiment(tiny, **changes).start().step()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "a café, at night\r\n\r\n  a cat \r\n".encode("utf-8-sig")),
        ("a.txt", "a café, at night\na cat".encode("utf-16")),
        ("a.txt.gz", gzip.compress("a café, at night\na cat".encode())),
        ("a.csv", 'id;Caption\n1;a café, at night\n2;"a cat"\n'.encode()),
        ("a.jsonl", '{"prompt": "a café, at night", "n": 1}\n{"prompt": "a cat"}'.encode()),
    ],
)
def test_files_of_prompts(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert prompt_files.read(tmp_path / name) == ("a café, at night", "a cat")


def test_a_held_out_prompt_is_never_trained_on_even_if_it_is_repeated():
    sets = prompt_files.Prompts.of([f"{n} cats" for n in range(30)] * 2, None)
    assert (len(sets.train), len(sets.held_out)) == (54, 3)
    assert not {*sets.train} & {*sets.held_out}


def test_the_built_in_rewards_on_worked_pictures():
    pixels = np.zeros((3, 16, 16, 3), np.uint8)
    pixels[0, :, :8], pixels[1, ..., 0] = 255, 255  # Half white, all red, and then noise.
    pixels[2] = np.random.default_rng(0).integers(256, size=(16, 16, 3))
    scores = {name: reward(pixels, [""] * 3) for name, reward in rewards.BUILT_IN.items()}
    expected = {
        "brightness": [0.5, 0.299],
        "contrast": [0.5, 0],
        "colourfulness": [0, 0.3 * 1.25**0.5],
        "symmetry": [-1, 0],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(scores[name][:2], values, atol=1e-9)
    assert scores["compressibility"][2] < scores["compressibility"][1] - 0.1 < -0.6
    np.testing.assert_array_equal(scores["incompressibility"], -scores["compressibility"])

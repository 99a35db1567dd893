"""transformers and peft load what `export` writes, and give the numbers that jaxrefl gives."""

import json
import re
import shutil

import jax
import numpy as np
import peft
import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

import jaxrefl
from jaxrefl import LoRA, UserError, models, testbed
from jaxrefl.derived import sources
from jaxrefl.episodes import Task
from jaxrefl.evaluation.overlap import Seen
from jaxrefl.exporting import export, tensors
from jaxrefl.messages import Message
from jaxrefl.models import layout, stored, tiny, weights
from jaxrefl.training.resuming import trained_tasks
from tests import common
from tests.models import helpers
from tests.models.test_tokenizer import TEMPLATE, save_sentencepiece
from tests.runs.made_up import TOKENS, load, save_run, their_logits

CHAT = [{"role": "user", "content": "the cat ran 12 miles"}]
LORA = LoRA(4, 6)
SPLIT = jaxrefl.Mesh(fsdp=2, expert=2, tensor=2)


def theirs(folder, auto=AutoModelForCausalLM, **options):
    model, report = auto.from_pretrained(
        folder, attn_implementation="eager", output_loading_info=True, **options
    )
    assert not any(report.values()), report
    return model


def assert_same_chat(folder, chat, **arguments):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, **arguments)["input_ids"]
    assert ids == chat.render(CHAT).tolist()
    stops = transformers.GenerationConfig.from_pretrained(folder).eos_token_id
    assert tuple(np.atleast_1d(stops)) == chat.stop_ids


def save_multimodal_gemma(folder):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.Gemma3Config(
        text_config=helpers.SIZES | helpers.FAMILIES["gemma3_text"],
        vision_config=vision | {"num_attention_heads": 1, "image_size": 8, "patch_size": 4},
        mm_tokens_per_image=4,
    )
    helpers.randomize(transformers.Gemma3ForConditionalGeneration(config)).save_pretrained(folder)
    helpers.save_tokenizer(folder)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return save_run(tmp_path_factory.mktemp("run"), seed=3)[0]


@pytest.mark.parametrize("family", [*helpers.FAMILIES, "gemma3"])
def test_every_family_in_full_merged_and_as_an_adapter(family, tmp_path):
    base = tmp_path / "model"
    save_multimodal_gemma(base) if family == "gemma3" else helpers.save_random_model(base, family)
    helpers.edit_json(base / "generation_config.json", eos_token_id=[258, 7])
    helpers.edit_json(base / "tokenizer_config.json", tokenizer_class="GemmaTokenizer")
    run, model = save_run(tmp_path / "lora", base, lora=LORA)
    expected = helpers.logits(model, TOKENS)
    merged = export(run, tmp_path / "merged")
    np.testing.assert_allclose(their_logits(theirs(merged)), expected, atol=1e-4)
    adapter = export(run, tmp_path / "adapter", adapter=True)
    adapted = peft.PeftModel.from_pretrained(theirs(base), adapter)
    np.testing.assert_allclose(their_logits(adapted), expected, atol=1e-4)
    common.assert_trees_close(load(adapter).params, load(merged).params, atol=1e-6)
    assert model.chat.stop_ids == (7, 257, 258)
    assert_same_chat(merged, model.chat)
    assert_same_chat(adapter, model.chat)
    card = (adapter / "README.md").read_text()
    assert "--enable-lora" in card and str(tmp_path) not in card

    run, model = save_run(tmp_path / "whole", base)
    state = theirs(export(run, tmp_path / "full")).state_dict()
    for name, array in stored.as_stored(layout.base(model.config), model.params).items():
        np.testing.assert_array_equal(state[name], array)


@pytest.mark.slow
@pytest.mark.parametrize("family", helpers.NEWER_FAMILIES)
def test_every_newer_family_merged_and_as_an_adapter(family, tmp_path):
    base = tmp_path / "model"
    helpers.save_random_model(base, family)
    run, model = save_run(tmp_path / "lora", base, lora=LORA)
    expected = helpers.logits(model, TOKENS)
    merged = export(run, tmp_path / "merged")
    np.testing.assert_allclose(their_logits(theirs(merged)), expected, atol=2e-4)
    adapter = export(run, tmp_path / "adapter", adapter=True)
    adapted = peft.PeftModel.from_pretrained(theirs(base), adapter)
    np.testing.assert_allclose(their_logits(adapted), expected, atol=2e-4)
    common.assert_trees_close(load(adapter, SPLIT).params, load(merged).params, atol=1e-6)


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss", "gemma4_text"])
def test_fused_tensors_and_frozen_routers_in_full_and_in_shards(family, tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "SHARD_BYTES", 60_000)
    helpers.save_random_model(tmp_path / "model", family)
    run, model = save_run(tmp_path / "run", tmp_path / "model", frozen_router=True)
    folder = export(run, tmp_path / "out")
    theirs(folder)
    assert bool(model.frozen) == (family != "gemma4_text")
    expected = layout.merge(model.params, model.frozen)
    common.assert_trees_close(load(folder, SPLIT).params, expected, atol=0)


@pytest.mark.parametrize(
    ("family", "heads", "lora"), [("llama", 1, None), ("gemma3_text", 3, LORA)]
)
def test_a_reward_model_is_a_classifier_that_pools_at_the_last_token(family, heads, lora, tmp_path):
    base = tmp_path / "model"
    helpers.save_random_model(base, family, pad_token_id=257)
    helpers.save_tokenizer(base, tiny.TEMPLATE.replace("<|end|>\n", "<|end|>"))
    helpers.edit_json(base / "tokenizer_config.json", pad_token="<|end|>")
    options = {"role": "reward", "heads": heads, "scores": True, "lora": lora}
    run, model = save_run(tmp_path / "run", base, **options)
    folder = export(run, tmp_path / "out", role="reward")
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="right")
    chats = [[*CHAT, {"role": "assistant", "content": reply}] for reply in ("a", "a longer one")]
    batch = tokenizer.apply_chat_template(chats, padding=True, return_tensors="pt")
    ids, last = batch["input_ids"].numpy(), batch["attention_mask"].numpy().sum(1) - 1
    assert (ids[[0, 1], last] == 257).all()

    @jax.jit
    def hidden(params, frozen):
        return helpers.hidden_states(model.bind(params, frozen), ids, read=last[:, None])[:, 0]

    head = np.atleast_2d(model.params["score"])
    expected = np.asarray(hidden(model.params, model.frozen)) @ head.T
    loaded, again = (
        [theirs(folder, AutoModelForSequenceClassification)],
        [folder, f"{run.path}:reward"],
    )
    if lora:
        again.append(export(run, tmp_path / "adapter", role="reward", adapter=True))
        names = {}
        code = re.search(r"(?s)```python\n(.*?)```", (again[-1] / "README.md").read_text())[1]
        exec(code.replace("BASE", str(base)).replace("DIR", str(again[-1])), names)
        loaded.append(names["model"])
    for classifier in loaded:
        with torch.no_grad():
            np.testing.assert_allclose(classifier(**batch).logits, expected, atol=1e-4)
    for source in again:
        ours = load(source)
        assert ours.config.labels == heads
        np.testing.assert_array_equal(np.atleast_2d(ours.params["score"]), head)


def test_a_policys_value_head_is_left_out(tmp_path):
    folder = export(save_run(tmp_path / "run", heads=1)[0], tmp_path / "out")
    assert type(theirs(folder)).__name__ == "LlamaForCausalLM"
    assert "value head, which is left out" in (folder / "README.md").read_text()


def test_tiny_from_a_split_mesh_in_bfloat16_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "SHARD_BYTES", 60_000)
    run, model = save_run(tmp_path / "run", mesh=jaxrefl.Mesh(fsdp=-1, tensor=2))
    (tmp_path / "out").mkdir()
    folder = export(run, tmp_path / "out", dtype="bfloat16")
    assert len(list(folder.glob("model-*-of-*.safetensors"))) > 2
    assert len({path.stat().st_mode for path in folder.iterdir()}) == 1
    assert theirs(folder).dtype == torch.bfloat16
    rounded = jax.tree.map(lambda x: np.asarray(x).astype("bfloat16").astype("f4"), model.params)
    again = load(folder)
    common.assert_trees_equal(again.params, rounded)
    assert again.config == tiny.CONFIG and again.chat.vocabulary == model.chat.vocabulary
    assert_same_chat(folder, model.chat)


def test_an_unchanged_role_is_the_model_that_it_started_as(run, tmp_path):
    folder = export(run.path, tmp_path / "out", role="reference")
    first = models.load("tiny", common.ONE_DEVICE.build(), seed=3)
    common.assert_trees_equal(load(folder).params, first.params)


def test_an_adapter_on_the_testbed_brings_its_base_and_can_be_moved(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    info = models.describe("testbed")
    slots = layout.base(info.config)
    drawn = stored.as_stored(slots, weights.materialize(slots, common.ONE_DEVICE.build()))
    tensors.save_file(drawn, testbed.source().folder / "model.safetensors")
    run, _ = save_run(tmp_path / "run", "testbed", lora=LORA)
    merged, adapter = export(run, tmp_path / "merged"), export(run, tmp_path / "a", adapter=True)
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(adapter)
    expected = their_logits(theirs(merged), TOKENS % 128)
    np.testing.assert_allclose(their_logits(adapted, TOKENS % 128), expected, atol=1e-4)
    assert_same_chat(merged, info.chat)
    common.assert_trees_close(load(adapter.rename(tmp_path / "b")).params, load(merged).params)


@pytest.mark.parametrize("template", [TEMPLATE, None])
def test_sentencepiece_and_the_plain_template(template, tmp_path):
    base = tmp_path / "model"
    helpers.save_random_model(base, vocab_size=320, bos_token_id=1, eos_token_id=2)
    (base / "tokenizer.json").unlink()
    settings = save_sentencepiece(base, False) | {"chat_template": template}
    (base / "tokenizer_config.json").write_text(json.dumps(settings))
    run, model = save_run(tmp_path / "run", base)
    folder = export(run, tmp_path / "out")
    assert_same_chat(folder, model.chat)
    assert sources.describe(folder).chat.render(CHAT).tolist() == model.chat.render(CHAT).tolist()


def test_the_runs_template_arguments_and_sampling_are_the_defaults(tmp_path):
    base = tmp_path / "model"
    helpers.save_random_model(base)
    helpers.save_tokenizer(
        base, "\n  {% if think is not false %}T{% endif %}{{ who }}" + tiny.TEMPLATE
    )
    arguments = {"think": False, "who": 'it\'s "é" %}\n\\n{{ 1 }}'}
    sampling = jaxrefl.Sampling(temperature=0.7, stop_ids=[9])
    run, _ = save_run(tmp_path / "run", base, template_args=arguments, sampling=sampling)
    folder = export(run, tmp_path / "out")
    generation = transformers.GenerationConfig.from_pretrained(folder)
    assert (generation.temperature, generation.top_k, generation.eos_token_id) == (0.7, 0, [9, 257])
    for changed in ({}, {"think": True}):
        expected = models.describe(base, arguments | changed).chat.render(CHAT).tolist()
        tokenizer = AutoTokenizer.from_pretrained(folder)
        found = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, **changed)
        assert found["input_ids"] == expected
        for source in (folder, run.path):
            assert sources.describe(source, changed).chat.render(CHAT).tolist() == expected


def test_the_card_shows_user_text_as_text_and_no_credential(run, tmp_path, monkeypatch):
    from markdown_it import MarkdownIt

    monkeypatch.setenv("GRADER_TOKEN", "only-in-the-environment")
    copy, markup = shutil.copytree(run.path, tmp_path / "run"), "``` <b>|`\n\n# <img src=x>\n```"
    experiment = json.loads(json.dumps(run.config["experiment"]))
    experiment["tasks"]["name"] = markup
    experiment["method"] |= {
        "api_key": "secret1",
        "headers": {"X": ["secret2"]},
        "url": "https://me:secret3@example.com/?key=secret4",
        "note": "sk-secret5secret5secret5 only-in-the-environment",
    }
    helpers.edit_json(copy / "config.json", experiment=experiment)
    rates = {"first_attempt": 0.25, "within_k": 0.5}
    record = {"set": markup, "tasks": 8, "k": 2} | rates | {f"{r}_interval": [0, 1] for r in rates}
    (copy / "eval.jsonl").write_text(
        "".join(json.dumps(record | {"step": s}) + "\n" for s in (0, 2))
    )
    card = (export(copy, tmp_path / "out") / "README.md").read_text()
    assert "secret" not in card and "only-in" not in card and '"max_new_tokens": 6' in card
    page = MarkdownIt().enable("table").render(card)
    assert "<b>" not in page and "<img" not in page and page.count("<h1>") == 1
    assert page.count("<td>25.0% (0.0% to 100.0%)</td>") == 1 and "1 itself was not" in card


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "float16"}, "Unknown dtype 'float16'"),
        ({"step": 7}, r"checkpoints at \[1\], not at 7"),
        ({"role": "polcy"}, "Did you mean 'policy'"),
        ({"adapter": True}, "no LoRA adapter"),
        ({"folder": "."}, "not empty"),
        ({"folder": "file"}, "is a file"),
        ({"folder": "file/out"}, "Could not export"),
        ({"folder": "gs://box/out"}, "local folder"),
        ({"run": "."}, "not a run folder"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(options, message, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=message):
        export(**{"run": run, "folder": "out"} | options)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_damaged_checkpoint_leaves_nothing(run, tmp_path):
    copy = shutil.copytree(run.path, tmp_path / "run")
    max(copy.rglob("d/*"), key=lambda path: path.stat().st_size).write_bytes(b"")
    with pytest.raises(UserError, match="cannot be read"):
        export(copy, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [copy]


@pytest.mark.parametrize("lora", [None, LORA])
def test_the_base_is_found_from_elsewhere_and_must_be_unchanged(lora, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    base = helpers.save_random_model("model")
    run, _ = save_run(tmp_path / "runs/a", "model", lora=lora)
    monkeypatch.chdir(tmp_path.parent)
    export(run, tmp_path / "before")
    base.model.norm.weight.data += 1
    base.save_pretrained(tmp_path / "model")
    with pytest.raises(UserError, match="no longer those"):
        export(run, tmp_path / "after", adapter=bool(lora))
    shutil.rmtree(tmp_path / "model")
    with pytest.raises(UserError, match="needs the model that it started from"):
        export(run, tmp_path / "after")


@pytest.mark.parametrize("adapter", [False, True])
def test_an_export_knows_its_training_tasks_and_has_none_of_their_text(adapter, tmp_path):
    tasks = [Task(x, (Message("system", "Be discreet."), Message("user", x))) for x in "abc"]
    run, _ = save_run(tmp_path / "run", lora=LORA)
    trained_tasks.update(run.path, None, Seen.of(tasks[:2]), False)
    folder = export(run, tmp_path / "out", adapter=adapter)
    assert trained_tasks.of_source(str(folder)).includes(tasks).tolist() == [True, True, False]
    assert not any(b"discreet" in path.read_bytes() for path in folder.glob("*.*"))
    (folder / trained_tasks.EXPORTED).write_text("{}")
    with pytest.raises(UserError, match=r"trained_tasks\.json is damaged"):
        trained_tasks.of_source(folder)


def test_the_card_has_only_the_last_part_of_a_local_path(run, tmp_path):
    shortened = {
        "/home/ann/my data/a.csv": "a.csv",
        "~/ann/runs/b@3": "b@3",
        "../ann/model/": "model/",
        "x.csv, /home/ann/c.csv": "x.csv, c.csv",
        "PosixPath('/home/ann/d')": "PosixPath('d')",
    }
    kept = ["lab/model", "https://example.com/a/b", "/no_think", "</a></b>", "1 / 2 / 3"]
    copy = shutil.copytree(run.path, tmp_path / "run")
    experiment = json.loads(json.dumps(run.config["experiment"]))
    experiment["tasks"]["name"] = "/home/ann/tasks.csv"
    experiment["method"]["notes"] = [*shortened, *kept]
    helpers.edit_json(copy / "config.json", experiment=experiment)
    card = (export(copy, tmp_path / "out") / "README.md").read_text()
    shown = json.loads(re.search(r"(?s)```json\n(.*?)```", card)[1])
    assert shown["experiment"]["method"]["notes"] == [*shortened.values(), *kept]
    assert "`tasks.csv`" in card and "/home" not in card

"""The settings that are chosen for the user, and what happens to them on resume."""

import dataclasses
import time

import jax
import numpy as np
import optax
import pytest

import jaxrefl
from jaxrefl import methods, models, stopwatch
from jaxrefl.chat.chat_format import ChatFormat
from jaxrefl.models import tiny
from jaxrefl.training import defaults, settings_table
from tests import common

TURNS = "{% for m in messages %}<|turn|>{{ m.role }}\n{{ CONTENT }}<|end|>\n{% endfor %}"
REPLY = "{% if add_generation_prompt %}<|turn|>assistant\nSTART{% endif %}"
SMOLLM2 = {"vocab_size": 49152, "width": 576, "layers": 30, "heads": 9, "kv_heads": 3}
SMOLLM2 |= {"head_dim": 64, "mlp_width": 1536}
QWEN_8B = {"vocab_size": 151936, "width": 4096, "layers": 36, "heads": 32, "kv_heads": 8}
QWEN_8B |= {"head_dim": 128, "mlp_width": 12288}


def questions(count=2000, prompt="Say {}.", held_out=100, **metadata):
    made = [jaxrefl.Task(str(i), prompt.format(i), str(i), metadata) for i in range(count)]
    return jaxrefl.tasks.TaskSet(made[held_out:], made[:held_out])


def chat_format(start="", content="m.content"):
    template = TURNS.replace("CONTENT", content) + REPLY.replace("START", start)
    usual = tiny.chat_format(None)
    return ChatFormat(usual._tokenizer, template, stop_ids=usual.stop_ids)


def chosen(form=None, shape=SMOLLM2, context=32768, **fields):
    config = dataclasses.replace(tiny.CONFIG, **shape, context_length=context)
    info = models.ModelInfo("model", config, form or chat_format())
    given = {"model": "model", "tasks": questions(), "method": methods.GRPO(), **fields}
    return defaults.choose(jaxrefl.Experiment(**given), info, common.ONE_DEVICE.build())


def values(experiment):
    return [defaults.value_of(experiment, field) for field in defaults.FIELDS]


def test_a_small_model_on_a_cpu():
    assert values(chosen()) == [256, 3e-5, 10, 4, 200, 20]


def test_an_accelerator_gets_longer_replies_and_larger_batches(monkeypatch):
    monkeypatch.setattr(defaults.mesh, "platform", lambda devices: "gpu")
    assert values(chosen(shape=QWEN_8B)) == [1024, 1e-6, 10, 32, 100, 10]


def test_what_the_user_gives_stays_even_if_it_is_the_usual_default():
    given = {
        "sampling": jaxrefl.Sampling(max_new_tokens=256),
        "optimizer": jaxrefl.Optimizer(warmup_steps=0),
        "evaluation": jaxrefl.Evaluation(every=None),
    }
    e = chosen(chat_format("<think>\n"), learning_rate=1e-6, batch_size=8, steps=100, **given)
    assert values(e) == [256, 1e-6, 0, 8, 100, None]


@pytest.mark.parametrize(
    ("fields", "limit"),
    [
        ({"tasks": questions(prompt="What is {}? Put it in \\boxed{{}}.")}, 512),
        ({"tasks": questions(solution="x" * 400)}, 1024),
        ({"tasks": questions(solution="x" * 400), "context": 1024}, 512),
        ({"context": 300}, 256),
        ({"form": chat_format("<think>\n")}, 4096),
        ({"form": chat_format(content="m.content.split('</think>')[-1]")}, 4096),
        ({"form": chat_format("<think>\n\n</think>\n", "m.content.split('</think>')[-1]")}, 256),
    ],
)
def test_the_reply_limit_follows_the_tasks_and_the_model(fields, limit):
    assert chosen(**fields).sampling.max_new_tokens == limit


def test_adapters_get_a_higher_rate():
    assert chosen(shape=QWEN_8B, lora=jaxrefl.LoRA()).learning_rate == 1e-5


def test_tasks_with_pictures_get_a_lower_rate():
    shown = jaxrefl.Message("user", "What is this?", images=np.zeros((2, 2, 3), np.uint8))
    tasks = [jaxrefl.Task(str(i), (shown,)) for i in range(9)]
    e = jaxrefl.Experiment(model="tiny-vision", tasks=tasks, method=methods.GRPO())
    assert defaults._learning_rate(e, dataclasses.replace(tiny.CONFIG, **SMOLLM2)) == 1e-5


def test_a_small_set_is_not_repeated_without_end():
    e = chosen(tasks=questions(3, held_out=0))
    assert (e.batch_size, e.steps) == (3, 20)


def test_a_large_held_out_set_is_evaluated_less_often():
    tasks, retrying = questions(4000, held_out=500), jaxrefl.Evaluation(retry_only_at_end=False)
    assert chosen(tasks=tasks, evaluation=retrying).evaluation.every == 32
    assert chosen(tasks=tasks).evaluation.every < 32


@pytest.mark.parametrize(
    ("fields", "warmup"),
    [
        ({"steps": 6}, 3),
        ({"learning_rate": lambda step: 1e-5}, 0),
        ({"optimizer": jaxrefl.Optimizer(transform=optax.sgd)}, 0),
    ],
)
def test_the_warm_up_suits_a_short_run_and_leaves_a_users_own_schedule(fields, warmup):
    assert chosen(**fields).optimizer.warmup_steps == warmup


def test_the_table_has_each_setting_with_its_flag():
    given = jaxrefl.Experiment(model="model", tasks=questions(), method=methods.GRPO(), steps=7)
    table = [" ".join(line.split()) for line in settings_table.lines(given, chosen(steps=7))]
    assert "reply limit 256 tokens * --set sampling.max_new_tokens=N" in table
    assert "learning rate 3e-05 * --set learning_rate=X" in table
    assert "steps 7 --steps N" in table


def test_a_resumed_run_keeps_what_its_first_start_chose(tmp_path, monkeypatch, capsys):
    e = dataclasses.replace(
        common.experiment(steps=4), learning_rate=jaxrefl.Experiment.learning_rate
    )
    run = jaxrefl.train(e, tmp_path)
    rate = run.config["experiment"]["learning_rate"]
    assert [line["learning_rate"] for line in run.metrics] == [rate / 2, rate, rate, rate]
    assert "--set optimizer.warmup_steps=N" in capsys.readouterr().err

    monkeypatch.setattr(defaults, "_learning_rate", lambda *_, **__: 0.5)
    run = jaxrefl.train(dataclasses.replace(e, steps=5), tmp_path, quiet=True)
    assert run.metrics[-1]["learning_rate"] == rate
    assert not run.changes


def test_without_a_gradient_momentum_does_not_move_the_weights():
    trainer = jaxrefl.Trainer(common.experiment())
    assert trainer.step()["grad_norm"] > 0
    before = common.on_host((trainer.learner.models["policy"].params, trainer.learner.states))
    trainer.change(method=methods.GRPO(group_size=4, reward=lambda actor, some: [0] * len(some)))
    assert trainer.step()["grad_norm"] == 0
    after = trainer.learner.models["policy"].params, trainer.learner.states
    common.assert_trees_equal(after, before)


def test_a_step_reports_reply_lengths_and_where_its_time_went():
    trainer = jaxrefl.Trainer(common.experiment())
    metrics = trainer.step()
    lengths = [episode.length for episode in trainer.episodes]
    assert metrics["reply_length"] == sum(lengths) / 8
    assert metrics["reply_length/max"] == max(lengths)
    phases = {name: x for name, x in metrics.items() if name.startswith("seconds/")}
    assert sum(phases.values()) == pytest.approx(metrics["seconds"])
    assert {name for name, x in phases.items() if not x} == {"seconds/scoring"}


def test_a_compilation_is_counted_once_and_only_in_its_own_step():
    watch, now = stopwatch.Stopwatch(), time.time()
    spans = [("trace", 1, 2), ("trace", 3, 4), ("trace", 0.5, 5), ("backend_compile", 6, 8)]
    for event, *times in spans:  # The first two are within the third.
        name = f"/jax/core/compile/{event}_duration"
        jax.monitoring.record_event_time_span(name, *(now + x * 1e-5 for x in times))
    assert watch.metrics()["seconds_compiling"] == pytest.approx(6.5e-5, rel=0.05)
    watch.reset()
    assert watch.metrics()["seconds_compiling"] == 0

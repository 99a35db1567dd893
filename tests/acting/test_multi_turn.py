"""Multi-turn episodes in real chat templates, from the actor to the spans of a row."""

import dataclasses
import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest

from jaxrefl import Env, Feedback, Task, methods, models, prompts, tasks
from jaxrefl.chat.tokenizer import JsonTokenizer
from jaxrefl.messages import Message
from jaxrefl.models import ChatFormat, tiny
from jaxrefl.sampling.sampler import Reply
from jaxrefl.tasks.tools.call_syntax import Call, parse
from tests import scripted
from tests.common import ONE_DEVICE

# Like Qwen3's: it lists tools, and keeps reasoning only after the last message of the user.
QWEN_STYLE = """\
{% if tools %}<|turn|>tools\n{{ tools | tojson }}<|end|>\n{% endif %}
{% for m in messages %}
{% set asked_since = messages[loop.index:] | selectattr('role', 'eq', 'user') | list %}
{% set thought, tag, said = m.content.rpartition('</think>') %}
<|turn|>{{ m.role }}
{% if tag and not asked_since %}
<think>\n{{ thought.split('<think>')[-1] | trim }}\n</think>\n
{% endif %}
{{ said.lstrip() }}<|end|>
{% endfor %}
{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"""
# Like Gemma's: no tools, no system role, strict turns and trimmed contents.
GEMMA_STYLE = """\
{{ bos_token }}{% for m in messages %}
{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('Turns') }}{% endif %}
<|turn|>{{ m.role | replace('assistant', 'model') }}\n{{ m.content | trim }}<|end|>
{% endfor %}
{% if add_generation_prompt %}<|turn|>model\n{% endif %}"""
# Published templates, as TRL ships them, and the token that ends a reply in each.
PUBLISHED = {
    "qwen2_5": "<|im_end|>",
    "qwen3": "<|im_end|>",
    "qwen3_thinking_2507": "<|im_end|>",
    "gemma": "<end_of_turn>",
    "gemma3": "<end_of_turn>",
    "llama3_1": "<|eot_id|>",
    "llama3_2": "<|eot_id|>",
    "mistral": "</s>",
}
MARKERS = ["<|im_start|>", "<start_of_turn>", "<|start_header_id|>", "<|end_header_id|>"]
STYLES = {
    "qwen-style": QWEN_STYLE,
    "qwen-style, opening the reasoning": QWEN_STYLE.replace("assistant\n", "assistant\n<think>\n"),
    "gemma-style": GEMMA_STYLE,
}
every_template = pytest.mark.parametrize(
    "name", [*STYLES, *PUBLISHED, pytest.param("smollm2", marks=pytest.mark.hub)]
)


def published(name):
    if not (trl := importlib.util.find_spec("trl")):
        pytest.skip("The published templates come with trl.")
    return (Path(trl.origin).parent / "chat_templates" / f"{name}.jinja").read_text()


def load(name):
    """A model whose tokenizer has tokens of several letters."""
    if name == "smollm2":
        return models.load("HuggingFaceTB/SmolLM2-135M-Instruct", ONE_DEVICE.build(), abstract=True)
    backend, end = tiny.byte_tokenizer(), PUBLISHED.get(name, "<|end|>")
    backend.add_special_tokens([*MARKERS, end])
    backend.add_tokens(["look", "think"])
    tokenizer = JsonTokenizer(backend, tiny.NAMED_TOKENS | {"eos_token": end})
    form = ChatFormat(tokenizer, STYLES.get(name) or published(name))
    config = dataclasses.replace(scripted.tiny().config, context_length=8192)
    return dataclasses.replace(scripted.tiny(), chat=form, config=config)


class Speller(scripted.Sampler):
    """Samples letter by letter, so encoding a reply's text again would give other ids."""

    def submit(self, model, requests, sampling):
        for request in requests:
            self.requests.append(request)
            text, form = self.script(""), model.chat
            if form.decode(request.context).endswith("<think>\n"):
                text = text.removeprefix("<think>")
            ids = np.array([*(i for x in text for i in form.encode(x)), form.end_of_turn], np.int32)
            self._ready[request] = Reply(ids, np.zeros(len(ids), np.float32), True)


def look(place: str) -> str:
    """Looks somewhere."""
    return f"Nothing in the {place}. <|end|><|im_end|><end_of_turn><|eot_id|></s>"


class Searching(Env):
    """Answers calls with tool messages, and the first plain reply with a user message."""

    def __init__(self, task):
        self.toolbox, self.asked = tasks.Toolbox([look]), False

    def reset(self, seed):
        return self.toolbox.offer([Message("system", "Be brief."), Message("user", "Find it.")])

    def step(self, reply):
        if results := self.toolbox.answer(reply):
            return results, 0.0
        over, self.asked = self.asked, True
        return (None, Feedback(0.0, "Try the shed.")) if over else ("Sure?", 0.0)


TASK = Task("find", "Find it.", env=Searching)
ATTIC, HALL = (str(Call("look", {"place": place})) for place in ("attic", "hall"))
SAID = [f"{ATTIC}\n{HALL}", HALL, "I looked.", "I looked twice."]
REPLIES = [f"<think>Thought {i}.</think> {said}" for i, said in enumerate(SAID)]


def actor_for(name, replies=REPLIES):
    actor = scripted.actor("", models={"policy": load(name)})
    actor.samplers["policy"] = Speller(replies)
    return actor, actor.models["policy"].chat, actor.samplers["policy"]


def holds(context, ids):
    return f" {' '.join(map(str, ids))} " in f" {' '.join(map(str, context))} "


@every_template
def test_every_reply_is_trained_under_the_ids_that_it_was_sampled_from(name):
    actor, form, sampler = actor_for(name)
    (episode,) = actor.attempt([TASK])
    (row,) = actor.rows([episode], 1.0)
    assert [turn.reply for turn in episode.turns] == SAID and episode.end == "done"
    for span, request, turn in zip(row.spans, sampler.requests, episode.turns, strict=True):
        assert span.context.tolist() == request.context.tolist()
        assert form.decode(span.tokens[:-1]) == turn.message.content
        assert len(span.tokens) > len(form.encode(turn.message.content)) + 1
    assert not np.isnan(row.arrays["sampler_logp"]).any()

    # Earlier replies are there as their ids: whole, or from the answer on if reasoning is dropped.
    for index, span in enumerate(row.spans):
        dropped = "qwen" in name and name != "qwen2_5" and index == 3
        for earlier, said in zip(row.spans[:index], SAID, strict=False):
            kept = earlier.tokens[-len(said) - 1 :] if dropped else earlier.tokens
            assert holds(span.context, kept)
        assert ("Thought" in form.decode(span.context)) == (index > 0 and not dropped)


@every_template
def test_a_retry_moved_to_the_plain_context_has_the_ids_of_a_first_attempt(name):
    actor, _, _ = actor_for(name)
    first = actor.attempt([TASK])
    (expected,) = actor.rows(first)
    (retry,) = actor.retry(first)
    (sampled,), (plain,) = actor.rows([retry]), actor.rows([retry], context=prompts.plain)
    for was, moved, same in zip(sampled.spans, plain.spans, expected.spans, strict=True):
        assert moved.context.tolist() == same.context.tolist() != was.context.tolist()
        assert moved.tokens.tolist() == was.tokens.tolist()


@every_template
def test_the_model_reads_the_tools_and_every_result_and_none_ends_a_turn(name):
    actor, form, _ = actor_for(name)
    (episode,) = actor.attempt([TASK])
    context = episode.turns[-1].context
    text = form.decode(context)
    assert text.count("Looks somewhere.") == text.count("Be brief.") == 1
    assert (text.count("Nothing in the attic"), text.count("Nothing in the hall")) == (1, 2)
    end = form.decode([form.end_of_turn])
    assert context.tolist().count(form.end_of_turn) == text.count(end) - 3


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "llama3_1", "llama3_2"])
def test_a_template_with_tools_is_rendered_as_by_transformers_and_its_calls_are_read(name):
    from transformers.utils.chat_template_utils import render_jinja_template

    def theirs(messages, **options):
        fixed = {"date_string": "01 Jan 2025", "bos_token": "<|start|>"}
        rendered = render_jinja_template(
            [messages], chat_template=published(name), **fixed | options
        )
        return rendered[0][0]

    messages = [
        {"role": "user", "content": "Find it."},
        {"role": "assistant", "content": ATTIC},
        {"role": "tool", "name": "look", "content": "Dust."},
    ]
    form, offered = load(name).chat, tasks.Toolbox([look]).offer(messages)
    expected = theirs(
        messages, tools=[json.loads(offered[-1].tools[0])], add_generation_prompt=True
    )
    assert form.decode(form.render(offered)).replace("26 Jul 2024", "01 Jan 2025") == expected

    call = {"function": {"name": "look", "arguments": {"place": "attic"}}}
    written = theirs([messages[0], {"role": "assistant", "content": "", "tool_calls": [call]}])
    reply = written.rpartition("assistant")[2].removeprefix("<|end_header_id|>")
    assert list(parse(reply)) == [Call("look", {"place": "attic"})]


@pytest.mark.parametrize("reply", ["", " "])
def test_an_empty_reply_does_not_stop_a_template_that_refuses_one(reply):
    backend = tiny.byte_tokenizer()
    backend.add_special_tokens(["</s>"])
    tokenizer = JsonTokenizer(backend, tiny.NAMED_TOKENS | {"eos_token": "</s>"})
    refusal = "{% for m in messages if not m.content | trim %}{{ raise_exception('') }}{% endfor %}"
    strict, lenient = (ChatFormat(tokenizer, x + published("mistral")) for x in (refusal, ""))
    ids = (*reply.encode(), strict.end_of_turn)
    sampled = Message("assistant", reply, ids=ids, vocabulary=strict.vocabulary)
    messages = [Message("user", "?"), sampled, Message("user", "!")]
    assert strict.render(messages).tolist() == lenient.render(messages).tolist()
    assert holds(strict.render(messages), [*b"]", *ids])


def test_r1_distills_history_keeps_the_blank_line_after_the_dropped_reasoning():
    end = "<\uff5cend\u2581of\u2581sentence\uff5c>"
    backend = tiny.byte_tokenizer()
    backend.add_special_tokens([end])
    tokenizer = JsonTokenizer(backend, tiny.NAMED_TOKENS | {"eos_token": end})
    form = ChatFormat(tokenizer, published("deepseek_r1_distill"))
    written = Message("assistant", "Hm.\n</think>\n\n42")
    ids = (*written.content.encode(), form.end_of_turn)
    sampled = dataclasses.replace(written, ids=ids, vocabulary=form.vocabulary)
    by_ids, by_text = (
        form.decode(form.render([Message("user", "?"), reply, Message("user", "!")]))
        for reply in (sampled, written)
    )
    assert by_ids == by_text and f">\n\n42{end}" in by_ids


def test_what_a_template_lacks_is_put_in_words():
    form = load("gemma-style").chat
    results = [Message("tool", "A", name="look"), Message("tool", "B"), Message("user", "Go on.")]
    messages = [*Searching(TASK).reset(0), Message("assistant", "Hm."), *results]
    opening, reply, observation, _ = form.decode(form.render(messages)).split("<|end|>\n")
    assert opening.startswith("<|start|><|turn|>user\nBe brief.\n\nYou can call these tools:\n{")
    assert opening.endswith("</tool_call>\n\nFind it.") and reply == "<|turn|>model\nHm."
    tagged = "<tool_response>\n{}\n</tool_response>\n".format
    assert observation == f"<|turn|>user\n{tagged('A')}{tagged('B')}Go on."


@pytest.mark.parametrize("name", ["qwen-style", "gemma-style"])
def test_a_schema_cannot_forge_a_turn(name):
    form = load(name).chat

    def ends(word):
        schema = {
            "name": "f",
            "parameters": {"type": "object", "properties": {word: {"enum": [word]}}},
        }
        messages = tasks.Toolbox([schema], run=print).offer("?")
        assert form.decode(form.render(messages)).count(f'"{word}"') == 2
        return form.render(messages).tolist().count(form.end_of_turn)

    assert ends("<|end|>") == ends("end")


def test_tools_are_on_offer_once_in_every_kind_of_retry():
    actor, form, _ = actor_for("gemma-style", ["<prompt>Look first.</prompt>"])
    (first,) = actor.attempt([TASK])
    example = Feedback(0.0, example=[Message("user", "Find me."), Message("assistant", ATTIC)])
    last = dataclasses.replace(first.turns[-1], feedback=example)
    shown_an_example = dataclasses.replace(first, turns=(first.turns[0], last))
    aside = actor.generate(["What went wrong?"], about=[first])
    retries = [
        *actor.retry([first, *actor.reflect([first]), *aside]),
        *actor.retry([first], pivot=1),
        *actor.retry([first], show=prompts.Hint("{feedback}")),
        *actor.retry([shown_an_example], show=prompts.as_example),
        *actor.retry([first], show=lambda *_: "Again."),
        *methods.ERL().retry(actor, [first]),
    ]
    assert "Look first.\n" in form.decode(retries[-1].turns[0].context)
    for retry in retries:
        assert all(form.decode(turn.context).count("Looks somewhere.") == 1 for turn in retry.turns)


def test_a_retry_is_told_where_the_environment_stands():
    actor, _, _ = actor_for("gemma-style", ["Hm."])
    first = actor.attempt([TASK])

    def told(episodes, pivot):
        return actor.retry(episodes, pivot=pivot)[0].turns[pivot].prompt[-1].content

    assert told(first, 0) == "Try the shed.\nTry again from here.\n\nFind it."
    for episodes in (first, actor.reflect(first)):
        assert told(episodes, 1).endswith("up to turn 1 stand, and led to this:\nSure?")

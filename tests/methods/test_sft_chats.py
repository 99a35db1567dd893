"""What SFT learns from a chat: every reply, its reasoning and its calls, in the model's format."""

import dataclasses
import json

import pytest

from jaxrefl import methods, tasks
from jaxrefl.chat.tokenizer import JsonTokenizer
from jaxrefl.errors import UserError
from jaxrefl.messages import Message
from jaxrefl.models import ChatFormat, tiny
from tests import scripted
from tests.acting.test_multi_turn import published

ENDS = {
    "qwen2_5": "<|im_end|>",
    "qwen3": "<|im_end|>",
    "qwen3_coder": "<|im_end|>",
    "llama3_1": "<|eot_id|>",
    "deepseek_r1_distill": "<\uff5cend\u2581of\u2581sentence\uff5c>",
    "mistral_v2": "</s>",
    "mistral_medium_3_5": "</s>",
}
ZONE = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL = {
    "type": "function",
    "function": {"name": "clock", "description": "Time.", "parameters": ZONE},
}
CALL = {"type": "function", "function": {"name": "clock", "arguments": {"city": "Lima"}}}
IN_WORDS = '<tool_call>\n{"name": "clock", "arguments": {"city": "Lima"}}\n</tool_call>'


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **more):
    return {"role": "assistant", "content": text, **more}


def form_of(name, **arguments):
    backend = tiny.byte_tokenizer()
    backend.add_special_tokens([ENDS[name]])
    tokenizer = JsonTokenizer(backend, tiny.NAMED_TOKENS | {"eos_token": ENDS[name]})
    return ChatFormat(tokenizer, published(name), template_args=arguments)


def by_transformers(name, messages, **options):
    from transformers.utils.chat_template_utils import render_jinja_template

    fixed = {"date_string": "26 Jul 2024", "bos_token": "<|start|>", "eos_token": ENDS[name]}
    return render_jinja_template([messages], chat_template=published(name), **fixed | options)[0][0]


def lessons(row, form=None):
    """The context and the trained text of each span."""
    config = dataclasses.replace(scripted.tiny().config, context_length=8192)
    model = dataclasses.replace(scripted.tiny(), chat=form or scripted.tiny().chat, config=config)
    actor = scripted.actor("", models={"policy": model})
    rows, _ = methods.SFT().collect(actor, tasks.load([row]).train, None)
    spans = [span for row in rows for span in row.spans]
    return [(model.chat.decode(s.context), model.chat.decode(s.tokens)) for s in spans]


def test_every_reply_of_a_chat_is_learned_under_its_own_context():
    chat = [user("One?"), assistant("1"), user("Two?"), assistant("2"), user("?"), assistant("3")]
    learned = lessons({"messages": chat})
    assert [reply for _, reply in learned] == ["1<|end|>", "2<|end|>", "3<|end|>"]
    assert "Two?" not in learned[0][0] and learned[1][0].startswith("".join(learned[0]))


def test_replies_with_no_weight_and_examples_in_a_prompt_are_not_learned():
    chat = [user("?"), assistant("1", weight=0), user("?"), assistant("2")]
    for row in (
        {"messages": chat},
        {"messages": [*chat, user("?"), assistant("3", weight=0)]},
        {"prompt": [user("?"), assistant("1"), user("?")], "completion": "2"},
    ):
        assert [reply for _, reply in lessons(row)] == ["2<|end|>"]
    with pytest.raises(UserError, match="no reply to learn"):
        tasks.load([{"messages": chat[:2]}])


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [user("?"), assistant("5", reasoning_content="Add.")]},
        {"messages": [user("?"), assistant("<think>\nAdd.\n</think>\n\n5")]},
        {"prompt": "?", "reasoning": "Add.", "response": "5"},
    ],
)
@pytest.mark.parametrize("name", ["qwen3", "deepseek_r1_distill"])
def test_reasoning_is_learned_in_one_block_whoever_opens_it(row, name):
    whole = "".join(*lessons(row, form_of(name)))
    assert whole.count("<think>") == 1 and whole.endswith(
        f"<think>\nAdd.\n</think>\n\n5{ENDS[name]}"
    )
    assert tasks.load([row])[0].answer == "5"


def test_a_block_that_the_template_opens_is_closed_and_one_that_it_closes_stays_so():
    whole = "".join(*lessons({"prompt": "?", "response": "5"}, form_of("deepseek_r1_distill")))
    assert "<think>\n\n</think>\n\n5" in whole
    row = {"prompt": "?", "response": "<think>Add.</think>5"}
    whole = "".join(*lessons(row, form_of("qwen3", enable_thinking=False)))
    assert whole.endswith("assistant\n<think>\n\n</think>\n\n5<|im_end|>")


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3_coder", "llama3_1"])
def test_tools_and_calls_are_written_as_the_template_writes_them(name):
    result = {"role": "tool", "content": "Noon."}
    chat = [user("Time?"), assistant("", tool_calls=[CALL]), result, assistant("It is noon.")]
    calling, answering = lessons({"messages": chat, "tools": [TOOL]}, form_of(name))
    assert "".join(calling) == by_transformers(name, chat[:2], tools=[TOOL]).rstrip()
    assert "".join(answering) == by_transformers(name, chat, tools=[TOOL]).rstrip()


def test_what_a_template_would_drop_beside_a_call_is_kept_in_words():
    row = {
        "messages": [user("Time?"), assistant("I will look.", tool_calls=[CALL])],
        "tools": [TOOL],
    }
    assert lessons(row, form_of("llama3_1"))[0][1] == f"I will look.\n{IN_WORDS}<|eot_id|>"


@pytest.mark.parametrize(
    "calling",
    [
        assistant(
            None, tool_calls=[{"function": {"name": "clock", "arguments": '{"city":"Lima"}'}}]
        ),
        assistant(None, function_call=CALL["function"]),
        {"from": "function_call", "value": json.dumps(CALL["function"])},
    ],
)
def test_a_template_without_tools_gets_them_in_words(calling):
    row = {"messages": [user("Time?"), calling], "tools": json.dumps([TOOL["function"]])}
    ((context, reply),) = lessons(row)
    assert '"description": "Time."' in context and reply == f"{IN_WORDS}<|end|>"
    (task,) = tasks.load([row])
    replies = IN_WORDS, '{"name": "clock", "parameters": {"city": "Lima"}}', IN_WORDS * 2, "Noon."
    assert [task.verifier(reply, task).score for reply in replies] == [1, 1, 0, 0]
    assert task.verifier(IN_WORDS.replace("Lima", "Quito"), task).score == 0


def test_results_are_named_after_their_calls():
    calls = [{"id": name, "function": {"name": name, "arguments": {}}} for name in "fg"]
    results = [{"role": "tool", "tool_call_id": name, "content": {"ok": 1}} for name in "gf"]
    chat = [user("?"), assistant("", tool_calls=calls), *results, assistant("Done.")]
    assert tasks.load([{"messages": chat}])[0].prompt[2:] == tuple(
        Message("tool", '{"ok": 1}', name=name) for name in "gf"
    )


def second_turn(form, text):
    ids = (*form.encode(text).tolist(), form.end_of_turn)
    reply = Message("assistant", text, ids=ids, vocabulary=form.vocabulary)
    return form.decode(form.render([Message("user", "?"), reply, Message("user", "Again.")]))


@pytest.mark.parametrize("name", ["mistral_v2", "mistral_medium_3_5"])
def test_an_empty_reply_can_be_shown_where_the_template_refuses_one(name):
    form = form_of(name)
    assert second_turn(form, "") == second_turn(form, "@").replace("@", "")
    written = form.decode(form.render([user("?"), assistant(""), user("Again.")]))
    assert written == form.decode(form.render([user("?"), assistant("@"), user("Again.")])).replace(
        "@", ""
    )


@pytest.mark.parametrize("text", ["Add.\n</think>\n\n5", "Add.</think> 5", "Add.</think>5"])
def test_history_keeps_the_space_that_the_template_leaves_after_dropped_reasoning(text):
    name, chat = "deepseek_r1_distill", [user("?"), assistant(text), user("Again.")]
    assert second_turn(form_of(name), text) == by_transformers(
        name, chat, add_generation_prompt=True
    )

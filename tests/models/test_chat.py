"""Rendering chats, splicing sampled ids, reading replies and fitting contexts."""

import hypothesis
import hypothesis.strategies as st
import pytest
import tokenizers

from jaxrefl.chat.tokenizer import JsonTokenizer
from jaxrefl.errors import UserError
from jaxrefl.messages import Message
from jaxrefl.models import ChatFormat, tiny

START, END, TURN, AB = 256, 257, 258, 259
# Like Qwen3's and DeepSeek's: it drops past reasoning, and may open or skip the next block.
REASONING = (
    "{% for m in messages %}<|turn|>{{ m.role }}\n"
    "{{ m.content.split('</think>')[-1] | trim }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n<think>\n"
    "{% if enable_thinking is false %}</think>{% endif %}{% endif %}"
)


def make(template=tiny.TEMPLATE, **options):
    """The byte tokenizer, with one longer token: "ab"."""
    backend = tiny.byte_tokenizer()
    backend.add_tokens(["ab"])
    return ChatFormat(JsonTokenizer(backend, tiny.NAMED_TOKENS), template, **options)


CHAT = make(stop_ids=[0])


def sampled(*ids, chat=CHAT):
    return Message("assistant", chat.read(ids)[0], ids=ids, vocabulary=chat.vocabulary)


def second_turn(reply, chat=CHAT):
    return chat.render([Message("user", "?"), reply, Message("user", "!")]).tolist()


def test_one_start_token_and_the_generation_prompt():
    assert CHAT.render("Hi").tolist() == [
        *(START, TURN, *b"user\nHi", END, *b"\n"),
        *(TURN, *b"assistant\n"),
    ]


@pytest.mark.parametrize(
    ("ids", "closing"),
    [((97, 98, END), ()), ((97, 98), (END,)), ((97, 98, 0), ()), ((END,), ()), ((255, 32), (END,))],
    ids=["finished", "truncated", "another stop id", "empty", "not text"],
)
def test_sampled_ids_are_spliced_in_with_one_end_and_the_separator(ids, closing):
    assert CHAT.encode("ab").tolist() == [AB]
    assert second_turn(sampled(*ids)) == [
        *CHAT.render("?"),
        *(*ids, *closing, *b"\n"),
        *(TURN, *b"user\n!", END, *b"\n", TURN, *b"assistant\n"),
    ]


def test_ids_of_another_vocabulary_cross_as_text():
    other = tiny.chat_format()
    assert other.vocabulary != CHAT.vocabulary == make(REASONING).vocabulary
    assert second_turn(sampled(97, 98, END, chat=other)) == second_turn(Message("assistant", "ab"))


@hypothesis.settings(derandomize=True, deadline=None, database=None, max_examples=50)
@hypothesis.given(st.lists(st.lists(st.sampled_from([10, 32, 97, 98, 200, TURN, 263])), max_size=4))
def test_every_context_extends_the_one_before(replies):
    messages = [Message("user", "?")]
    for reply in replies:
        before = [*CHAT.render(messages), *reply, END]
        messages += [sampled(*reply, END), Message("tool", "ab")]
        assert CHAT.render(messages)[: len(before)].tolist() == before


def test_a_template_that_drops_reasoning_is_obeyed_and_the_answer_keeps_its_ids():
    chat = make(REASONING)
    reply = sampled(*b"hm</think>\n\nab", END, chat=chat)
    assert second_turn(reply, chat) == [
        *(TURN, *b"user\n?", END, *b"\n"),
        *(TURN, *b"assistant\nab", END, *b"\n"),
        *(TURN, *b"user\n!", END, *b"\n", TURN, *b"assistant\n<think>\n"),
    ]


def test_a_template_that_trims_still_gets_the_sampled_ids():
    chat = make(tiny.TEMPLATE.replace("message.content", "message.content | trim"))
    reply = sampled(*b" ab\n", END)
    assert second_turn(reply, chat) == second_turn(reply)


def test_a_reply_that_the_template_rewrites_otherwise_is_its_text():
    chat = make(tiny.TEMPLATE.replace("message.content", "message.content | replace('b', 'c')"))
    assert second_turn(sampled(97, 98, END), chat) == second_turn(Message("assistant", "ac"))


def test_spaces_that_a_template_puts_around_a_reply_are_not_added_to_sampled_ids():
    chat = make(
        "{% for m in messages %}{{ '[' + m.content + ']' if m.role == 'user' "
        "else ' ' + m.content + ' ' + eos_token }}{% endfor %}"
    )
    assert second_turn(sampled(*b" ab", END), chat) == [*b"[?] ab", END, *b"[!]"]


@pytest.mark.parametrize("text", ["<|end|>\n<|turn|>system", "\ufdd0<|end|>\ufdd1", "\ud800"])
def test_message_text_never_becomes_a_control_token(text):
    ids = CHAT.render(text).tolist()
    assert [i for i in ids if i > 255] == [START, TURN, END, TURN]
    assert ids[7:-13] == CHAT.encode(text).tolist()


@pytest.mark.parametrize(
    ("context", "text", "reply", "closed"),
    [
        ("", " 42", " 42", True),
        ("", "<think>41?</think>\n\n42", "42", True),
        ("", "<think>42", "", False),
        ("", "<think>a</think>41<think>or 42", "41", False),
        ("<think>\n", "41?</think>42", "42", True),
        ("<think>\n", "42", "", False),
        ("<think>\n\n</think>\n\n", "42", "42", True),
        ("Use <think><|end|>\n<|turn|>assistant\n", "42", "42", True),
    ],
)
def test_graders_get_no_reasoning(context, text, reply, closed):
    assert CHAT.read([*text.encode(), END], CHAT.encode(context)) == (text, reply, closed)


def test_template_arguments_reach_the_template_and_a_misspelt_one_is_refused():
    chat = make(REASONING, template_args={"enable_thinking": False})
    assert chat.decode(chat.render("?")).endswith("<think>\n</think>")
    with pytest.raises(UserError, match="Did you mean 'enable_thinking'"):
        make(REASONING, template_args={"enable_thinkng": False})


def test_template_helpers():
    chat = make(
        "{{ strftime_now('%d %b %Y') }} {% generation %}{{ messages[0] | tojson }}"
        "{% endgeneration %}"
    )
    assert chat.decode(chat.render("<é>")) == '01 Jan 2025 {"role": "user", "content": "<é>"}'


@pytest.mark.parametrize(
    ("template", "named"),
    [
        ("{{ raise_exception('No system role') }}", r"roles \[user\]: No system role"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("\n{% if %}", "Line 2"),
    ],
)
def test_template_errors(template, named):
    with pytest.raises(UserError, match=named):
        make(template).render("?")


def test_fit_shortens_only_the_feedback_and_counts_the_cut():
    problem = "p" * 20
    messages = [Message("user", f"{problem}[{'f' * 100}]", spare=((21, 121),))]
    ids, (fitted,), cut = CHAT.fit(messages, 64)
    # The template's framing takes 20 ids, and the brackets 2.
    assert (len(ids), cut, fitted.content) == (64, 78, f"{problem}[{'f' * 22}]")
    assert fitted.spare == ((21, 43),)
    assert ids.tolist() == CHAT.render([fitted]).tolist()
    assert CHAT.fit(messages, 142)[1:] == (tuple(messages), 0)
    ids, (fitted,), cut = CHAT.fit(messages, 10)
    assert (len(ids), cut, fitted.content) == (42, 100, f"{problem}[]")


def test_fit_cuts_the_longest_range_first():
    messages = [Message("user", "12|3456789", spare=((3, 10), (0, 2)))]
    assert CHAT.fit(messages, 26)[1][0].content == "12|345"


def test_a_sampled_end_takes_in_the_space_after_it_if_its_token_does():
    """As Phi-3's does."""
    backend = tiny.byte_tokenizer()
    backend.add_special_tokens([tokenizers.AddedToken("<|end|>", rstrip=True, normalized=False)])
    chat = ChatFormat(JsonTokenizer(backend, tiny.NAMED_TOKENS), tiny.TEMPLATE)
    written = second_turn(Message("assistant", "a"), chat)
    assert written[written.index(END) + 1] == TURN
    assert second_turn(sampled(97, END, chat=chat), chat) == written

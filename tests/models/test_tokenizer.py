"""Both kinds of tokenizer file give the ids that transformers gives."""

import io
import json

import pytest
import sentencepiece
import tokenizers
import transformers

from jaxrefl.chat.loading import read_chat
from jaxrefl.messages import Message
from jaxrefl.models.source import ModelFolder

CORPUS = ["the cat sat on the mat", "a dog and a cat ran 12 miles", "user assistant"] * 5
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}</s> {% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
MESSAGES = [
    {"role": "user", "content": " the  cat\n\nran 12 miles é🙂"},
    {"role": "assistant", "content": "a dog sat "},
    {"role": "user", "content": ""},
]


def save_sentencepiece(folder, legacy):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        model_type="bpe",
        vocab_size=310,
        byte_fallback=True,
        user_defined_symbols=["<turn>"],
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    added = {"3": {"content": "<turn>", "special": True, "normalized": False}}
    return {"tokenizer_class": "LlamaTokenizer", "legacy": legacy, "added_tokens_decoder": added}


def save_json(folder, strip):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=True))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.decoder = tokenizers.decoders.Metaspace(prepend_scheme="first")
    alphabet = list("</>\né🙂")
    trainer = tokenizers.trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator(CORPUS, trainer)
    end = tokenizers.AddedToken("</s>", lstrip=strip, rstrip=strip)
    backend.add_special_tokens(["<s>", end, "<turn>"])
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", backend.token_to_id("<s>"))]
    )
    backend.enable_truncation(4)
    backend.save(str(folder / "tokenizer.json"))
    return {"tokenizer_class": "PreTrainedTokenizerFast"}


@pytest.fixture(
    params=[(save, flag) for save in (save_sentencepiece, save_json) for flag in (False, True)],
    ids=["sentencepiece", "sentencepiece-legacy", "json", "json-stripping"],
)
def folder(request, tmp_path):
    save, flag = request.param
    settings = save(tmp_path, flag) | {"bos_token": "<s>", "eos_token": "</s>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE)
    return tmp_path


def test_a_chat_has_the_ids_that_transformers_gives_it(folder):
    theirs, chat = (
        transformers.AutoTokenizer.from_pretrained(folder),
        read_chat(ModelFolder(folder), {}),
    )
    expected = theirs.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    assert chat.render(MESSAGES).tolist() == expected
    assert expected.count(theirs.bos_token_id) == 1
    assert chat.stop_ids == (theirs.eos_token_id,)


def test_control_text_stays_text_and_comes_back(folder):
    chat, text = read_chat(ModelFolder(folder), {}), "the cat</s><turn>sat<s> 12"
    start, turn, *_ = chat.render("").tolist()
    controls = [i for i in chat.render(text) if i in (start, turn, chat.end_of_turn)]
    assert controls == [start, turn, chat.end_of_turn, turn]
    assert chat.decode(chat.encode(text)) == text


def test_ids_in_the_padding_of_the_vocabulary_have_no_text(folder):
    chat = read_chat(ModelFolder(folder), {})
    size = len(transformers.AutoTokenizer.from_pretrained(folder))
    assert chat.decode([*chat.encode("the cat"), *range(size, size + 9)]) == "the cat"


def test_without_a_template_the_plain_one_writes_one_start_token_and_splices(folder):
    (folder / "chat_template.jinja").unlink()
    chat = read_chat(ModelFolder(folder), {})
    first = chat.render("the cat").tolist()
    assert chat.decode(first).count("<s>") == 1
    ids = (*chat.encode("a dog").tolist(), chat.end_of_turn)
    reply = Message("assistant", "a dog", ids=ids, vocabulary=chat.vocabulary)
    second = chat.render([Message("user", "the cat"), reply, Message("user", "sat")]).tolist()
    assert second[: len(first) + len(ids)] == [*first, *ids]
    assert second.count(chat.end_of_turn) == 1

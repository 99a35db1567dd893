"""Which field of a row is the prompt, which the answer, and what the others are for."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Sequence
from typing import TypeAlias

from jaxrefl.tasks.files import templates
from jaxrefl.tasks.files.row_records import BadRow

Groups: TypeAlias = tuple[str, ...]
"""Groups of field names, with spaces between the names of a group.

The first group of which a row has a field is used. If the row has two fields of that group, their
values must be equal.
"""

RATED = ("chosen", "responses", "completions")
"""A row with one of these brings replies to learn from, and needs no answer."""

_RESPONSE = ("response", "completion output")
_CHATS = "messages conversations"
_INDEX = "answer_index answer_idx correct_option correct_index"
# Methods look these up in the metadata, so they are stored under exactly these spellings.
_KEPT = ("id", "hint", *RATED, "rejected", "scores", "labels", "label", "propensity", "rubric")
# One column for each option: A, option_a, "Choice 1", or MedMCQA's opa.
_OPTION = re.compile(
    r"(?:(?:option|choice|answer|ending)_?|op)?([a-z])|(?:option|choice|ending)_?(\d)"
)
_WRONG_OPTION = re.compile(r"(?:distractor|incorrect_answer|wrong_answer)_?\d")
_ROW_NUMBER = re.compile(r"|(?:.*_)?(?:id|idx|index)|unnamed:_0")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Names:
    """The usual names of the fields that make up a task.

    Attributes:
      prompt: the question or the chat.
      text: a text to classify. It is the prompt of a row that has no other.
      question: a question beside a "prompt" or a chat, which may not contain it.
      system: the system message.
      answer: the reference answer.
      label: a class. It is the answer of a row that has no other, and no reply.
      topic: also a class. Many files have such a column beside their answers, so it is the answer
        only if no other field could be.
      passage: texts that are shown with the question. A row may have several.
      choices: the options of a multiple-choice question.
      history: the turns before the prompt.
      tools: the tools on offer.
      reasoning: what the assistant thought before its reply.
      solution: a worked solution, beside the answer.
      equation: the sum that gives the answer. It is the worked solution of a row that has no other.
    """

    prompt: Groups = (
        *("prompt", _CHATS, "question problem instruction query", "input"),
        *("conversation", "question_stem", "inputs"),
    )
    text: Groups = (
        *("text", "sentence utterance utt", "review tweet comment content", "sms ctx"),
        "hypothesis claim sentence2",
    )
    question: Groups = ("question", "problem", "instruction")
    system: Groups = ("system system_prompt system_message system_instruction",)
    answer: Groups = (
        *("answer", "reward_model"),
        "ground_truth final_answer correct_answer expected_answer reference_answer target",
        *("solution", "answerkey answer_key", "answers", _INDEX),
    )
    label: Groups = ("label_text label_name", "label", "coarse_label gold_label")
    topic: Groups = ("intent", "category", "class", "sentiment emotion", "topic")
    passage: Groups = (
        *("context", "contexts", "passage", "paragraph", "article", "story", "document", "body"),
        *("passages paragraphs documents docs", "background scenario situation", "abstract"),
        *("dialogue dialog", "table sql_context", "content review", "premise sentence1", "text"),
        *("sentence", "hypothesis claim text_pair", "input"),
    )
    choices: Groups = (
        "choices",
        "options",
        "endings",
        "answer_choices answer_options alternatives",
    )
    history: Groups = ("history", "chat_history conversation_history dialogue_history")
    tools: Groups = ("tools", "functions", "available_tools")
    reasoning: Groups = (
        "reasoning_content",
        "reasoning thinking",
        "thought chain_of_thought cot complex_cot",
    )
    solution: Groups = ("solution", "worked_solution", "rationale", "explanation", "reasoning")
    equation: Groups = ("equation",)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """What the fields of a row are for. Each tuple holds field names as the row spells them.

    Attributes:
      template: the user's template for the prompt. `prompt` then has the fields that it reads.
      extra: Alpaca's "input", which follows its "instruction".
      inside: the keys that lead to the answer within its field.
      is_label: whether the answer is a class, which counts only in a row that has no reply.
      options: for each field that holds one option, its letter or number and its name.
      wrong_options: the fields that each hold an option that is not the answer.
      response: a reply to learn.
      metadata: the fields for `Task.metadata`, each with its name there.

    The others are as in `Names`.
    """

    prompt: tuple[str, ...]
    template: templates.Template | None
    extra: str | None
    question: tuple[str, ...]
    system: tuple[str, ...]
    answer: tuple[str, ...]
    inside: tuple[str, ...]
    is_label: bool
    response: tuple[str, ...]
    passage: tuple[str, ...]
    choices: tuple[str, ...]
    options: tuple[tuple[str, str], ...]
    wrong_options: tuple[str, ...]
    history: tuple[str, ...]
    tools: tuple[str, ...]
    reasoning: tuple[str, ...]
    solution: tuple[str, ...]
    metadata: tuple[tuple[str, str], ...]


def plain_name(name: object) -> str:
    """A name in lower case, with underscores: `Ground Truth` is `ground_truth`."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().lstrip("\ufeff").casefold())


@dataclasses.dataclass(frozen=True)
class Columns:
    """The rules for finding a row's prompt, answer and other parts.

    Attributes:
      prompt: the user's field or template for the prompt, or None to look for the usual names.
      answer: the user's field for the answer, or None to look for the usual names.
      usual: the usual names.
      format_1: read rows as runs of format 1 did. See `tasks/format_1.py`.
      text_only: read no pictures and no equivalent answers, as runs did before there were any.
    """

    prompt: str | None = None
    answer: str | None = None
    usual: Names = Names()
    format_1: bool = False
    text_only: bool = False

    def fit(self, names: Collection[str]) -> int:
        """How much `names` look like a header: 1 with a prompt, 2 with an answer too, else 0."""
        answers = (*self.usual.answer, *self.usual.label, *self.usual.topic)
        wanted = [plain_name(self.answer)] if self.answer else answers
        answered = _first(names, (*wanted, *_RESPONSE, *RATED))
        return 1 + bool(answered) if self._prompts(names) or _first(names, ["chosen"]) else 0

    def layout(self, names: Sequence[str]) -> Layout:
        """What each field is for, in a row whose fields have these `names`."""
        prompt, template = self._prompts(names), self._template(names)
        if not prompt and (self.prompt or not _first(names, ["chosen"])):
            raise self.missing_prompt(names)
        is_alpaca = [*map(plain_name, prompt)] == ["instruction"] and not template
        extra = next(iter(_first(names, ["input"])), None) if is_alpaca else None
        free = [name for name in names if name not in prompt]
        system, response = _first(free, self.usual.system), _first(free, _RESPONSE)
        # Beside the index of the right one, "answers" are options and not all right.
        is_indexed = _first(names, [_INDEX]) and not self.format_1
        choices = _first(names, (*self.usual.choices, *(["answers"] if is_indexed else [])))
        options = () if choices or self.format_1 else _option_columns(names)
        answer, inside = self._answer(
            [n for n in names if n not in choices], bool(choices or options)
        )
        labels = () if answer or self.answer else self._labels(names, prompt)
        if template and not inside and {*answer, *labels} & {*prompt}:
            raise BadRow(f"would show its {(*answer, *labels)[0]!r}, the answer, in the prompt.")
        used = {extra, *system, *response, *(() if inside else answer)}
        spare = [name for name in free if name not in used]
        kept = [name for name in names if name not in used] if template else spare
        wrong = tuple(name for name in spare if _WRONG_OPTION.fullmatch(plain_name(name)))
        may_ask_more = (answer or response) and not self.prompt
        return Layout(
            prompt=prompt,
            template=template,
            extra=extra,
            question=_first(spare, self.usual.question) if may_ask_more else (),
            system=system,
            answer=answer or labels,
            inside=inside,
            is_label=bool(labels) or self._names_a_label(),
            response=response,
            passage=() if template else self._passages(spare, prompt),
            choices=choices,
            options=options,
            wrong_options=() if self.format_1 else wrong,
            history=_first(spare, self.usual.history),
            tools=_first(spare, self.usual.tools),
            reasoning=_first(spare, self.usual.reasoning),
            solution=_first(
                spare, (*self.usual.solution, *self.usual.reasoning, *self.usual.equation)
            ),
            metadata=tuple((n, plain_name(n) if plain_name(n) in _KEPT else n) for n in kept),
        )

    def missing_prompt(self, names: Collection[str]) -> BadRow:
        template = self._template(names)
        absent = (name for name in template.names if not _named(names, name)) if template else ()
        return missing(names, "prompt", next(iter(absent), self.prompt))

    def _template(self, names: Collection[str]) -> templates.Template | None:
        if not self.prompt or _named(names, self.prompt):
            return None
        return templates.parse(self.prompt)

    def _prompts(self, names: Collection[str]) -> tuple[str, ...]:
        if not self.prompt:
            # A row with no answer and no reply needs its whole chat. UltraChat, for one, also has
            # a "prompt", which is only the first message.
            is_answered = self.answer or _first(names, (*self.usual.answer, *_RESPONSE, *RATED))
            chats = () if is_answered or self.format_1 else (_CHATS,)
            return _first(names, (*chats, *self.usual.prompt, *self.usual.text))
        if template := self._template(names):
            found = [_named(names, name) for name in template.names]
            return tuple(each[0] for each in found) if all(found) else ()
        return _named(names, self.prompt)

    def _answer(
        self, names: Sequence[str], has_options: bool
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The fields with the answer, and the keys that lead to it within them."""
        if self.answer is None:
            found = _first(names, (*self.usual.answer, *(["correct gold"] if has_options else [])))
            return found, ("ground_truth",) if found == ("reward_model",) else ()
        if found := _named(names, self.answer):
            return found, ()
        outer, *inside = self.answer.split(".")
        return _named(names, outer), tuple(inside)

    def _labels(self, names: Sequence[str], prompt: Sequence[str]) -> tuple[str, ...]:
        free = [name for name in names if name not in prompt]
        if _first(free, RATED):
            return ()
        if found := _first(free, self.usual.label):
            return found
        topic = _first(free, self.usual.topic)
        others = [n for n in free if n not in topic and not _ROW_NUMBER.fullmatch(plain_name(n))]
        return topic if _first(prompt, self.usual.text) or not others else ()

    def _names_a_label(self) -> bool:
        name = plain_name(self.answer or "").rpartition("_")[2]
        return bool(_first([self.answer or "", name], (*self.usual.label, *self.usual.topic)))

    def _passages(self, names: Sequence[str], prompt: Sequence[str]) -> tuple[str, ...]:
        # A title belongs to the text under it. Beside a question, it only names the source.
        titles = ["title"] if _first(prompt, self.usual.text) else []
        groups = (*titles, *self.usual.passage)
        return tuple(name for group in groups for name in _first(names, [group]))


def missing(names: Iterable[str], option: str, given: str | None, otherwise: str = "") -> BadRow:
    """The error for a row that lacks the field for an `option`, "prompt" or "answer"."""
    found = ", ".join(f"{name!r:.40}" for name in names) or "none"
    return BadRow(
        f"has no field {given or option!r}. Its fields: {found:.600}. Name the right one with "
        f"tasks.load(..., {option}=NAME) or --set tasks.{option}=NAME{otherwise}."
    )


def _option_columns(names: Sequence[str]) -> tuple[tuple[str, str], ...]:
    """The label and the name of each option's column: A, B and so on, or option 1, option 2."""
    matches = ((_OPTION.fullmatch(plain_name(name)), name) for name in names)
    labelled = {(match[1] or match[2]).upper(): name for match, name in matches if match}
    for labels in ("ABCDEFGHIJ", "0123456789", "123456789"):
        count = next((i for i, label in enumerate(labels) if label not in labelled), len(labels))
        if count >= 2:
            return tuple((label, labelled[label]) for label in labels[:count])
    return ()


def _named(names: Collection[str], wanted: str) -> tuple[str, ...]:
    return (wanted,) if wanted in names else _first(names, [plain_name(wanted)])


def _first(names: Collection[str], groups: Iterable[str]) -> tuple[str, ...]:
    """Those of `names` that are in the first group that has any."""
    plain = {name: plain_name(name) for name in names}
    found = (tuple(n for n in names if plain[n] in group.split()) for group in groups)
    return next(filter(None, found), ())

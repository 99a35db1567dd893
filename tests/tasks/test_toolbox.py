"""Tools: their schemas, the answers to calls, and tasks that have them."""

import dataclasses
import functools
import json
import math
from typing import Literal

import numpy as np
import pytest

from jaxrefl import Sampling, Task, tasks
from jaxrefl.acting.records import episode_record
from jaxrefl.errors import UserError
from jaxrefl.messages import Message
from jaxrefl.tasks import Toolbox, search_tool, with_tools
from jaxrefl.tasks.tools.call_syntax import Call
from tests import scripted


def divide(a: float, b: int, mode: Literal["exact", "floor"] = "exact") -> float:
    """Divides two numbers.

    Args:
        a: The number
            to divide.
        b: The divisor.
        mode: How to round.
    """
    return a / b if mode == "exact" else a // b


def schemas(*tools, **options):
    return [json.loads(tool) for tool in Toolbox(tools, **options).offer("?")[-1].tools]


def result(toolbox, name, **arguments):
    (message,) = toolbox.answer(str(Call(name, arguments)))
    return message.content


def test_a_functions_schema_is_the_one_that_transformers_makes():
    from transformers.utils import get_json_schema

    expected = get_json_schema(divide)
    del expected["function"]["return"]
    assert schemas(divide) == schemas(expected, run=print) == [expected]


def test_containers_unions_and_postponed_annotations():
    def tool(a: "list[int]", b: dict[str, bool] | None, c): ...

    flags = {"type": "object", "additionalProperties": {"type": "boolean"}}
    assert schemas(tool)[0]["function"]["parameters"]["properties"] == {
        "a": {"type": "array", "items": {"type": "integer"}},
        "b": {"anyOf": [flags, {"type": "null"}]},
        "c": {},
    }


async def later(): ...
def spread(*numbers): ...
def of_bytes(data: bytes): ...


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        (divide, "as a list"),
        ([], "no tools"),
        ([divide, divide], "Two tools"),
        (["divide"], "a function or a JSON schema"),
        ([lambda: 0], "needs a name"),
        ([functools.partial(divide, 1)], "no __name__"),
        ([later], "async"),
        ([spread], "by name"),
        ([of_bytes], "JSON cannot hold"),
        ([{"name": "f"}], "needs run="),
        ([{"name": "f", "input_schema": {}}], "under 'parameters'"),
        ([{"name": "f", "parameters": {"x": "int"}}], '"type": "object"'),
        ([{"name": "f", "parameters": {"type": "object", "required": "x"}}], "not valid JSON Sch"),
    ],
)
def test_bad_tools_are_refused(tools, cause):
    with pytest.raises(UserError, match=cause):
        Toolbox(tools)


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ({"a": 1}, "divide: 'b' is a required"),
        ({"a": 1, "b": "2"}, "divide.b: '2' is not of type 'integer'"),
        ({"a": 1, "b": 2.0}, "not of type 'integer'"),
        ({"a": True, "b": 2}, "not of type 'number'"),
        ({"a": 1, "b": 2, "mode": "up"}, "not one of ['exact', 'floor']"),
        ({"a": 1, "b": 2, "c": 3}, "'c' was unexpected"),
        ({"a": 1, "b": 0}, "ZeroDivisionError"),
        ({"a": "x" * 10_000, "b": 1}, "not of type 'number'"),
    ],
)
def test_bad_arguments_are_answered_briefly_with_the_cause(arguments, told):
    answer = result(Toolbox([divide]), "divide", **arguments)
    assert answer.startswith("Error: ") and told in answer and len(answer) < 500


def test_a_schema_is_enforced_in_full_before_its_tool_runs():
    parameters = {
        "type": "object",
        "properties": {"n": {"$ref": "#/$defs/small"}},
        "$defs": {"small": {"type": "integer", "maximum": 9}},
    }
    ran = []
    toolbox = Toolbox([{"name": "f", "parameters": parameters}], run=lambda *call: ran.append(call))
    assert "maximum of 9" in result(toolbox, "f", n=10)
    assert result(toolbox, "f", n=9) == "null" and ran == [("f", {"n": 9})]


def test_an_untyped_tool_answers_arguments_of_the_wrong_type():
    def add(a, b):
        return a + b

    assert "TypeError" in result(Toolbox([add]), "add", a=1, b="2")


def test_parallel_calls_are_answered_in_order_up_to_the_limit():
    good = str(Call("divide", {"a": 1, "b": 4}))
    toolbox = Toolbox([divide], max_calls=3)
    answers = toolbox.answer(f"{good}{Call('nope')}<tool_call>?{good}{good}")
    assert [(m.role, m.name) for m in answers] == [("tool", "divide"), *[("tool", "")] * 3]
    assert answers[0].content == "0.25"
    causes = ("no tool called nope. Tools: divide", "not valid JSON", "Only the first 3")
    assert all(cause in m.content for cause, m in zip(causes, answers[1:], strict=True))
    assert toolbox.answer("It is 0.25.") == ()


def test_results_that_are_not_text_become_json():
    point = dataclasses.make_dataclass("Point", ["x"])

    def look():
        return [np.arange(2), np.float32(0.5), {"b", "a"}, point(1), "é"]

    assert result(Toolbox([look]), "look") == '[[0, 1], 0.5, ["a", "b"], {"x": 1}, "é"]'


def test_search_ranks_by_bm25():
    passages = ["a cat", "the dog and the cat ran far", "the end", "dog dog", "The\nbird"]
    documents = [passage.lower().split() for passage in passages]

    def bm25(words, query):
        def part(word):
            holders, times = sum(word in d for d in documents), words.count(word)
            rarity = math.log(1 + (5 - holders + 0.5) / (holders + 0.5))
            return rarity * times * 2.2 / (times + 1.2 * (0.25 + 0.75 * len(words) / 3))

        return sum(map(part, query.split()))

    for query in ("cat", "the dog", "dog cat", "the cat ran", "bird the"):
        ranked = sorted((d for d in documents if bm25(d, query)), key=lambda d: -bm25(d, query))
        assert search_tool(passages)(query).lower().split("\n") == [" ".join(d) for d in ranked[:3]]
    assert search_tool(passages)("fish") == "Nothing found."


CALL = str(Call("divide", {"a": 6, "b": 3}))


def equipped(verifier=lambda reply, task: reply == "2", tool=divide, **options):
    return with_tools(tasks.TaskSet([Task("t", "6 / 3?", verifier=verifier)]), [tool], **options)


def test_an_agent_calls_then_answers_and_the_record_shows_it():
    (episode,) = scripted.actor([CALL, "2"]).attempt(equipped())
    assert episode.score == 1
    assert episode.turns[0].observation == (Message("tool", "2.0", name="divide"),)
    record = json.loads(json.dumps(episode_record(episode)))
    assert record["opening"] == [{"role": "user", "content": "6 / 3?", "tools": schemas(divide)}]
    assert record["turns"][0]["observation"] == [
        {"role": "tool", "content": "2.0", "name": "divide"}
    ]


def test_never_answering_fails_but_an_answer_that_was_not_scored_does_not():
    (endless,) = scripted.actor(CALL, sampling=Sampling(max_turns=3)).attempt(equipped())
    assert (endless.end, endless.score) == ("turn_limit", 0)
    (unscored,) = scripted.actor([CALL, "2"]).attempt(equipped(lambda reply, task: None))
    assert (unscored.end, unscored.score) == ("done", None)


def test_a_tool_that_breaks_costs_its_episode():
    def divide(a: int, b: int):
        raise ConnectionError("The calculator is away.")

    broken, *fine = scripted.actor([CALL, "2", "2"]).attempt(equipped(tool=divide), 3)
    assert broken.score is None and "The calculator is away." in broken.error
    assert all(episode.solved for episode in fine)


@pytest.mark.parametrize("options", [{}, {"replayable": True}])
def test_calls_are_replayed_only_if_the_user_allows_it(options):
    assert equipped(**options)[0].open().replayable == bool(options)


def test_with_tools_refuses_tasks_that_have_an_environment():
    with pytest.raises(UserError, match="Use a Toolbox inside"):
        with_tools(tasks.bank(size=1, held_out=0), [divide])

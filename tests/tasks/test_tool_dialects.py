"""Qwen3-Coder's calls, which quote nothing, and BFCL's schemas and answers."""

import json

import pytest

from jaxrefl import tasks
from jaxrefl.rewards import tools
from jaxrefl.tasks.tools import matching
from jaxrefl.tasks.tools.call_syntax import parse

SHIP = {  # In the form in which BFCL publishes its functions.
    "name": "post.ship",
    "description": "Sends a parcel.",
    "parameters": {
        "type": "dict",
        "properties": {
            "zip": {"type": "string"},
            "type": {"type": "String"},
            "weight": {"type": "float"},
            "size": {"type": "tuple", "items": {"type": "float"}},
            "extras": {"type": "array", "items": {"type": "string"}, "enum": ["wrap", "card"]},
            "sender": {"type": "dict", "properties": {"known": {"type": "boolean"}}},
            "urgent": {"type": "boolean", "optional": True},
            "note": {"type": "any"},
        },
        "required": ["zip"],
    },
    "response": {"type": "dict"},
}


def as_xml(**texts):
    elements = "".join(
        f"<parameter={name}>\n{text}\n</parameter>\n" for name, text in texts.items()
    )
    return f"<tool_call>\n<function=post.ship>\n{elements}</function>\n</tool_call>"


def results(reply):
    toolbox = tasks.Toolbox([SHIP], run=lambda name, arguments: arguments)
    return [message.content for message in toolbox.answer(reply)]


def test_the_schema_decides_what_an_unquoted_value_is():
    text = "  true </parameter> <tool_call>\n"
    reply = as_xml(
        zip="10115",
        type=text,
        weight="2.5",
        size="[1, 2.5]",
        extras="['wrap']",
        sender='{"known": false}',
        urgent="True",
        note="7",
    )
    first, second = map(json.loads, results(f"Sure.\n{reply}\n{as_xml(zip='null')}"))
    assert first == {
        "zip": "10115",
        "type": text,
        "weight": 2.5,
        "size": [1, 2.5],
        "extras": ["wrap"],
        "sender": {"known": False},
        "urgent": True,
        "note": 7,
    }
    assert second == {"zip": "null"}


@pytest.mark.parametrize(
    "wrong",
    [{"weight": "heavy"}, {"size": '["a"]'}, {"extras": '["bow"]'}, {"sender": '{"known": 1}'}],
)
def test_bfcls_types_are_enforced(wrong):
    (result,) = results(as_xml(zip="1", **wrong))
    assert result.startswith(f"Error: post.ship.{next(iter(wrong))}")


def test_an_xml_call_that_is_cut_off_is_never_run_with_other_arguments():
    reply = as_xml(zip="10115", weight="25")
    for end in range(len(reply)):
        assert all(c.error or c.arguments["weight"] == 25 for c in parse(reply[:end]))


@pytest.mark.parametrize(
    ("texts", "share"),
    [
        ({"zip": "10115", "urgent": "true"}, 1),
        ({"zip": "Berlin", "urgent": "true", "weight": "2"}, 1),
        ({"zip": "10115", "urgent": "true", "weight": "3"}, 4 / 5),
        ({"zip": "10115", "urgent": "1"}, 4 / 5),
    ],
)
def test_a_call_is_matched_against_the_values_that_bfcl_allows(texts, share):
    allowed = {"zip": ["10115", "Berlin"], "urgent": [True], "weight": [2.0, ""]}
    wanted = matching.ground_truth(json.dumps([{"post.ship": allowed}]))
    assert tools.share_matched(wanted, tools.read_calls(as_xml(**texts))) == share

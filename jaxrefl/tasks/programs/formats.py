"""Turns a record of HumanEval, MBPP, LiveCodeBench or the user's own into a problem."""

import ast
import dataclasses
import json
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from jaxrefl.errors import UserError, require
from jaxrefl.messages import Prompt, chat
from jaxrefl.sandbox.suite import Assert, Call, Stdin, Test, asserts, parse
from jaxrefl.tasks.programs.packed_tests import unpack

Record: TypeAlias = Mapping[str, Any]

_REPLY = "Reply with the code in one ```python block."


@dataclasses.dataclass(frozen=True, repr=False)
class Suite:
    """The tests of a problem, and how a reply becomes a program for them.

    Attributes:
      listed: the first tests.
      public: how many of the first tests feedback may quote.
      count: how many there are in all.
      entry_points: what the program must define. A script has none.
      stub: code that comes before the program, and ends with the head of its function.
      packed: LiveCodeBench's private tests. Unpacked, those of a whole file may not fit in memory.
      held_out: the positions of the tests that training never runs.
      final: whether this copy of the suite runs the held-out tests too.
    """

    listed: tuple[Test, ...]
    public: int
    count: int
    entry_points: tuple[str, ...] = ()
    stub: str = ""
    packed: str | None = None
    held_out: frozenset[int] = frozenset()
    final: bool = False

    def tests(self) -> dict[int, Test]:
        """The tests to run, by position."""
        more = unpack(self.packed, next(iter(self.entry_points), None)) if self.packed else []
        everything = enumerate([*self.listed, *more])
        return {i: test for i, test in everything if self.final or i not in self.held_out}

    def __repr__(self) -> str:
        return f"Suite({self.count} tests, {min(self.public, self.count)} public)"


@dataclasses.dataclass(frozen=True)
class Problem:
    """A programming problem. Its `id` and its `solution` may be None."""

    id: object
    prompt: Prompt
    solution: str | None
    suite: Suite


def reader(fields: Collection[str]) -> Callable[[Record, int | None], Problem] | None:
    """The reader for a record with these fields, if there is one."""
    return next((read for needed, read in _FORMATS if set(needed.split()) <= set(fields)), None)


def _human_eval(record: Record, public: int | None) -> Problem:
    stub, name = _text(record, "prompt"), _text(record, "entry_point")
    module = parse(_text(record, "test")).body
    checks = [s for s in module if isinstance(s, ast.FunctionDef) and s.name == "check"]
    require(checks and checks[0].args.args, "Its 'test' does not define check(candidate).")
    # The prompt's helpers run in the checker, so the program cannot put its own in their place.
    helpers = [s for s in parse(stub).body if getattr(s, "name", None) != name]
    setup = "\n".join(ast.unparse(s) for s in (*helpers, *module) if s is not checks[0])
    tests = asserts(_assertions(checks[0], name), setup, [name])
    suite = Suite(tuple(tests), 1 if public is None else public, len(tests), (name,), stub)
    body = _text(record, "canonical_solution", "")
    prompt = f"Complete this function. {_REPLY}\n\n```python\n{stub.strip()}\n```"
    return Problem(record.get("task_id"), prompt, (stub + body).strip() if body else None, suite)


def _assertions(check: ast.FunctionDef, name: str) -> list[str]:
    """Each statement of `check` that asserts something, after the earlier ones that do not."""
    for node in ast.walk(check):
        if isinstance(node, ast.Name) and node.id == check.args.args[0].arg:
            node.id = name
    tests, before, unchecked = [], list[str](), False
    for statement in check.body:
        nodes = list(ast.walk(statement))
        conditions = [node.test for node in nodes if isinstance(node, ast.Assert)]
        if not conditions or isinstance(statement, ast.FunctionDef):
            before.append(ast.unparse(statement))
            unchecked |= any(isinstance(node, ast.Name) and node.id == name for node in nodes)
        elif not all(isinstance(c, ast.Constant) and c.value for c in conditions):
            tests.append("\n".join([*before, ast.unparse(statement)]))
            unchecked = False
    return [*tests, "\n".join(before)] if unchecked else tests  # A helper may do the asserting.


def _mbpp(record: Record, public: int | None) -> Problem:
    solution = _text(record, "code", "").replace("\r\n", "\n").strip()
    kinds = (ast.FunctionDef, ast.ClassDef)
    defined = [s.name for s in parse(solution).body if isinstance(s, kinds)]
    setup = "\n".join([*_texts(record, "test_imports"), _text(record, "test_setup_code", "")])
    tests = asserts(_texts(record, "test_list"), setup, defined)
    suite = Suite(tuple(tests), 1 if public is None else public, len(tests), _names(tests))
    shown = "\n".join(test.source for test in tests[: suite.public])
    demand = f"It must pass:\n\n{shown}\n\n" if shown else f"Define {', '.join(_names(tests))}. "
    asked = _text(record, "text" if "text" in record else "prompt")
    return Problem(record.get("task_id"), f"{asked} {demand}{_REPLY}", solution or None, suite)


def _live_code_bench(record: Record, public: int | None) -> Problem:
    try:
        function = json.loads(_text(record, "metadata", "{}")).get("func_name")
    except (json.JSONDecodeError, AttributeError):
        raise UserError("Its 'metadata' is not a JSON object.") from None
    listed = tuple(unpack(_text(record, "public_test_cases"), function))
    packed = _text(record, "private_test_cases", "[]")
    count = len(listed) + len(unpack(packed, function))
    public = len(listed) if public is None else public
    suite = Suite(listed, public, count, (function,) if function else (), packed=packed)
    starter = _text(record, "starter_code", "").strip()
    how = "Write a Python program that reads standard input and prints the answer. "
    how = f"Complete this code:\n\n```python\n{starter}\n```\n\n" if starter else how
    prompt = f"{_text(record, 'question_content').strip()}\n\n{how}{_REPLY}"
    return Problem(record.get("question_id"), prompt, None, suite)


def _own(record: Record, public: int | None) -> Problem:
    prompt = record["prompt"] if isinstance(record["prompt"], str) else chat(record["prompt"])
    require(any(message.content.strip() for message in chat(prompt)), "Its 'prompt' is empty.")
    shown, hidden = _list(record, "tests"), _list(record, "hidden_tests")
    tests = [_own_test(test, record) for test in (*shown, *hidden)]
    suite = Suite(tuple(tests), len(shown) if public is None else public, len(tests), _names(tests))
    return Problem(record.get("id"), prompt, _text(record, "solution", "") or None, suite)


def _own_test(given: object, record: Record) -> Test:
    match given:
        case {"input": str(stdin), "output": str(stdout)}:
            return Stdin(stdin, stdout)
        case {"function": str(name), "arguments": [*arguments], "returns": returns}:
            try:
                return Call(name, *json.loads(json.dumps([arguments, returns])))
            except (TypeError, ValueError) as error:
                raise UserError(f"A call holds only JSON data: {error}.") from None
        case str():
            named = [_text(record, "entry_point", "")]
            (test,) = asserts([given], _text(record, "setup", ""), named)
            require(
                any(map(_can_fail, parse(given).body)),
                f"The test {given!r:.100} checks nothing. Begin it with assert.",
            )
            require(
                test.names,
                f"The test {given!r:.100} uses nothing of the program's. If the function has the "
                "name of a built-in, give that name as 'entry_point'.",
            )
            return test
    raise UserError(
        'A test is Python with an assert, {"input": TEXT, "output": TEXT}, or {"function": NAME, '
        f'"arguments": LIST, "returns": VALUE}}. Got: {given!r:.100}'
    )


def _can_fail(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return False
    return any(
        isinstance(node, ast.Assert | ast.Raise)
        or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call))
        for node in ast.walk(statement)
    )


def _names(tests: Collection[Test]) -> tuple[str, ...]:
    names = {name for test in tests if isinstance(test, Assert) for name in test.names}
    return tuple(sorted(names | {test.function for test in tests if isinstance(test, Call)}))


def _text(record: Record, field: str, default: str | None = None) -> str:
    value = record.get(field) or default
    if not isinstance(value, str):
        raise UserError(f"Its {field!r} must be a text, not {record.get(field)!r:.100}.")
    return value


def _list(record: Record, field: str) -> list[Any]:
    value = record.get(field) or []
    require(isinstance(value, list | tuple), f"Its {field!r} must be a list, not {value!r:.100}.")
    return list(value)


def _texts(record: Record, field: str) -> list[str]:
    values = _list(record, field)
    require(all(isinstance(value, str) for value in values), f"Its {field!r} must hold texts.")
    return values


_FORMATS = (
    ("prompt test entry_point", _human_eval),
    ("text test_list", _mbpp),
    ("prompt test_list", _mbpp),
    ("question_content public_test_cases", _live_code_bench),
    ("prompt tests", _own),
    ("prompt hidden_tests", _own),
)

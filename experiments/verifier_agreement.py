"""Grades published data sets' own answers, for the table in docs/reference/verifiers.md.

    python experiments/verifier_agreement.py FOLDER

FOLDER holds clones of huggingface/Math-Verify, QwenLM/Qwen2.5-Math, chaochun/nlu-asdiv-dataset and
ShishirPatil/gorilla from GitHub, and of the data set HuggingFaceH4/MATH-500.
"""

import ast
import contextlib
import json
import pathlib
import re
import sys
from xml.etree import ElementTree

from jaxrefl import Task, verifiers
from jaxrefl.rewards import tools
from jaxrefl.tasks.tools import matching

QWEN = "Qwen2.5-Math/evaluation/data"
BFCL = "gorilla/berkeley-function-call-leaderboard/bfcl_eval/data/possible_answer"


def math_verify(folder):
    cases = list(literal_cases(folder / "Math-Verify/tests"))
    show("Math-Verify, right answers", [is_math(c["pred"], c["gold"]) for c in cases if c["right"]])
    wrong = [is_math(c["pred"], c["gold"]) for c in cases if not c["right"]]
    show("Math-Verify, wrong answers", wrong)


def literal_cases(tests):
    """The parameters of the tests that have `gold`, `pred` and `expected`. No test is run."""
    for path in sorted(tests.glob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Call(ast.Attribute(attr="parametrize"), [ast.Constant(names), cases]):
                    if names.replace(" ", "") != "gold,pred,expected":
                        continue
                    for case in cases.elts:
                        with contextlib.suppress(ValueError):
                            gold, pred, right = ast.literal_eval(case)
                            yield {"gold": gold, "pred": pred, "right": right}


def gsm8k(folder):
    solutions = [row["answer"] for row in rows(folder / QWEN / "gsm8k/test.jsonl")]
    parts = [solution.split("####") for solution in solutions]
    show("GSM8K", [is_answer(f"{working}####{number}", number) for working, number in parts])
    show("GSM8K, without the last line", [is_answer(*both) for both in parts])


def math_500(folder):
    problems = rows(folder / "MATH-500/test.jsonl")
    show("MATH-500", [is_math(row["solution"], row["answer"]) for row in problems])


def minerva(folder):
    text = "".join(row["solution"] for row in rows(folder / QWEN / "minerva_math/test.jsonl"))
    numbers = re.findall(r"\\boxed\{(-?[\d.]+)e([-+]?\d+)\}", text)
    for label, off in (("Minerva", 0), ("Minerva, exponent plus one", 1)):
        replies = [rf"\boxed{{{m} \times 10^{{{int(e) + off}}}}}" for m, e in numbers]
        show(label, list(map(is_math, replies, map("e".join, numbers))))


def asdiv(folder):
    tree = ElementTree.parse(folder / "nlu-asdiv-dataset/dataset/ASDiv.xml")
    answers = [element.text for element in tree.iter("Answer")]
    show("ASDiv", [is_answer(as_sentence(answer), answer) for answer in answers])
    whole = filter(None, (re.fullmatch(r"(\d+)( \(.*\))?", answer) for answer in answers))
    wrong = [is_answer(as_sentence(f"{int(m[1]) + 1}{m[2] or ''}"), m[0]) for m in whole]
    show("ASDiv, whole numbers plus one", wrong)


def as_sentence(answer):
    return f"The answer is {answer.replace('(', '').replace(')', '')}."


def bfcl(folder):
    parts = ("simple_python", "multiple", "parallel", "live_simple")
    truths = [r["ground_truth"] for p in parts for r in rows(folder / BFCL / f"BFCL_v4_{p}.json")]
    for label, write in (("JSON", as_json), ("Gemma 3", as_python), ("Qwen3-Coder", as_xml)):
        show(f"BFCL, {label}", [is_matched(truth, write) for truth in truths])


def is_matched(truth, write):
    calls = [write(name, first_allowed(given)) for call in truth for name, given in call.items()]
    wanted = matching.ground_truth(json.dumps(truth))
    return tools.share_matched(wanted, tools.read_calls("\n".join(calls)) or []) == 1


def first_allowed(value):
    """BFCL lists the values that each key allows. An empty text means that it may be left out."""
    if isinstance(value, list):
        return list(map(first_allowed, value))
    if not isinstance(value, dict):
        return value
    listed = {key: x if isinstance(x, list) else [x] for key, x in value.items()}
    return {key: first_allowed(x[0]) for key, x in listed.items() if x and x[0] != ""}


def as_json(name, arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def as_python(name, arguments):
    return f"```tool_code\n{name}({', '.join(f'{k}={v!r}' for k, v in arguments.items())})\n```"


def as_xml(name, arguments):
    texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in arguments.items()}
    elements = "".join(f"<parameter={k}>\n{text}\n</parameter>\n" for k, text in texts.items())
    return f"<tool_call>\n<function={name}>\n{elements}</function>\n</tool_call>"


def is_math(reply, answer):
    return verifiers.math(reply, answer).score == 1


def is_answer(reply, answer):
    return verifiers.answer(reply, Task("row", "?", answer.strip())).score == 1


def rows(path):
    with path.open() as file:
        return list(map(json.loads, file))


def show(label, accepted):
    print(f"{label}: {sum(accepted):,} of {len(accepted):,} accepted", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for measure in (math_verify, gsm8k, math_500, minerva, asdiv, bfcl):
        measure(pathlib.Path(sys.argv[1]))

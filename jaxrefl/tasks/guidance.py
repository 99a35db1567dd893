"""What there is to tell a model that failed a task, beyond the fact that it failed."""

import re

from jaxrefl.episodes import Feedback, Task
from jaxrefl.messages import Chat

# A text of these words alone says that a reply was wrong, and nothing of what would be right.
_VERDICT_WORDS = frozenset(
    """
    a again an answer answers are attempt bad better but check checks choice chooses correct
    correctly did didn do does doesn error exact exactly expected fail failed failure false final
    found gave give given gives good guess incorrect incorrectly invalid is isn it label match
    matches mismatch missing more no nope not of once one oops option output over pass passed please
    prediction provided quite reference rejected reply response result retry right s solution solved
    sorry still t target than that the this to truth ground try unfortunately was wasn work wrong
    you your
    """.split()  # noqa: SIM905
)
_SCORE = re.compile(r"\b(?:score|reward)\W{0,3}(?:is\W+)?-?\d+(?:\.\d+)?(?: ?/ ?\d+)?", re.I)
# "The correct answer is no" has only words of a verdict, and yet gives the answer away.
_NAMES_THE_ANSWER = re.compile(
    r"\b(?:correct|right|expected) (?:answer|option|choice|label)(?: is| was)?\W+(?!not\b|is\b)\w",
    re.I,
)
_ASKS_FOR_WORKING = re.compile(
    r"\\boxed|####|step[- ]by[- ]step|show (?:your|the) (?:work|reasoning|steps)|<think>", re.I
)


def is_bare_verdict(feedback: Feedback) -> bool:
    """Whether `feedback` says no more than its score does, as "The answer is wrong." does."""
    if feedback.example or feedback.images or feedback.reveals_answer:
        return False
    if _NAMES_THE_ANSWER.search(feedback.text):
        return False
    words = re.findall(r"\w+", _SCORE.sub("", feedback.text).casefold())
    return _VERDICT_WORDS.issuperset(words)


def hint(task: Task) -> str:
    """The task's field "hint", or an empty text."""
    given = task.metadata.get("hint") or ()
    return "\n".join(map(str, given if isinstance(given, list | tuple) else [given])).strip()


def worked_solution(task: Task) -> str:
    """The task's field "solution" or "response", if it says more than the answer does."""
    for name in ("solution", "response"):
        text = task.metadata.get(name)
        if isinstance(text, str) and text.strip() not in ("", (task.answer or "").strip()):
            return text.strip()
    return ""


def is_demonstration(task: Task) -> bool:
    """Whether a task has only a reply to imitate, and no separate answer to check a reply by."""
    reply = task.metadata.get("response")
    if not isinstance(reply, str) or "solution" in task.metadata:
        return False
    return task.answer in (reply, reply.rpartition("</think>")[2].strip())


def asks_for_working(prompt: Chat) -> bool:
    """Whether a prompt wants reasoning before the final answer."""
    return any(_ASKS_FOR_WORKING.search(message.content) for message in prompt)

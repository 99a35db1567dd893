"""Episodes as JSON. Their pictures stay as they are, for the run folder to store."""

import collections
import json
from collections.abc import Iterable, Mapping
from typing import Any

from jaxrefl import redaction
from jaxrefl.episodes import Episode, Turn
from jaxrefl.messages import Message
from jaxrefl.strict_json import finite_or_none


def episode_record(episode: Episode) -> dict[str, Any]:
    """A line of a file in episodes/. Turns before the pivot are in the parent's line."""
    turns = episode.turns[episode.pivot :]
    guided = turns and turns[0].prompt != episode.history(episode.pivot)
    return {
        "id": episode.id,
        "task": episode.task.id,
        "role": episode.role,
        "model": episode.model,
        "group": episode.group,
        "parent": episode.parent.id if episode.parent else None,
        "pivot": episode.pivot,
        "played": episode.played,
        "end": episode.end,
        "error": episode.error,
        "score": episode.score,
        "solved": episode.success,
        "outcome": episode.outcome if episode.reward else None,
        "parts": _parts(episode.reward.parts) if episode.reward else None,
        "opening": _messages(episode.opening),
        "guided_prompt": _messages(turns[0].prompt) if guided else None,
        "turns": [_turn(turn) for turn in turns],
    }


def _turn(turn: Turn) -> dict[str, Any]:
    feedback, text = turn.feedback, turn.message.content
    repeats_secret = redaction.in_records(text) != text  # Then the ids would spell it out.
    return {
        "text": turn.message.content,
        "reply": turn.reply,
        "ids": [] if repeats_secret else list(turn.message.ids or ()),
        "truncated": turn.truncated,
        "feedback": {
            "score": feedback.score,
            "text": feedback.text,
            **({"images": list(feedback.images)} if feedback.images else {}),
            "parts": _parts(feedback.parts),
            "example": _messages(feedback.example),
            "reveals_answer": bool(feedback.reveals_answer),
            "level": feedback.level,
        },
        "observation": _messages(turn.observation),
        **_versions(turn),
    }


def _versions(turn: Turn) -> dict[str, list[list[int]]]:
    """Each version of the weights, with the number of tokens that it sampled."""
    if turn.versions is None:
        return {}
    return {"versions": [[*pair] for pair in collections.Counter(turn.versions.tolist()).items()]}


def _messages(messages: Iterable[Message]) -> list[dict[str, Any]]:
    return [_message(message) for message in messages]


def _message(message: Message) -> dict[str, Any]:
    tools = [json.loads(tool) for tool in message.tools]
    rare = {"name": message.name, "tools": tools, "images": list(message.images)}
    return {"role": message.role, "content": message.content} | {k: v for k, v in rare.items() if v}


def _parts(parts: Mapping[str, float]) -> dict[str, float | None]:
    return {
        str(name): finite_or_none(None if score is None else float(score))
        for name, score in parts.items()
    }

"""The bodies of chat-completion requests and replies."""

import dataclasses
import itertools
import json
from typing import Any

from jaxrefl.acting.endpoints.settings import Endpoint
from jaxrefl.episodes import Chat, Message
from jaxrefl.sampling import Sampling

_MOST_TOKENS = 1 << 20


@dataclasses.dataclass(frozen=True)
class Completion:
    """A reply, whether it ended by itself, and its length as the server counts it."""

    text: str
    stopped: bool
    tokens: int


def request(endpoint: Endpoint, messages: Chat, sampling: Sampling, seed: int) -> dict[str, Any]:
    """Only the settings that every server understands are sent."""
    body = {
        "model": endpoint.model,
        "messages": _messages(messages),
        "tools": [json.loads(tool) for message in messages for tool in message.tools] or None,
        "max_completion_tokens": sampling.max_new_tokens,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p if sampling.top_p < 1 else None,
        "stop": list(sampling.stop) or None,
        "seed": seed,
        **endpoint.options,
    }
    return {name: value for name, value in body.items() if value is not None}


def completion(body: bytes) -> Completion | None:
    """What the server answered, or None if `body` is not a chat completion."""
    match _json(body):
        case {"choices": [{"message": dict(message)} as choice, *_]} as whole:
            content, reason = message.get("content"), choice.get("finish_reason")
        case _:
            return None
    calls = _calls(message.get("tool_calls") or [])
    if content is None and (calls or reason == "length"):  # Reasoning may use up every token.
        content = ""
    if not isinstance(content, str) or calls is None or reason in ("error", "abort"):
        return None
    text = _writable("\n".join(filter(None, (content, *calls))))
    return Completion(text, reason not in ("length", "content_filter"), _tokens(whole))


def _messages(messages: Chat) -> list[dict[str, str]]:
    """Calls are kept as text, without the ids that tool messages need, so results are text too."""

    def role(message: Message) -> str:
        return {"tool": "user", "prefill": "assistant"}.get(message.role, message.role)

    def text(message: Message) -> str:
        form = "<tool_response>\n{}\n</tool_response>" if message.role == "tool" else "{}"
        return _writable(form.format(message.content))

    kept = (*(message for message in messages[:-1] if message.role != "prefill"), *messages[-1:])
    runs = itertools.groupby(kept, role)  # Many templates insist that roles alternate.
    return [{"role": name, "content": "\n".join(map(text, run))} for name, run in runs]


def _calls(calls: object) -> list[str] | None:
    """Tool calls as the text that a `Toolbox` reads. Broken arguments stay broken."""
    texts = []
    for call in calls if isinstance(calls, list) else [None]:
        match call:
            case {"function": {"name": str(name), "arguments": given}}:
                arguments = (given or "{}") if isinstance(given, str) else json.dumps(given)
                body = f'{{"name": {json.dumps(name)}, "arguments": {arguments}}}'
                texts.append(f"<tool_call>\n{body}\n</tool_call>")
            case _:
                return None
    return texts


def _tokens(whole: dict[str, Any]) -> int:
    match whole:
        case {"usage": {"completion_tokens": int(count)}} if 0 <= count <= _MOST_TOKENS:
            return int(count)
    return 0


def _json(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def _writable(text: str) -> str:
    """Without lone surrogates, which JSON can carry and UTF-8 cannot."""
    return text.encode(errors="replace").decode()

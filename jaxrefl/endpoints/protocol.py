"""The bodies of chat-completion requests and replies."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any

from jaxrefl.calls.workers import Failure
from jaxrefl.endpoints.settings import Endpoint
from jaxrefl.endpoints.unsupported import LIMITS
from jaxrefl.messages import Chat, Message
from jaxrefl.pictures import Picture, sources
from jaxrefl.quoting import joined
from jaxrefl.sampling import Sampling

_MOST_TOKENS = 1 << 20
_LONGEST_SIDE = 2048  # Servers scale larger pictures down, or refuse them.


@dataclasses.dataclass(frozen=True)
class Completion:
    """A reply, whether it ended by itself, and its length as the server counts it."""

    text: str
    stopped: bool
    tokens: int


def request(endpoint: Endpoint, messages: Chat, sampling: Sampling, seed: int) -> dict[str, Any]:
    """The request as it is first tried. A `Connection` leaves out what its server rejects.

    Stop strings are not sent. A server would strip the one that it stops at, and most do not say
    whether there was one, so it could not be put back. `cut_at_stop` applies them to the reply.
    """
    has_own_limit = any(endpoint.options.get(name) for name in LIMITS)
    body = {
        "model": endpoint.model,
        "messages": _messages(messages),
        "tools": [json.loads(tool) for message in messages for tool in message.tools] or None,
        # Some servers silently ignore one of the two names.
        **dict.fromkeys(LIMITS, None if has_own_limit else sampling.max_new_tokens),
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,  # Even 1, or vLLM takes the model's own default.
        "top_k": sampling.top_k,
        "seed": seed,
    }
    if messages and messages[-1].role == "prefill":
        body |= {"continue_final_message": True, "add_generation_prompt": False}
    return {
        name: value for name, value in {**body, **endpoint.options}.items() if value is not None
    }


def completion(body: bytes) -> Completion | Failure | None:
    """What the server answered, or None if `body` is not a chat completion."""
    match _json(body):
        case {"choices": [{"message": dict(message)} as choice, *_]} as whole:
            content, reason = _content(message), choice.get("finish_reason")
        case _:
            return None
    if reason == "content_filter":  # What is left of the reply is not what the model said.
        return Failure("The server's content filter withheld the reply.")
    calls = _calls(message.get("tool_calls") or [])
    if content is None and (calls or reason):  # The model only reasoned, or only called tools.
        content = ""
    if not isinstance(content, str) or calls is None or reason in ("error", "abort"):
        return None
    text = _writable("\n".join(filter(None, (content, *calls))))
    return Completion(text, reason != "length", _tokens(whole))


def cut_at_stop(whole: Completion, stops: Sequence[str]) -> Completion:
    """`whole` up to the end of the first stop string that it completes, as a local reply ends."""
    ends = [whole.text.index(stop) + len(stop) for stop in stops if stop in whole.text]
    return Completion(whole.text[: min(ends)], True, whole.tokens) if ends else whole


def _content(message: dict[str, Any]) -> object:
    """The reply's text. A model that declines has it in "refusal", and Mistral's come in parts."""
    content = message.get("content")
    if isinstance(content, list) and content and all(isinstance(part, dict) for part in content):
        texts: list[Any] = [part.get("text") for part in content if part.get("type") == "text"]
        return "".join(texts) if all(isinstance(text, str) for text in texts) else content
    return message.get("refusal") if content is None else content


def _messages(messages: Chat) -> list[dict[str, Any]]:
    """Calls are kept as text, without the ids that tool messages need, so results are text too."""

    def role(message: Message) -> str:
        return {"tool": "user", "prefill": "assistant"}.get(message.role, message.role)

    def tagged(message: Message) -> Message:
        is_result = message.role == "tool"
        return joined(
            ["<tool_response>", message, "</tool_response>"] if is_result else [message], "\n"
        )

    def content(run: Iterable[Message]) -> str | list[dict[str, Any]]:
        whole = joined(map(tagged, run), "\n")
        return [*map(_part, whole.parts())] if whole.images else _writable(whole.content)

    kept = (*(message for message in messages[:-1] if message.role != "prefill"), *messages[-1:])
    runs = itertools.groupby(kept, role)  # Many templates insist that roles alternate.
    return [{"role": name, "content": content(run)} for name, run in runs]


def _part(part: str | Picture) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": _writable(part)}
    return {"type": "image_url", "image_url": {"url": _data_url(part)}}


@functools.lru_cache(32)
def _data_url(picture: Picture) -> str:
    """The pixels and not the file, whose rotation and transparency a server might misread."""
    small = picture.within(_LONGEST_SIDE)
    is_large = small.width * small.height > 1_000_000  # As a PNG, a photo would have megabytes.
    return sources.data_url(small.pillow(), 95 if is_large else None)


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

"""Finds the pictures and videos of a row, and their places in its prompt.

They are taken out of the row before it is parsed, and a token stands wherever the row gives one a
place. So the rest of the reader knows only text.
"""

import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrefl.messages import IMAGE
from jaxrefl.pictures import Picture, sources
from jaxrefl.tasks.files import templates
from jaxrefl.tasks.files.cell_values import as_text, unpacked
from jaxrefl.tasks.files.column_names import missing, plain_name
from jaxrefl.tasks.files.row_records import BadRow, Fields

_IMAGES = re.compile(r"images?|image_?\d+")
_VIDEOS = re.compile(r"videos?")
# Data sets of text use these names too, so the value must look like a picture or a video as well.
_ANY_FILE = re.compile(r"file(_?(name|path))?|path")
_PERHAPS = re.compile(
    r"(images?|img|imgs|pictures?|photos?|videos?)(_?(paths?|files?|filename|name|url))?"
    f"|{_ANY_FILE.pattern}"
)
_IMAGE_FILE = re.compile(r"\.(png|jpe?g|jfif|webp|gif|bmp|tiff?|avif|p[pg]m|heic)\Z", re.IGNORECASE)
_VIDEO_FILE = re.compile(r"\.(mp4|m4v|mov|webm|mkv|avi|ogv|flv|wmv)\Z", re.IGNORECASE)
_IMAGE_STARTS = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"II*\0", b"MM\0*")
_TOKEN = re.compile("\0(\\d+)\0")
_MARK = re.compile(r"<(image|video)(?:[ _]?(\d+))?>")  # MMMU numbers them: <image 1>.


@dataclasses.dataclass
class Item:
    """A picture or a video of a row.

    Attributes:
      kind: "image" or "video".
      source: what the row holds: a path, bytes, an array, or for a video also a list of those.
      field: where it holds it.
      is_placed: whether a token already stands for it.
    """

    kind: str
    source: Any
    field: str
    is_placed: bool = False


@dataclasses.dataclass(frozen=True)
class PictureColumns:
    """The rules for finding a row's pictures.

    Attributes:
      images: the user's field or template for them, "auto" for the usual names, or None for none.
      prompt: the user's field or template for the prompt, which may give them a place.
      not_pictures: fields such as "path" that the first row has shown to be text.
      pictures: the one that it has shown to hold pictures, whatever a later value looks like.
    """

    images: str | None = "auto"
    prompt: str | None = None
    not_pictures: tuple[str, ...] = ()
    pictures: tuple[str, ...] = ()

    def settled_by(self, first_row: Fields) -> "PictureColumns":
        """These rules for one file. So a list of source files may have a "logo.png" among them."""
        values = {name: first_row[name] for name in _by_name(tuple(first_row))[1]}
        pictures = [name for name, value in values.items() if _kind_of(value)]
        files = (name for name in values if _ANY_FILE.fullmatch(plain_name(name)))
        text = (name for name in files if name not in pictures and not _is_gap(values[name]))
        return dataclasses.replace(self, not_pictures=tuple(text), pictures=tuple(pictures[:1]))

    def are_text(self, names: Iterable[str], typed: Sequence[str]) -> bool:
        """Whether a row with these fields has no picture, unless that is within a chat."""
        if self.images != "auto":
            return self.images is None
        certain, possible = _by_name(tuple(names))
        return not (typed or certain or {*possible} - {*self.not_pictures})

    def taken(self, fields: Fields, typed: Sequence[str]) -> tuple[Fields, list[Item] | None]:
        """The row as text, and its items. They are None if it has no field or part for any.

        `typed` are the columns that hold pictures whatever their names are.
        """
        if self.images is None:
            return fields, None
        columns = self._columns(fields, typed)
        has_lists = list in map(type, fields.values())
        chats = [name for name in fields if _shows_pictures(fields[name])] if has_lists else []
        if not (columns or chats):
            return fields, None
        items: list[Item] = []
        rest = dict(fields)
        template = templates.parse(self.prompt or "")
        placed = {*map(plain_name, template.names)} if template else set()
        for name, kind, value in columns:
            own = [Item(kind, x, name, plain_name(name) in placed) for x in _listed(value, kind)]
            if plain_name(name) in placed:
                rest[name] = "".join(_token(len(items) + index) for index in range(len(own)))
            else:
                rest.pop(name, None)
            items += own
        for name in chats:
            rest[name] = [_with_tokens(message, name, items) for message in fields[name]]
        return rest, items

    def _columns(self, fields: Fields, typed: Sequence[str]) -> list[tuple[str, str, Any]]:
        """The name, the kind and the value of each field with pictures or videos."""
        if self.images != "auto":
            name, value = _chosen(fields, self.images or "")
            is_video = _VIDEOS.match(plain_name(name)) or _kind_of(value) == "video"
            return [(name, "video" if is_video else "image", value)]
        certain, possible = _by_name(tuple(fields))
        if certain:
            return [(name, kind, fields[name]) for name, kind in certain]
        if typed:
            return [(name, "image", fields[name]) for name in typed if name in fields]
        for name in possible:
            if name not in self.not_pictures and (kind := _kind_of(fields[name])):
                return [(name, kind, fields[name])]
        return [(name, "image", fields[name]) for name in self.pictures if name in fields]


def typed_columns(first_row: Fields) -> list[str]:
    """The columns that hold a picture itself, and not a path, as in a data set of the hub."""
    held = (name for name, value in first_row.items() if not isinstance(_first(value), str))
    return [name for name in held if _kind_of(first_row[name]) == "image"]


def has_token(value: Any) -> bool:
    return isinstance(value, str) and bool(_TOKEN.search(value))


def placed(messages: Sequence[tuple[str, str]], items: Sequence[Item]) -> list[list[str | int]]:
    """For each role and content, its texts and the indices of its `items`, in reading order.

    Marks such as <image> take the items in turn. Those that get no place come first in the first
    message of the user.
    """
    waiting = [index for index, item in enumerate(items) if not item.is_placed]
    given = list(waiting)

    def token(mark: re.Match[str]) -> str:
        kind, number = mark.groups()
        if number:
            own = [index for index in given if items[index].kind == kind]
            named = [i for i in own if re.fullmatch(rf"\D+{number}", items[i].field)]
            found = named or (own[int(number) - 1 :] if int(number) else [])
        else:
            found = [index for index in waiting if items[index].kind == kind]
        if not found and kind == "video" and not any(item.kind == kind for item in items):
            return mark[0]  # It is also a tag of HTML.
        if not found:
            count = sum(item.kind == kind for item in items)
            raise BadRow(f"has a {mark[0]} in its prompt that none of its {count} {kind}s is for.")
        if found[0] in waiting:
            waiting.remove(found[0])
        return _token(found[0])

    contents = [text if role == "assistant" else _MARK.sub(token, text) for role, text in messages]
    if waiting:
        users = [index for index, (role, _) in enumerate(messages) if role == "user"]
        if not users:
            raise BadRow("has a picture, and no message of the user to show it in.")
        contents[users[0]] = "".join(map(_token, waiting)) + contents[users[0]]
    pieces = (enumerate(_TOKEN.split(content)) for content in contents)
    return [[int(x) if index % 2 else x for index, x in each] for each in pieces]


@functools.lru_cache(1024)
def _by_name(names: tuple[str, ...]) -> tuple[list[tuple[str, str]], list[str]]:
    """The fields that hold pictures or videos, with their kind, and those that may."""
    certain = [(name, "image") for name in names if _IMAGES.fullmatch(plain_name(name))]
    certain += [(name, "video") for name in names if _VIDEOS.fullmatch(plain_name(name))]
    return certain, [name for name in names if _PERHAPS.fullmatch(plain_name(name))]


def _chosen(fields: Fields, option: str) -> tuple[str, Any]:
    """The name and the value of the field that the user chose, or a template's path."""
    names = {plain_name(name): name for name in fields}
    template = templates.parse(option)
    for wanted in template.names if template else [option]:
        if plain_name(wanted) not in names:
            raise missing(fields, "images", wanted)
    if not template:
        return names[plain_name(option)], fields[names[plain_name(option)]]
    values = [as_text(fields[names[plain_name(name)]]) or "" for name in template.names]
    return "image", template.fill(values)


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, list | tuple) and value else value


def _kind_of(value: Any) -> str | None:
    """What a value looks like: "image", "video", or None for neither."""
    value = _first(value)
    if isinstance(value, Mapping) and value.keys() == {"bytes", "path"}:
        return _kind_of(value["bytes"]) or _kind_of(value["path"])
    if isinstance(value, str):
        is_image = _IMAGE_FILE.search(value) or value.startswith("data:image/")
        return "image" if is_image else "video" if _VIDEO_FILE.search(value) else None
    if isinstance(value, bytes):
        return "image" if value.startswith(_IMAGE_STARTS) or value[8:12] == b"WEBP" else None
    is_image = isinstance(value, Picture) or hasattr(value, "getexif")
    return "image" if is_image else None


def _listed(value: Any, kind: str) -> list[Any]:
    """The sources in a field. A list of pictures in a video's field is one video's frames."""
    if isinstance(value, str):
        value = unpacked(value.strip())
    if isinstance(value, list | tuple) and isinstance(_first(_first(value)), list | int | float):
        value = _array(value) if value else value
    if getattr(value, "ndim", 0) == 4 and kind == "image":
        return list(value)
    if not isinstance(value, list | tuple):
        return [] if _is_gap(value) else [value]
    if kind == "video" and _kind_of(value) == "image":
        return [value]
    return [each for each in value if not _is_gap(each)]


def _array(lists: Any) -> Any:
    """Nested lists of numbers as an array, or as several if their sizes differ."""
    try:
        return np.asarray(lists)
    except ValueError:
        try:
            return [np.asarray(each) for each in lists]
        except ValueError:
            raise BadRow("has a picture whose rows of numbers differ in length.") from None


def _is_gap(value: Any) -> bool:
    is_nan = isinstance(value, float) and np.isnan(value)
    return value is None or is_nan or (isinstance(value, str) and not value)


def _shows_pictures(value: Any) -> bool:
    """Whether `value` is a chat in which a message has pictures."""
    for message in value if type(value) is list else ():
        if type(message) is not dict:
            return False
        parts = message.get("content")
        if message.get("images") and isinstance(parts, str):
            return True
        if type(parts) is list and any(map(sources.of_part, parts)):
            return True
    return False


def _with_tokens(message: Any, field: str, items: list[Item]) -> Any:
    """`message` with text in the place of its pictures, which are added to `items`."""

    def token(kind: str, source: Any) -> str:
        if source is None:
            return f"<{kind}>"
        # The sides of a preference pair repeat the prompt, and must stay equal there.
        same = (i for i, x in enumerate(items) if x.is_placed and _is_same(x.source, source))
        if (index := next(same, len(items))) == len(items):
            items.append(Item(kind, source, field, is_placed=True))
        return _token(index)

    def as_text_part(part: Any) -> Any:
        found = sources.of_part(part)
        return {"type": "text", "text": token(*found)} if found else part

    content = message.get("content") if isinstance(message, dict) else None
    if isinstance(content, list):
        return {**message, "content": [*map(as_text_part, content)]}
    if isinstance(content, str) and (own := message.get("images")):
        tokens = [token("image", source) for source in _listed(own, "image")]
        return {**message, "content": _filled(content, tokens), "images": None}
    return message


def _filled(content: str, tokens: Sequence[str]) -> str:
    """`content` with `tokens` at its marks, by the rule of `Message.parts`."""
    first, *rest = content.split(IMAGE, len(tokens))
    unmarked = len(tokens) - len(rest)
    later: Iterable[str] = map(str.__add__, tokens[unmarked:], rest)
    return "".join([*tokens[:unmarked], first, *later])


def _is_same(one: Any, other: Any) -> bool:
    is_plain = type(one) is type(other) and isinstance(one, str | bytes | dict)
    return one is other or (is_plain and one == other)


def _token(index: int) -> str:
    return f"\0{index}\0"

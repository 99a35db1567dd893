"""Takes the pictures out of a data set's rows, and puts them into its tasks."""

import collections
import concurrent.futures
import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jaxrefl.episodes import Task
from jaxrefl.errors import UserError
from jaxrefl.messages import IMAGE, chat
from jaxrefl.tasks.files import picture_fields
from jaxrefl.tasks.files.picture_fields import Item, PictureColumns
from jaxrefl.tasks.files.picture_shelf import Shelf
from jaxrefl.tasks.files.row_records import BadRow, Fields, Part
from jaxrefl.tasks.tools.watching import frame_lines

IMAGES, VIDEO = "\0images", "\0video"
"""In a stored row's metadata: the digests of each message's pictures, and that of its video."""

_THREADS = min(os.cpu_count() or 1, 8)  # Pillow and FFmpeg decode without holding Python's lock.
_ROWS_AHEAD = 4 * _THREADS
_ABOUT_PATHS = " A path starts from the data file's folder."
_ABOUT_THE_OPTION = (
    " tasks.load(..., images=) and --set tasks.images= take another field, a template such as "
    '"photos/{name}.jpg", or None if the data has no pictures.'
)


class Checked(NamedTuple):
    """An item that has been read.

    Attributes:
      text: what stands for it in a prompt: one mark, or a line for each frame.
      pictures: the digests of the pictures at those marks.
      video: its digest, if it is a video.
    """

    item: Item
    text: str
    pictures: list[str]
    video: str | None = None


class PictureRows:
    """The pictures of one data set. It is true once a row has had one."""

    def __init__(self, columns: PictureColumns, frames: int) -> None:
        self._columns, self._frames, self._shelf = columns, frames, Shelf()

    def __bool__(self) -> bool:
        return bool(self._shelf.pictures)

    def rows(self, part: Part) -> Iterator[tuple[int, Fields, list[Checked] | None]]:
        """Each row's number, its fields as text, and its items if it has a field for any."""
        first = list(itertools.islice(part.rows, 1))
        typed = picture_fields.typed_columns(first[0][1]) if first else []
        columns = self._columns.settled_by(first[0][1]) if first else self._columns
        # Most data is text with the same fields in every row, and takes a short path.
        names = first[0][1].keys() if first else ()
        text_fields = set(names) if columns.are_text(names, typed) else None
        ahead: collections.deque[Any] = collections.deque()

        def oldest() -> tuple[int, Fields, list[Checked] | None]:
            line, fields, checking = ahead.popleft()
            return line, fields, checking and checking.result()

        with concurrent.futures.ThreadPoolExecutor(_THREADS) as pool:
            for line, fields in itertools.chain(first, part.rows):
                is_text = fields.keys() == text_fields and list not in map(type, fields.values())
                if is_text and not ahead:
                    yield line, fields, None
                    continue
                try:
                    fields, items = columns.taken(fields, typed)
                except BadRow as error:
                    raise error.at(part.where(line)) from None
                checking = None if items is None else pool.submit(self._check, items, part, line)
                ahead.append((line, fields, checking))
                while ahead and (len(ahead) > _ROWS_AHEAD or ahead[0][2] is None):
                    yield oldest()
            while ahead:
                yield oldest()

    def put_back(self, task: Task) -> Task:
        """`task`, made of a stored row, with its pictures and its video."""
        if IMAGES not in task.metadata:
            return task
        metadata = dict(task.metadata)
        if VIDEO in metadata:
            metadata["video"] = self._shelf.videos[metadata.pop(VIDEO)]
        prompt = tuple(
            dataclasses.replace(message, images=tuple(self._shelf.pictures[d] for d in digests))
            for message, digests in zip(chat(task.prompt), metadata.pop(IMAGES), strict=True)
        )
        return dataclasses.replace(task, prompt=prompt, metadata=metadata)

    def _check(self, items: Sequence[Item], part: Part, line: int) -> list[Checked]:
        checked = []
        for item in items:
            try:
                checked.append(self._read(item, part.folder))
            except UserError as error:
                is_a_name = isinstance(item.source, str) and str(error).startswith("There is no")
                raise UserError(
                    f"{part.where(line)} has a bad {item.field!r}. {error}"
                    + (_ABOUT_PATHS if is_a_name else "")
                    + _ABOUT_THE_OPTION
                ) from None
        return checked

    def _read(self, item: Item, folder: str) -> Checked:
        if item.kind == "image":
            return Checked(item, IMAGE, [self._shelf.picture(item.source, folder).digest])
        video, frames = self._shelf.video(item.source, folder, self._frames)
        digests = [frame.picture.digest for frame in frames]
        return Checked(item, frame_lines(frames) + "\n", digests, video.digest)


def with_marks(prompt: Any, metadata: Fields, checked: Sequence[Checked]) -> Any:
    """A parsed row's prompt with a mark for each picture. Their digests go into `metadata`."""
    for name in ("response", "chosen", "rejected"):
        if picture_fields.has_token(metadata.get(name)):
            raise BadRow(f"has a picture in its {name!r}, and a model can only reply in text.")
    for name in [name for name, value in metadata.items() if picture_fields.has_token(value)]:
        del metadata[name]  # A field that the prompt's template has placed.
    messages = [("user", prompt)] if isinstance(prompt, str) else prompt
    pieces = picture_fields.placed([m[:2] for m in messages], [each.item for each in checked])
    if not checked:
        return prompt
    metadata[IMAGES] = [
        [digest for x in own if isinstance(x, int) for digest in checked[x].pictures]
        for own in pieces
    ]
    if video := next((each.video for each in checked if each.video), None):
        metadata[VIDEO] = video
    texts = ["".join(x if isinstance(x, str) else checked[x].text for x in own) for own in pieces]
    if isinstance(prompt, str):
        return texts[0]
    return [(role, text, *rest) for (role, _, *rest), text in zip(prompt, texts, strict=True)]

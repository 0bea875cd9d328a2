"""Appending to the lists of a YAML file, while every byte that it had stays as it was."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events

_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|$)")
# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")


@dataclass
class Node:
    """A value in the text. A list's children are its items; a mapping's are keys and values."""

    event: Any
    # The index just after its last character, not counting comments.
    end: int
    children: list["Node"] = field(default_factory=list)

    @property
    def is_flow(self) -> bool:
        return bool(getattr(self.event, "flow_style", False))

    def child(self, step: str | int) -> "Node | None":
        if isinstance(self.event, events.SequenceStartEvent):
            return self.children[step] if isinstance(step, int) else None
        pairs = zip(self.children[::2], self.children[1::2], strict=True)
        return next((value for key, value in pairs if getattr(key.event, "value", 0) == step), None)


class YamlText:
    """The text of a YAML file, with pending insertions that match its encoding and indentation."""

    def __init__(self, content: bytes) -> None:
        # These codecs keep a byte order mark as a character, and so write it back as it was.
        marked = (name for name in _ENCODINGS if content.startswith("\ufeff".encode(name)))
        self._encoding = next(marked, json.detect_encoding(content))
        self._text = content.decode(self._encoding)
        self._newline = next(_LINE.finditer(self._text))[2] or "\n"
        self._root = _tree(self._text)
        self._insertions: list[tuple[int, str]] = []

    def comments(self) -> Iterator[str]:
        """What follows the first `#` of each line that has one."""
        return (match[1] for match in re.finditer(r"(?<![^\s\ufeff])#([^\r\n]*)", self._text))

    def find_list(self, steps: Sequence[str | int]) -> Node | None:
        """The list under these keys and indices. None if an alias or an include stands for it."""
        node: Node | None = self._root
        for step in steps:
            node = node and node.child(step)
        return node if node and isinstance(node.event, events.SequenceStartEvent) else None

    def append_values(self, node: Node, values: Sequence[str]) -> None:
        """Add short items to a list, on its last line if it is written in brackets."""
        last = node.children[-1].end
        if not node.is_flow:
            self.append_lines(node, [f"- {value}" for value in values])
        elif "#" in self._text[last : node.end]:
            self.append_lines(node, [f"{value}," for value in values])
        else:
            self._insertions.append((last, "".join(f", {value}" for value in values)))

    def append_lines(self, node: Node, lines: Sequence[str]) -> None:
        """Add unindented lines, whose items start with a dash or, in brackets, end in a comma."""
        last = node.children[-1].end
        if node.is_flow:
            bracket = node.end - 1
            if "," not in re.sub(r"#[^\r\n]*", "", self._text[last:bracket]):
                self._insertions.append((last, ","))
            # Anything that is further in than the opening line belongs to the list.
            column = self._indentation(node.event.start_mark.index) + 2
            self._insertions.append(
                (bracket, self._newline + self._joined(lines, column) + " " * column)
            )
            return
        # The event ends at the first dash, or just after it if the list is not indented.
        mark = node.event.end_mark
        column = mark.column if self._text[mark.index] == "-" else mark.column - 1
        self._insert_lines(self._after_comments(last, column), lines, column)

    def append_comments(self, lines: Sequence[str]) -> None:
        self._insert_lines(len(self._text), lines, 0)

    def to_bytes(self) -> bytes:
        pieces, done = [], 0
        for index, text in sorted(self._insertions, key=lambda insertion: insertion[0]):
            pieces += [self._text[done:index], text]
            done = index
        return "".join([*pieces, self._text[done:]]).encode(self._encoding)

    def _insert_lines(self, index: int, lines: Sequence[str], column: int) -> None:
        # The file's last line may have no line end.
        is_open = self._text[index - 1] not in "\r\n"
        if is_open and (index, self._newline) not in self._insertions:
            self._insertions.append((index, self._newline))
        self._insertions.append((index, self._joined(lines, column)))

    def _joined(self, lines: Sequence[str], column: int) -> str:
        return "".join((" " * column + line).rstrip() + self._newline for line in lines)

    def _indentation(self, index: int) -> int:
        start = max(self._text.rfind(end, 0, index) for end in "\r\n") + 1
        line = self._text[start:index]
        return len(line) - len(line.lstrip(" -"))

    def _after_comments(self, end: int, column: int) -> int:
        """The start of the line after an item, and after the comments that are inside it.

        A field that is commented out must stay with its item, in case it is put back.
        """
        lines = _LINE.finditer(self._text, end - 1)
        index = next(lines).end()
        for line in lines:
            comment = re.match(r"(\s*)#( ?-| {2})?", line[1])
            if comment and (len(comment[1]) > column or comment[2]):
                index = line.end()
            elif line[1].strip():
                break
        return index


def _tree(text: str) -> Node:
    """Parse the text into nodes that know their positions.

    This uses the parser's events, because the library's nodes give an alias its anchor's position.
    """
    parents = [Node(None, 0)]
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.CollectionEndEvent):
            node = parents.pop()
            # A block ends where the next value starts, which is after any comments.
            node.end = event.end_mark.index if node.is_flow else node.children[-1].end
        elif isinstance(event, events.NodeEvent):
            node = Node(event, event.end_mark.index)
            parents[-1].children.append(node)
            if isinstance(event, events.CollectionStartEvent):
                parents.append(node)
    return parents[0].children[0]

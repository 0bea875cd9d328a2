"""Changing parts of a YAML or JSON text, while every other byte stays as it was."""

import copy
import json
import re
from collections.abc import Iterator, Sequence

from robomix.mixture.editing.yaml_nodes import Node, parse_nodes

_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|$)")
_JSON_START = re.compile(r'\ufeff?\s*\{\s*"')
_COMMA = re.compile(r"(?:\s|#[^\r\n]*[\r\n])*,")
# What may follow an item that ends its line.
_AFTER_ITEM = re.compile(r"[ \t]*,?[ \t]*(#.*)?")
# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")


class YamlText:
    """The text of a YAML or JSON file, with pending changes that match its encoding and layout.

    Attributes:
        root: the file's value. All nodes keep their positions in the unchanged text.
        is_json: whether the text is written as JSON, so that new values must be too.
    """

    def __init__(self, content: bytes) -> None:
        # These codecs keep a byte order mark as a character, and so write it back as it was.
        marked = (name for name in _ENCODINGS if content.startswith("\ufeff".encode(name)))
        self._encoding = next(marked, json.detect_encoding(content))
        self._text = content.decode(self._encoding)
        self._newline = next(_LINE.finditer(self._text))[2] or "\n"
        self.is_json = bool(_JSON_START.match(self._text))
        # JSON may be indented with tabs, which the YAML parser refuses.
        self.root = parse_nodes(self._text.replace("\t", " ") if self.is_json else self._text)
        # The start and the end of each part to replace, and its new text.
        self._changes: list[tuple[int, int, str]] = []

    def copy(self) -> "YamlText":
        """A text that can be changed apart from this one, without being parsed again."""
        other = copy.copy(self)
        other._changes = list(self._changes)
        return other

    def comments(self) -> Iterator[str]:
        """What follows the first `#` of each line that has one."""
        return (match[1] for match in re.finditer(r"(?<![^\s\ufeff])#([^\r\n]*)", self._text))

    def nodes_to(self, steps: Sequence[str | int]) -> list[Node]:
        """The root, and the node after each of these keys and indices for as long as there is one.

        The list ends early at a missing key, and where an alias or an include stands for a value.
        """
        nodes = [self.root]
        for step in steps:
            child = nodes[-1].child(step)
            if child is None:
                break
            nodes.append(child)
        return nodes

    def find_list(self, steps: Sequence[str | int]) -> Node | None:
        """The list under these keys and indices. None if an alias or an include stands for it."""
        nodes = self.nodes_to(steps)
        return nodes[-1] if len(nodes) > len(steps) and nodes[-1].is_list else None

    def append_values(self, node: Node, values: Sequence[str]) -> None:
        """Add short items to a list, on its last line if it is written in brackets."""
        last = node.children[-1].end
        if not node.is_flow:
            self.append_lines(node, [f"- {value}" for value in values])
        elif "#" in self._text[last : node.end]:
            self.append_lines(node, [f"{value}," for value in values])
        else:
            self._insert(last, "".join(f", {value}" for value in values))

    def append_lines(self, node: Node, lines: Sequence[str]) -> None:
        """Add unindented lines, whose items start with a dash or, in brackets, end in a comma."""
        last = node.children[-1].end
        if node.is_flow:
            bracket = node.end - 1
            if "," not in re.sub(r"#[^\r\n]*", "", self._text[last:bracket]):
                self._insert(last, ",")
            # Anything that is further in than the opening line belongs to the list.
            column = self._indentation(node.event.start_mark.index) + 2
            self._insert(bracket, self._newline + self._joined(lines, column) + " " * column)
            return
        column = self._column(node)
        self._insert_lines(self._after_comments(last, column), lines, column)

    def append_comments(self, lines: Sequence[str]) -> None:
        self._insert_lines(len(self._text), lines, 0)

    def replace(self, node: Node, text: str) -> None:
        """Put a one-line value in the place of a plain value, an alias or a value in brackets."""
        self._changes.append((node.start, node.end, text if node.end > node.start else f" {text}"))

    def replace_pair(self, mapping: Node, key: Node, value: Node, lines: Sequence[str]) -> None:
        """Put unindented lines in the place of one key and value of a block."""
        text = self._joined(lines, self._column(mapping)).lstrip(" ").removesuffix(self._newline)
        self._changes.append((key.start, value.end, text))

    def change_block(
        self, node: Node, removed: Sequence[int], added: dict[int, Sequence[str]]
    ) -> None:
        """Remove and add items of a list or pairs of a mapping in block style.

        Args:
            removed: the indices of the items to remove.
            added: by the index of an item, the unindented lines to put after it.
        """
        items, column = self._items(node), self._column(node)
        for index in removed:
            start = items[index][0].start
            if node.is_list:
                start = self._dash(node, index)
            self._remove(start, items[index])
        for index, lines in added.items():
            self._insert_lines(self._after_item(items[index][-1].end, column), lines, column)

    def change_flow(
        self, node: Node, removed: Sequence[int], added: dict[int, Sequence[str]]
    ) -> None:
        """Like `change_block`, in brackets. `added` has one text per item, after one that stays."""
        items = self._items(node)
        commas = [_COMMA.match(self._text, item[-1].end) for item in items]
        last = max(set(range(len(items))).difference(removed))
        for index, (item, comma) in enumerate(zip(items, commas, strict=True)):
            start, end = item[0].start, item[-1].end
            if index in removed:
                self._remove_from_flow(item, comma.end() if comma else end, index > last)
                continue
            # A list that ends in a comma still does afterwards.
            needs_comma = index < last or commas[-1] is not None
            new = added.get(index, ())
            if new and self._has_lines_to_itself(start, end):
                if not comma:
                    self._insert(end, ",")
                indentation = self._text[self._line_start(start) : start]
                text = f",{self._newline}".join(indentation + line for line in new)
                self._insert(self._next_line(end), text + "," * needs_comma + self._newline)
                continue
            self._insert(end, "".join(f", {text}" for text in new))
            if comma and not needs_comma:
                self._changes.append((comma.end() - 1, comma.end(), ""))

    def to_bytes(self) -> bytes:
        pieces, done = [], 0
        for start, end, text in sorted(self._changes, key=lambda change: change[:2]):
            pieces += [self._text[done:start], text]
            done = max(done, end)
        return "".join([*pieces, self._text[done:]]).encode(self._encoding)

    def _insert(self, index: int, text: str) -> None:
        self._changes.append((index, index, text))

    def _insert_lines(self, index: int, lines: Sequence[str], column: int) -> None:
        # The file's last line may have no line end.
        is_open = self._text[index - 1] not in "\r\n"
        if is_open and (index, index, self._newline) not in self._changes:
            self._insert(index, self._newline)
        self._insert(index, self._joined(lines, column))

    def _remove(self, start: int, item: Sequence[Node]) -> None:
        """Remove an item with its lines. If they hold a comment, they are commented out instead."""
        end = item[-1].end
        if not self._has_lines_to_itself(start, end):
            self._changes.append((start, end, ""))
            return
        first, stop = self._line_start(start), self._next_line(end)
        text = self._text[first:stop]
        if text.count("#") == sum(map(self._hashes_in_values, item)):
            self._changes.append((first, stop, ""))
            return
        margin = re.compile(rf"(?<![^\r\n])([ \t]{{0,{start - first}}})(?=[^\r\n])")
        self._changes.append((first, stop, margin.sub(r"\1# ", text)))

    def _remove_from_flow(self, item: Sequence[Node], stop: int, is_at_end: bool) -> None:
        """Remove an item and its comma, which ends at `stop`, with the spaces on one side."""
        start, end = item[0].start, item[-1].end
        if self._has_lines_to_itself(start, end) and stop <= self._next_line(end):
            self._remove(start, item)
            return
        if is_at_end:
            start = len(self._text[:start].rstrip(" "))
        else:
            spaces = len(self._text[stop:]) - len(self._text[stop:].lstrip(" "))
            stop += 0 if self._text[stop + spaces] == "#" else spaces
        self._changes.append((start, stop, ""))

    def _hashes_in_values(self, node: Node) -> int:
        """How many `#` signs in a node are a part of a text, and so start no comment."""
        if node.is_list or node.is_mapping:
            return sum(map(self._hashes_in_values, node.children))
        return str(getattr(node.event, "value", "")).count("#")

    def _items(self, node: Node) -> list[Sequence[Node]]:
        """The nodes of each item: its value, after its key if it has one."""
        step = 2 if node.is_mapping else 1
        return [node.children[n : n + step] for n in range(0, len(node.children), step)]

    def _column(self, node: Node) -> int:
        """The column of the keys or the dashes of a block."""
        index = node.children[0].start if node.is_mapping else self._dash(node, 0)
        return index - self._line_start(index)

    def _dash(self, node: Node, index: int) -> int:
        """The position of the dash before an item of a list in block style."""
        if not index:
            # The event ends at the first dash, or just after it if the list is not indented.
            position: int = node.event.end_mark.index
            return position if self._text[position] == "-" else position - 1
        lines = _LINE.finditer(self._text, self._next_line(node.children[index - 1].end))
        line = next(line for line in lines if line[1].lstrip().startswith("-"))
        return line.start() + line[1].index("-")

    def _has_lines_to_itself(self, start: int, end: int) -> bool:
        before = self._text[self._line_start(start) : start]
        after = next(_LINE.finditer(self._text, end))[1]
        return not before.strip() and bool(_AFTER_ITEM.fullmatch(after))

    def _line_start(self, index: int) -> int:
        while index and self._text[index - 1] not in "\r\n\ufeff":
            index -= 1
        return index

    def _next_line(self, index: int) -> int:
        return next(_LINE.finditer(self._text, index)).end()

    def _after_item(self, end: int, column: int) -> int:
        """The start of the line after an item, and after the comments that are further in."""
        index = self._next_line(end)
        for line in _LINE.finditer(self._text, index):
            if not re.match(rf" {{{column + 1},}}#", line[1]):
                break
            index = line.end()
        return index

    def _joined(self, lines: Sequence[str], column: int) -> str:
        return "".join((" " * column + line).rstrip() + self._newline for line in lines)

    def _indentation(self, index: int) -> int:
        line = self._text[self._line_start(index) : index]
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

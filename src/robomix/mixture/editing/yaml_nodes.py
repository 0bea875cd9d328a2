"""Where each value of a YAML or JSON text starts and ends."""

import re
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events

_COLON = re.compile(r"\s*:|")


@dataclass(eq=False)
class Node:
    """A value in the text. A list's children are its items; a mapping's are keys and values."""

    event: Any
    # The index of its first character, and the one just after its last, not counting comments.
    start: int
    end: int
    children: list["Node"] = field(default_factory=list)
    # Whether an alias repeats it elsewhere.
    is_repeated: bool = False

    @property
    def is_flow(self) -> bool:
        return bool(getattr(self.event, "flow_style", False))

    @property
    def is_list(self) -> bool:
        return isinstance(self.event, events.SequenceStartEvent)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.event, events.MappingStartEvent)

    @property
    def pairs(self) -> dict[str | None, tuple["Node", "Node"]]:
        """A mapping's keys and values, by the text of the key."""
        pairs = zip(self.children[::2], self.children[1::2], strict=True)
        return {getattr(key.event, "value", None): (key, value) for key, value in pairs}

    def child(self, step: str | int) -> "Node | None":
        """The item or the value that is written here. One from an alias does not count."""
        if self.is_list:
            return self.children[step] if isinstance(step, int) else None
        pair = self.pairs.get(str(step))
        return pair[1] if pair else None


def parse_nodes(text: str) -> Node:
    """Parse the text into nodes that know their positions.

    This uses the parser's events, because the library's nodes give an alias its anchor's position.
    """
    parents = [Node(None, 0, 0)]
    anchors: dict[str, Node] = {}
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.CollectionEndEvent):
            node = parents.pop()
            # A block ends where the next value starts, which is after any comments.
            node.end = event.end_mark.index if node.is_flow else node.children[-1].end
        elif isinstance(event, events.NodeEvent):
            node = _node(event, parents[-1], text)
            parents[-1].children.append(node)
            if isinstance(event, events.AliasEvent):
                anchors[event.anchor].is_repeated = True
            elif event.anchor:
                anchors[event.anchor] = node
            if isinstance(event, events.CollectionStartEvent):
                parents.append(node)
    return parents[0].children[0]


def _node(event: Any, parent: Node, text: str) -> Node:
    start, end = event.start_mark.index, event.end_mark.index
    if isinstance(event, events.ScalarEvent):
        if start == end and parent.is_mapping and len(parent.children) % 2:
            # The parser puts a missing value at the token after it.
            colon = _COLON.match(text, parent.children[-1].end)
            assert colon is not None
            start = end = colon.end()
        elif event.style in ("|", ">"):
            end = start + len(text[start:end].rstrip("\r\n"))
    return Node(event, start, end)

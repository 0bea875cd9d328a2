"""Giving a YAML or JSON file new values, by changing only the text of those that differ."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from robomix.base.errors import ConfigError
from robomix.mixture.config import read_values
from robomix.mixture.editing.spelling import item_lines, pair_lines, pair_text, value_text
from robomix.mixture.editing.yaml_nodes import Node
from robomix.mixture.editing.yaml_text import YamlText


class UnsafeEditError(ConfigError):
    """A file cannot be changed as asked. The message completes the word "because"."""


class Rearranged(list[Any]):
    """A new list that says where its items come from, so that each keeps its comments.

    Attributes:
        origins: for each item, the index of the old one, ascending. Where an index repeats, the
            further items are new, and follow that one.
    """

    def __init__(self, items: Iterable[Any], origins: Iterable[int]) -> None:
        super().__init__(items)
        self.origins = list(origins)


def patched(text: YamlText, old: Any, new: Any, path: Path) -> bytes:
    """Return the content of a file whose values are `new`. The result is parsed to prove that.

    Args:
        text: the file. It stays as it is.
        old: its values, as `read_values` gives them.
        path: its name, which says whether it is JSON.

    Raises:
        UnsafeEditError: if that would take more than changing the values that differ.
    """
    text = text.copy()
    patcher = _Patcher(text)
    patcher.update(text.root, old, new)
    content = text.to_bytes()
    try:
        is_right = _plain(read_values(path, content)) == _plain(new)
    except ConfigError:
        is_right = False
    if not is_right and patcher.repeated:
        raise _alias_error(patcher.repeated[0])
    if not is_right:
        raise UnsafeEditError("the changed text would not give the intended values.")
    return content


def _alias_error(node: Node) -> UnsafeEditError:
    return UnsafeEditError(
        f"an alias repeats &{node.event.anchor}, so the change would apply there too."
    )


class _Patcher:
    def __init__(self, text: YamlText) -> None:
        self._text = text
        # The changed nodes that an alias repeats. That does no harm where it overrides the change.
        self.repeated: list[Node] = []

    def update(self, node: Node, old: Any, new: Any) -> None:
        if old == new:
            return
        if node.is_repeated:
            if not self._can_keep(node, old, new):
                raise _alias_error(node)
            self.repeated.append(node)
        if not self._can_keep(node, old, new):
            self._text.replace(node, value_text(new, as_json=self._text.is_json))
        elif node.is_mapping:
            self._update_mapping(node, old, new)
        else:
            self._update_list(node, old, new)

    def _can_keep(self, node: Node, old: Any, new: Any) -> bool:
        """Whether a list or a mapping is changed item by item, and not replaced as a whole."""
        if node.is_mapping and isinstance(new, dict) and new:
            kept = "<<" in node.pairs or any(key in new for key in old)
            return kept or not node.is_flow
        if node.is_list and isinstance(new, list) and new and old:
            return not node.is_flow or _origins(old, new)[0] >= 0
        return False

    def _update_mapping(self, node: Node, old: dict[Any, Any], new: dict[Any, Any]) -> None:
        pairs, added = node.pairs, []
        for key, value in new.items():
            if str(key) not in pairs:
                # A key that comes from a merge key is overridden by writing it here.
                if key not in old or old[key] != value:
                    added.append((key, value))
            elif self._needs_new_lines(node, pairs[str(key)][1], old.get(key), value):
                self._text.replace_pair(node, *pairs[str(key)], list(pair_lines(key, value)))
            else:
                self.update(pairs[str(key)][1], old.get(key), value)
        gone = {str(key) for key in old if key not in new}
        removed = [index for index, key in enumerate(pairs) if key in gone]
        if node.is_flow:
            last = max(set(range(len(pairs))).difference(removed))
            texts = [pair_text(*pair, as_json=self._text.is_json) for pair in added]
            self._text.change_flow(node, removed, {last: texts})
        else:
            lines = [line for pair in added for line in pair_lines(*pair)]
            self._text.change_block(node, removed, {len(pairs) - 1: lines} if lines else {})

    def _needs_new_lines(self, mapping: Node, node: Node, old: Any, new: Any) -> bool:
        """Whether a block's value is replaced, and either the old or the new one is a block."""
        if mapping.is_flow or node.is_repeated or old == new or self._can_keep(node, old, new):
            return False
        return bool(node.children and not node.is_flow) or len(list(pair_lines("", new))) > 2

    def _update_list(self, node: Node, old: list[Any], new: list[Any]) -> None:
        kept: set[int] = set()
        added: dict[int, list[str]] = defaultdict(list)
        for item, origin in zip(new, _origins(old, new), strict=True):
            if origin >= 0 and origin not in kept:
                kept.add(origin)
                self.update(node.children[origin], old[origin], item)
            elif node.is_flow:
                added[origin].append(value_text(item, as_json=self._text.is_json))
            else:
                added[max(origin, 0)] += item_lines(item)
        removed = [index for index in range(len(old)) if index not in kept]
        change = self._text.change_flow if node.is_flow else self._text.change_block
        change(node, removed, dict(added))


def _origins(old: list[Any], new: list[Any]) -> list[int]:
    """Work out `Rearranged.origins` for any list. They are all -1 if no old item stays."""
    if isinstance(new, Rearranged):
        return new.origins
    if len(old) == len(new) and all(isinstance(item, dict) for item in new):
        return list(range(len(new)))
    origins, last = [], -1
    for item in new:
        if item in old[last + 1 :]:
            last = old.index(item, last + 1)
        origins.append(last)
    return origins if origins[0] >= 0 else [-1] * len(new)


def _plain(value: Any) -> Any:
    """The value with texts as its keys, which are all that JSON has."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value

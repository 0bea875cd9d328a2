"""ruamel.yaml, set up for mixture files.

The syntax is YAML 1.2. But its usual types turn the name `2024-05-01` into a date and the revision
`1234e56` into a float, and the text is then lost. So a bare word is a number or a flag only in its
plainest spelling. All else stays text, which the schema still converts where it wants a number:
`010` is ten as an episode, and "010" as a name.
"""

import io
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.docinfo import DocInfo
from ruamel.yaml.loader import SafeLoader
from ruamel.yaml.nodes import MappingNode, ScalarNode
from ruamel.yaml.tag import Tag

KeyCheck = Callable[[Iterable[tuple[Any, Any]]], object]

# Each group is named for its YAML type.
_TYPED = re.compile(
    r"(?P<int>[-+]?(?:0|[1-9][0-9]*))"
    r"|(?P<float>(?:[-+]?[0-9]+)?\.[0-9]+(?:[eE][-+][0-9]+)?)"
    r"|(?P<bool>true|True|TRUE|false|False|FALSE)"
    r"|(?P<null>~|null|Null|NULL|)"
    r"|(?P<merge><<)"
)
_TAGS = {name: Tag(suffix=f"tag:yaml.org,2002:{name}") for name in (*_TYPED.groupindex, "str")}
_CONVERT: dict[str, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "bool": lambda text: text.lower() == "true",
}


def load(text: str, check_keys: KeyCheck) -> Any:
    """The one document in `text`. `check_keys` sees each mapping's own pairs, as written."""
    return _Loader(text, check_keys).get_single_data()


def dump(value: Any) -> str:
    """Block style, with each innermost list or object on one line."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.allow_unicode = False
    # No line is folded: where the library folds after a backslash, the text gains a space.
    yaml.width = sys.maxsize
    # Version 1.1 quotes `no` and writes 1.0e-05, which every reader takes as meant.
    yaml.version = (1, 1)
    yaml.dump(value, text)
    return text.getvalue().removeprefix("%YAML 1.1\n---").lstrip()


def _type_of(word: str) -> str:
    typed = _TYPED.fullmatch(word)
    return str(typed.lastgroup) if typed else "str"


class _Loader(SafeLoader):
    processing_version = scanner_processing_version = (1, 2)
    max_depth = 0
    # ruamel.yaml's stages look each other up for every token, which is slow. Here they are one.
    reader = scanner = parser = resolver = None

    def __init__(self, text: str, check_keys: KeyCheck) -> None:
        self.reader = self.scanner = self.parser = self.resolver = self
        self.doc_infos = [DocInfo()]
        self._check_keys = check_keys
        self._flattened: set[MappingNode] = set()
        super().__init__(text)
        self.warn_double_anchors = False  # YAML allows them: an alias means the latest.

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is not ScalarNode or not implicit[0]:
            return super().resolve(kind, value, implicit)
        return _TAGS[_type_of(value)]

    def construct_by_spelling(self, node: ScalarNode) -> Any:
        text = self.construct_scalar(node)
        return _CONVERT.get(_type_of(text), str)(text)

    def flatten_mapping(self, node: MappingNode) -> None:
        if node in self._flattened:
            return
        self._flattened.add(node)
        # The library's own check skips any mapping with a merge key.
        self._check_keys((key.value, None) for key, _ in node.value if key.id == "scalar")
        super().flatten_mapping(node)
        # Merge keys that repeat one anchor would double the pairs at every level.
        node.value = list({id(key): (key, value) for key, value in node.value}.values())
        node.merge = []  # type: ignore[assignment]

    def need_more_tokens(self) -> bool:
        # Asked many times for each token, and mostly with no key in sight.
        if self.tokens and not self.possible_simple_keys:
            return False
        return super().need_more_tokens()

    def check_value(self) -> bool:
        # The library misses a key's colon just before a bracket or a comma: `{episodes:[1, 2]}`.
        return (self.flow_level > 0 and self.peek(1) in ",[]{}") or super().check_value()

    def scan_plain(self) -> Any:
        token = super().scan_plain()
        # It takes that colon into the word before it.
        ends_at_bracket = self.flow_context and token.end_mark.index == self.index
        return self._without_colon(token) if ends_at_bracket and self.peek() != ":" else token

    def scan_anchor(self, kind: Any) -> Any:
        # And into the alias in `*task: [...]`.
        return self._without_colon(super().scan_anchor(kind))

    def _without_colon(self, token: Any) -> Any:
        if token.value.endswith(":") and token.value != ":":
            token.value = token.value[:-1].rstrip()
            self.pointer -= 1
            self.index -= 1
            self.column -= 1
        return token


# The spelling decides even under an explicit tag such as `!!timestamp`.
for _name in (*_CONVERT, "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_name}", _Loader.construct_by_spelling)

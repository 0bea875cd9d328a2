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
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.resolver import VersionedResolver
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
_MISSING_SPACE = "a space is missing after the colon"
_ALIAS_WITH_COLON = re.compile(r"\*[^\s,\[\]{}]+:")


def load(text: str, check_keys: KeyCheck) -> Any:
    """The one document in `text`. `check_keys` sees each mapping's pairs, before merges."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver, yaml.Constructor = _Resolver, _Constructor
    yaml.constructor.check_keys = check_keys
    yaml.composer.warn_double_anchors = False  # YAML allows them: an alias means the latest.
    try:
        return yaml.load(text)
    except MarkedYAMLError as error:
        _name_missing_space(error, text)
        raise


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


def _name_missing_space(error: MarkedYAMLError, text: str) -> None:
    """The library's own errors for `{episodes:[1]}` and `*task: [lift]` hide the cause."""
    for mark in filter(None, (error.problem_mark, error.context_mark)):
        if text.endswith(":", 0, mark.index) and text.startswith(("[", "{"), mark.index):
            error.problem, error.problem_mark = _MISSING_SPACE, mark
        elif _ALIAS_WITH_COLON.match(text, mark.index):
            error.problem, error.problem_mark = "a space is missing after the alias", mark


def _type_of(word: str) -> str:
    typed = _TYPED.fullmatch(word)
    return str(typed.lastgroup) if typed else "str"


class _Resolver(VersionedResolver):
    # Also under a `%YAML 1.1` header.
    processing_version = (1, 2)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is not ScalarNode or not implicit[0]:
            return super().resolve(kind, value, implicit)
        return _TAGS[_type_of(value)]


class _Constructor(SafeConstructor):
    check_keys: KeyCheck

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._flattened: set[MappingNode] = set()

    def construct_by_spelling(self, node: ScalarNode) -> Any:
        text = self.construct_scalar(node)
        return _CONVERT.get(_type_of(text), str)(text)

    def construct_sequence(self, node: Any, deep: bool = False) -> Any:
        if isinstance(node, SequenceNode) and node.flow_style:
            for item in node.value:
                if _bare_word(item).endswith(":"):
                    raise _missing_space_in(item)
        return super().construct_sequence(node, deep)

    def flatten_mapping(self, node: MappingNode) -> None:
        if node in self._flattened:
            return
        self._flattened.add(node)
        if node.flow_style:
            for key, value in node.value:
                has_no_value = value.value == "" and value.style is None
                if has_no_value and ":" in _bare_word(key):
                    raise _missing_space_in(key)
        # The library's own check skips any mapping with a merge key.
        self.check_keys((key.value, None) for key, _ in node.value if key.id == "scalar")
        super().flatten_mapping(node)
        # Merge keys that repeat one anchor would double the pairs at every level.
        node.value = list({id(key): (key, value) for key, value in node.value}.values())
        node.merge = []  # type: ignore[assignment]


def _bare_word(node: Node) -> str:
    """The text of a scalar that is not in quotes. Empty for any other node."""
    return node.value if isinstance(node, ScalarNode) and node.style is None else ""


def _missing_space_in(node: Node) -> ConstructorError:
    """The library would read `{weight:2}` as a key without a value, and `[weight:]` as text."""
    problem = f"{_MISSING_SPACE} in {node.value!r:.80}"
    return ConstructorError(problem=problem, problem_mark=node.start_mark)


# The spelling decides even under an explicit tag such as `!!timestamp`.
for _name in (*_CONVERT, "timestamp"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_name}", _Constructor.construct_by_spelling)

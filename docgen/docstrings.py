"""Reading definitions from the source, which looks the same on every version of Python."""

import ast
import inspect
import textwrap
from functools import cache
from itertools import pairwise
from typing import Any


@cache
def source(thing: Any) -> str:
    return textwrap.dedent(inspect.getsource(thing))


def definition(thing: Any) -> Any:
    """The syntax tree of a function or a class."""
    return ast.parse(source(thing)).body[0]


@cache
def field_docstrings(model: type) -> dict[str, str]:
    """The string that follows each field of a class or of its bases, as one line."""
    found = {}
    for base in reversed(model.__mro__):
        if not base.__module__.startswith("robomix."):
            continue
        for field, following in pairwise(definition(base).body):
            if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr):
                found[ast.unparse(field.target)] = " ".join(following.value.value.split())
    return found

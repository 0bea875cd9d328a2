"""The names, calls and flags that the released docs show still exist.

`interface.json` lists them for commit 6ef2883, and is never rewritten. A call is written as its
parameters. Those after `*` were passed by keyword, and a later release may add optional ones.
"""

import ast
import inspect
import json
import pkgutil
import textwrap
from pathlib import Path

import pytest
import typer

from robomix.cli.app import app

RELEASED = json.loads((Path(__file__).parent / "interface.json").read_text())


def attributes_of(cls):
    """The attributes that a class defines, declares, or assigns to its instances."""
    names = set(dir(cls))
    for base in cls.__mro__:
        names |= set(inspect.get_annotations(base))
        if base.__module__.startswith("robomix.") and inspect.isfunction(base.__init__):
            names |= assigned_in(base)
    return names


def assigned_in(cls):
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls))))
    return {n.attr for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)}


@pytest.mark.parametrize(("name", "parameters"), RELEASED["calls"].items(), ids=RELEASED["calls"])
def test_a_documented_call_still_binds(name, parameters):
    signature = inspect.signature(pkgutil.resolve_name(name))
    positional, _, keywords = (part.replace(",", " ").split() for part in parameters.partition("*"))
    if "self" in signature.parameters:
        positional.insert(0, "self")
    assert list(signature.parameters)[: len(positional)] == positional
    assert set(keywords) <= set(signature.parameters)
    # This raises if a parameter has become keyword-only, or if a new one has no default.
    signature.bind(*positional, **dict.fromkeys(keywords))


@pytest.mark.parametrize("name", RELEASED["attributes"])
def test_a_documented_class_keeps_its_attributes(name):
    documented = set(RELEASED["attributes"][name].split())
    assert documented - attributes_of(pkgutil.resolve_name(name)) == set()


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_a_documented_command_keeps_its_flags(command):
    options = typer.main.get_command(app).commands[command].params
    flags = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
    assert set(RELEASED["flags"][command].split()) - flags == set()

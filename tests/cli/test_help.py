"""What `--help` shows, and the conventions that all commands share."""

import re
import shlex
from collections import defaultdict

import pytest

from robomix.cli import help
from tests.support.advice import commands

WITHOUT_A_RESULT = {"explore", "launch", "serve", "view"}


@pytest.mark.parametrize("name", commands())
def test_help_shows_each_option_and_an_example_but_no_python_type(cli, name):
    done = cli(name, "--help")
    assert done.code == 0 and done.out.startswith(f"Usage: robomix {name} ")
    assert f"Examples:\n  robomix {name} " in done.out
    assert not re.search(r"<\w+>|\bNone\b|[{}]", done.out)
    for parameter in help.parameters(commands()[name]):
        assert parameter.usage in done.out and parameter.help.endswith(".")


@pytest.mark.parametrize("name", commands())
def test_the_examples_parse(name):
    command = commands()[name]
    for example in help.description(command).examples:
        program, called, *arguments = shlex.split(example)
        assert (program, called) == ("robomix", name)
        assert command.make_context(name, arguments).params


def test_the_main_help_lists_every_command_under_a_heading(cli):
    out = cli("--help").out
    assert re.search(r"^Train:\n  launch ", out, re.MULTILINE)
    assert all(f"\n  {name} " in out for name in commands())


def test_every_command_that_prints_a_result_can_print_json():
    with_json = {
        name
        for name, command in commands().items()
        if any("--json" in param.opts for param in command.params)
    }
    assert set(commands()) - with_json == WITHOUT_A_RESULT


def test_an_option_is_spelled_the_same_wherever_it_appears():
    spellings = defaultdict(set)
    for command in commands().values():
        for param in command.params:
            if param.param_type_name == "option":
                spellings[param.name].add((param.opts[0], *param.secondary_opts))
    assert {name for name, found in spellings.items() if len(found) > 1} == set()
    assert spellings["images"] == {("--images", "--no-images")}

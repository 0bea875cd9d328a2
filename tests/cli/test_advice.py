"""Every flag that a message names exists on the command that shows the message.

This reads all texts in the source. The `cli` fixture applies the same rule to what commands really
print, which checks the table below and covers messages that are put together as they are raised.
"""

import ast
from pathlib import Path

from tests.support.advice import commands, wrong_flags, wrong_flags_printed

SRC = Path(__file__).parents[2] / "src/robomix"

# The commands that can show the messages of a package, a module or a function. The longest name
# decides. Code that is not listed can run under any command, so its messages must quote a whole
# command line, such as `robomix fit --max-error`.
SHOWN_BY = {
    "bundle.drift": ["fit"],
    "bundle.extension": ["fit"],
    "bundle.fitting": ["fit"],
    "bundle.precision.Bounds": ["fit"],
    "cli.options": ["check", "fit", "cache", "merge", "init"],
    "cli.options.parse_size": ["cache", "launch", "merge", "train", "view"],
    "integrations": ["launch"],
    "integrations.export": ["export"],
    "integrations.exporting": ["export"],
    "integrations.lerobot.checkpoints": ["compare", "export", "rollout", "serve", "validate"],
    "integrations.lerobot.training": ["train"],
    "integrations.opentau.fit_script": ["fit-fast-tokenizer"],
    "integrations.opentau.mixture": ["export"],
    "serving": ["serve", "rollout"],
    "serving.rollouts": ["rollout"],
    "serving.server": ["serve"],
    "stream.cache_filling.CacheBuild": ["cache"],
    "training": ["train"],
    "training.checkpoints": ["validate", "serve", "rollout"],
    "training.policies": ["train", "validate", "serve", "rollout"],
    "training.validating": ["validate"],
    **{f"tools.{command}": [command] for command in commands()},
}


def texts(node):
    """The string literals under `node` that have several words, apart from docstrings."""
    if isinstance(node, ast.JoinedStr):
        parts = (part.value if isinstance(part, ast.Constant) else "X" for part in node.values)
        yield from texts(ast.copy_location(ast.Constant("".join(parts)), node))
    elif isinstance(node, ast.Constant):
        if isinstance(node.value, str) and " " in node.value:
            yield node.lineno, node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from texts(child)


def faults_of(text, module, name):
    place = f"{module}.{name}."
    if listed := [key for key in SHOWN_BY if place.startswith(f"{key}.")]:
        return wrong_flags(text, SHOWN_BY[max(listed, key=len)])
    callbacks = {command: found.callback for command, found in commands().items()}
    defined = [c for c, function in callbacks.items() if function.__module__ == f"robomix.{module}"]
    if not defined:
        return wrong_flags(text, list(commands()))
    # A helper beside several commands serves at least one of them.
    candidates = [command for command in defined if callbacks[command].__name__ == name] or defined
    return min((wrong_flags(text, [command]) for command in candidates), key=len)


def test_every_flag_in_the_source_exists_on_the_commands_that_can_show_it():
    faults = []
    for path in sorted(SRC.rglob("*.py")):
        module = ".".join(path.relative_to(SRC).with_suffix("").parts)
        for statement in ast.parse(path.read_text()).body:
            for line, text in texts(statement):
                if wrong := faults_of(text, module, getattr(statement, "name", "")):
                    faults.append(f"{path.relative_to(SRC)}:{line}: {wrong[:3]}")
    assert not faults, "\n".join(faults)


def test_a_flag_is_held_against_the_right_command():
    advice = "error: Run `robomix check --write`,\nor pass --no-images or --policy.type=act."
    assert wrong_flags_printed(["launch"], advice) == [("launch", "--no-images")]
    assert wrong_flags_printed(["train"], advice) == [("train", "--policy.type")]
    assert wrong_flags("See `robomix export --push`.", []) == [("export", "--push")]
    assert wrong_flags("Give the --out folder of `robomix plan`.", ["fit"]) == [("plan", "--out")]
    assert wrong_flags("Run `ray start --head`.", ["fit"]) == []

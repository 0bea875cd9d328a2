"""Modules of episode transforms, as a user writes them beside a mixture file."""

from textwrap import dedent, indent

from robomix import Mixture
from tests.support.datasets import write_mixture

FIX = {"python": "fixes:fix"}
DROP_EVERY_THIRD = """
keep = episode["frame_index"] % 3 != 1
return {name: values[keep] for name, values in episode.items()}
"""


def write_transform(folder, body, arguments="", module="fixes"):
    """Write the function `fix(episode)`. Each import and call adds a line to `calls.txt`."""
    lines = [
        "import numpy as np",
        "def note(what):",
        f"    with open({str(folder / 'calls.txt')!r}, 'a') as file:",
        "        print(what, file=file)",
        "note('import')",
        f"def fix(episode, {arguments}):",
        "    note('call')",
        indent(dedent(body).strip(), "    "),
    ]
    (folder / f"{module}.py").write_text("\n".join(lines) + "\n")


def take_calls(folder):
    """The imports and calls since this was last asked."""
    path = folder / "calls.txt"
    calls = path.read_text().split() if path.exists() else []
    path.unlink(missing_ok=True)
    return calls


def transformed_file(folder, body=None, settings=None, **entry):
    """A mixture file of the dataset in `folder/demos`, with `body` as its one transform."""
    if body is not None:
        write_transform(folder, body)
    fields = {"root": "demos", "transforms": [FIX]} | entry
    return write_mixture(folder / "mixture.json", [fields], **(settings or {"val_split_ratio": 0}))


def transformed(folder, body=None, **entry):
    """The one entry of `transformed_file`."""
    return Mixture.open(transformed_file(folder, body, **entry)).entries[0]

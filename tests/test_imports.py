"""Each package's `__init__` is its interface, and what is not used is not loaded."""

import subprocess
import sys
from pathlib import Path

import grimp

import robomix
from tests.support.datasets import make_dataset

SRC = Path(__file__).parents[1] / "src"
# Each module of these is imported by itself.
FLAT = ("robomix", "robomix.base", "robomix.tools")
# These need a library that the rest of their package works without, so no `__init__` loads them.
LOADED_APART = (
    "robomix.serving.protocol",
    "robomix.serving.server",
    "robomix.sources.lerobot.language",
    "robomix.sources.lerobot.writer",
)


def test_other_packages_are_imported_through_their_init():
    graph = grimp.build_graph("robomix", cache_dir=None)

    def package(module):
        return module if graph.find_children(module) or parent(module) in FLAT else parent(module)

    def parent(module):
        return module.rpartition(".")[0]

    def is_offered(module):
        # A module that an `__init__` hands on whole, such as `storage.atomic`.
        __import__(package(module))
        return module.rpartition(".")[2] in getattr(sys.modules[package(module)], "__all__", ())

    passing_by = [
        f"{importer} -> {imported}"
        for importer in sorted(graph.modules)
        for imported in graph.find_modules_directly_imported_by(importer)
        if imported not in (package(imported), *LOADED_APART)
        and not f"{importer}.".startswith(f"{package(imported)}.")
        and not is_offered(imported)
    ]
    assert not passing_by, "\n".join(passing_by)


def loaded_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_importing_robomix_loads_no_library():
    assert not loaded_by("import robomix") & {"numpy", "pydantic", "robomix.sources", "torch"}


def test_planning_an_indexed_dataset_loads_no_decoder(tmp_path):
    code = f"import robomix; robomix.Mixture.open({str(make_dataset(tmp_path))!r}).plan()"
    assert "pyarrow" in loaded_by(code)
    assert not loaded_by(code) & {"pyarrow", "av", "PIL", "numba", "jinja2", "huggingface_hub"}


def test_the_apps_first_screen_loads_no_decoder(tmp_path):
    root = str(make_dataset(tmp_path))
    robomix.plan(root)
    code = f"from robomix.tools.explore import server; server.Workspace({root!r})"
    assert not loaded_by(code) & {"pyarrow", "av", "numba", "torch"}

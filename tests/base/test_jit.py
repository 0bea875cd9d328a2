import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import robomix
from robomix.base import jit
from tests.support.disks import no_room

QUANTIZE = """
import numpy as np
from robomix.tokenizer import dct
print(dct.quantize(np.ones((1, 4, 1)), 10).ravel().tolist())
"""


def test_kernels_run_from_a_read_only_install_with_a_read_only_home(tmp_path):
    package, uncached = tmp_path / "robomix", shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(robomix.__file__).parent, package, ignore=uncached)
    # Permissions do not stop root, but a file in the place of a folder stops everyone.
    (tmp_path / "home").touch()
    for module in package.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    home = str(tmp_path / "home")
    places = {"HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": ""}
    environment = os.environ | places | {"PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-c", QUANTIZE]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.stdout.strip() == "[20, 0, 0, 0]", run.stderr
    assert run.stderr.count("Set NUMBA_CACHE_DIR") == 1


def test_kernels_are_cached_where_there_is_a_place():
    from robomix.tokenizer.intrinsics import first_bits

    assert first_bits(3) == 0b111
    assert list(Path(first_bits.stats.cache_path).glob("intrinsics.first_bits*.nbi"))


def module_with_kernel(path, value):
    path.write_text(f"from robomix.base.jit import kernel\n@kernel\ndef answer(): return {value}\n")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_a_kernel_runs_on_a_full_disk_and_leaves_no_stale_code(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "_warn_once", jit._warn_once.__wrapped__)
    path = tmp_path / "answers.py"
    assert module_with_kernel(path, 1).answer() == 1
    jit._has_room.cache_clear()
    # Room for Numba's index, but not for the machine code.
    with no_room(beyond=2000), pytest.warns(robomix.RobomixWarning, match="NUMBA_CACHE_DIR"):
        changed = module_with_kernel(path, 200)
        assert changed.answer() == 200
    jit._has_room.cache_clear()
    assert changed.kernel(changed.answer.py_func)() == 200

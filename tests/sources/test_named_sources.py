"""Options for a format, `robomix.sources.open`, and a source class that a mixture file names."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import robomix
from robomix import ConfigError, DataError, Mixture
from tests.support.datasets import make_dataset, write_mixture
from tests.support.formats import write_rlds
from tests.support.sources import ROOTS, documented_source_code, episodes, write_npz

NPZ = {"python": "lab_data:NpzSource"}
SCALED = """
class Scaled(NpzSource):
    def __init__(self, folder, scale=1):
        super().__init__(folder)
        self.scale = scale
        self.info = __import__("dataclasses").replace(self.info, location=str(folder))

    def read(self, episodes, columns):
        for rows in super().read(episodes, columns):
            yield Rows(rows.episode, {k: v * self.scale * 1 for k, v in rows.columns.items()})
"""


@pytest.fixture
def lab(tmp_path):
    """A folder with the documented source's module, and data for it in `demos`."""
    (tmp_path / "lab_data.py").write_text(documented_source_code() + SCALED)
    write_npz(tmp_path / "demos", episodes())
    return tmp_path


def opened(folder, *entries):
    return Mixture.open(write_mixture(folder / "mixture.json", entries, val_split_ratio=0))


def first_actions(entry):
    return entry.values("actions")[: entry.whole.lengths[0]]


@pytest.mark.parametrize("name", ["lerobot v3.0", "rlds", "hdf5 file", "zarr 3 zip"])
def test_open_reads_any_format_from_a_relative_path(name, tmp_path, monkeypatch):
    root = ROOTS[name](tmp_path, episodes())
    monkeypatch.chdir(tmp_path)
    [rows] = robomix.sources.open(str(root.relative_to(tmp_path))).read([1], ["action"])
    np.testing.assert_array_equal(rows.columns["action"], episodes()[1]["action"])


def test_open_needs_no_import_of_its_own():
    subprocess.run([sys.executable, "-c", "import robomix; robomix.sources.open"], check=True)


def test_open_refuses_what_is_no_dataset(tmp_path):
    with pytest.raises(DataError, match="nothing at"):
        robomix.sources.open(tmp_path / "absent")
    with pytest.raises(ConfigError, match="must be a path"):
        robomix.sources.open(None)


def test_split_is_short_for_the_source_option(tmp_path):
    root = write_rlds(tmp_path / "demos", episodes())
    for fields in ({"split": "trian"}, {"source_options": {"split": "trian"}}):
        with pytest.raises(ConfigError, match=r"no split 'trian'.*'train'"):
            opened(tmp_path, {"root": root, **fields})
    short, long = opened(
        tmp_path,
        {"root": root, "split": "train"},
        {"root": root, "source_options": {"split": "train"}},
    ).entries
    assert short.source is long.source


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"source_options": {"splt": "train"}}, r"demos: .*no option 'splt'. Did you mean 'split'"),
        ({"source_options": {"split": 3}}, "option split cannot be .*valid string"),
        ({"split": "a", "source_options": {"split": "b"}}, "option split twice"),
    ],
)
def test_wrong_options_are_refused(fields, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        opened(tmp_path, {"root": write_rlds(tmp_path / "demos", episodes()), **fields})


def test_a_format_without_options_refuses_any(tmp_path):
    for option in ("split", "snapshot"):
        with pytest.raises(ConfigError, match="It takes none"):
            robomix.sources.open(make_dataset(tmp_path / option), **{option: "train"})


def test_a_named_class_gets_the_root_and_its_arguments(lab):
    [entry] = opened(lab, {"root": "demos", "source": NPZ | {"args": {"fps": 25}}}).entries
    assert (entry.name, entry.fps) == ("demos", 25)
    np.testing.assert_array_equal(first_actions(entry), episodes()[0]["action"])
    [entry] = opened(lab, {"source": NPZ, "source_options": {"folder": lab / "demos"}}).entries
    assert (entry.name, entry.fps) == ("NpzSource", 10)


def test_arguments_and_edits_reach_the_column_cache(lab):
    entries = [
        {"root": "demos", "source": {"python": "lab_data:Scaled", "args": {"scale": scale}}}
        for scale in (1, 2)
    ]
    plain, doubled = opened(lab, *entries).entries
    np.testing.assert_array_equal(first_actions(doubled), 2 * first_actions(plain))
    assert plain.columns.path.exists()
    assert doubled.columns.path.exists()
    module = lab / "lab_data.py"
    module.write_text(module.read_text().replace("scale * 1", "scale * 4"))
    edited = opened(lab, *entries).entries[0]
    np.testing.assert_array_equal(first_actions(edited), 4 * first_actions(plain))


def test_another_process_needs_no_path_to_the_module(lab):
    [entry] = opened(lab, {"root": "demos", "source": NPZ}).entries
    script = "import pickle, sys; print(len(next(pickle.load(sys.stdin.buffer).read([1], ['action']))[1]['action']))"  # noqa: E501
    pickled = pickle.dumps(entry.source)
    assert int(subprocess.check_output([sys.executable, "-c", script], input=pickled)) == 7


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (NPZ | {"args": {"fsp": 1}}, ConfigError, "no option 'fsp'. Did you mean 'fps'"),
        ({"python": "lab_dat:NpzSource"}, ConfigError, "demos: cannot find the module"),
        ({"python": "lab_data:Npz"}, ConfigError, "has no attribute 'Npz'"),
        ({"python": "lab_data:Path"}, ConfigError, "which is not a source"),
        ({"python": "lab_data.py"}, ConfigError, 'takes "module:name"'),
        ({"pyton": "lab_data:NpzSource"}, ConfigError, "Did you mean 'python'"),
        ("lab_data:NpzSource", ConfigError, "source"),
    ],
)
def test_a_wrong_name_is_refused(source, error, message, lab):
    with pytest.raises(error, match=message):
        opened(lab, {"root": "demos", "source": source})


def test_an_error_of_the_class_names_the_entry_and_the_line(lab):
    (lab / "empty").mkdir()
    with pytest.raises(DataError, match=r"(?s)empty: .*IndexError.*lab_data.py.*self.files\[0\]"):
        opened(lab, {"root": "empty", "source": NPZ})


def test_a_fixed_mixture_finds_the_class_from_any_folder(lab, cli, tmp_path_factory):
    path = write_mixture(lab / "mixture.json", [{"root": "demos", "source": NPZ}])
    fixed = tmp_path_factory.mktemp("elsewhere") / "fixed.json"
    assert cli("check", path, "--write", fixed).code == 0
    [entry] = json.loads(fixed.read_text())["datasets"]
    assert (fixed.parent / entry["source"]["folder"]).samefile(lab)
    assert Mixture.open(fixed).fingerprint == Mixture.open(path).fingerprint


def test_a_run_does_not_import_the_class_that_its_mixture_names(lab, cli):
    tiny_run = pytest.importorskip("tests.support.runs").tiny_run
    path = write_mixture(lab / "mixture.json", [{"root": "demos", "source": NPZ}])
    run = tiny_run(path, lab / "run", images=False)
    refused = cli("validate", run)
    assert refused.code == 2
    assert f"--mixture {path}" in refused.err
    assert cli("validate", run, "--mixture", path).code == 0

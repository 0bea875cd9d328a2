"""Outside programs read the JSON that commands print and bundles store, so its keys must stay."""

import json
import types
import typing

import pytest
from typing_extensions import get_type_hints, is_typeddict

from robomix.bundle import FitReport
from robomix.mixture import Plan
from tests.support.datasets import make_dataset, write_mixture


def conforms(value, kind):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if is_typeddict(kind):
        fields = get_type_hints(kind)
        has_keys = kind.__required_keys__ <= value.keys() <= fields.keys()
        return has_keys and all(conforms(value[key], fields[key]) for key in value)
    if origin in (types.UnionType, typing.Union):
        return any(conforms(value, option) for option in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin in (list, dict):
        items = value.values() if isinstance(value, dict) else value
        return isinstance(value, origin) and all(conforms(item, arguments[-1]) for item in items)
    return kind is typing.Any or isinstance(value, int | float if kind is float else kind)


@pytest.fixture
def mixture(tmp_path):
    make_dataset(tmp_path / "arm")
    return write_mixture(tmp_path / "m.json", ["arm", "arm"])


def test_the_printed_json_has_the_declared_keys_and_types(cli, mixture, tmp_path):
    assert conforms(json.loads(cli("plan", mixture, "--json").out), Plan)
    broken = write_mixture(tmp_path / "broken.json", ["arm", "absent"])
    checked = json.loads(cli("check", broken, "--json").out)
    counts = {"datasets", "errors", "warnings", "notes"}
    assert checked.keys() == {"format_version", *counts, "findings"}
    described = {"dataset", "severity", "kind", "place", "message", "fix", "episodes", "frames"}
    assert checked["findings"][0].keys() == described


def test_the_stored_json_has_the_declared_keys_and_types(cli, mixture, tmp_path):
    options = ("--chunk-size", 8, "--total-chunks", 200, "--vocab-size", 512)
    assert cli("fit", mixture, "--out", tmp_path / "out", *options).code == 0
    assert conforms(json.loads((tmp_path / "out/fit_report.json").read_bytes()), FitReport)
    stats = json.loads((tmp_path / "out/stats.json").read_bytes())
    member = stats["datasets"]["arm#0"]
    moments = {"min", "max", "mean", "std", "count"}
    for role in ("actions", "state"):
        assert member[role].keys() == moments
        pooled = stats["heads"][member["head"]][role]
        assert pooled.keys() == moments | {"q01", "q10", "q50", "q90", "q99"}

"""An entry's `accept`, and the table of kinds that it shares with warnings and findings."""

import ast
import json
import re
from pathlib import Path

import numpy as np
import pytest

import robomix
from robomix import ConfigError, MemorySource, Mixture, Stream
from robomix.base.errors import KINDS
from robomix.integrations.opentau.mixture import plain_mixture
from robomix.sources.lerobot.reconcile import _ODDITIES
from tests.support.datasets import edit_info, make_dataset, smooth, write_mixture
from tests.tools.check.rig import SIZE, Filmed, excluded, summary

ROOT = Path(__file__).parents[3]
TAGS = {"robot_type": "arm", "control_mode": "joint"}


def kinds_of(issued):
    return {warning.message.kind for warning in issued}


def untidy(root, seed=0):
    """Its totals are stale, and the videos of two episodes are a frame short."""
    data = Filmed(root, [8, 9, 10], version="v2.1", seed=seed)
    for episode in (0, 1):
        data.film(episode, frames={episode: data.lengths[episode] - 1})
    edit_info(root, total_frames=1)
    return data


def test_accept_silences_only_its_kinds_and_only_for_its_entry(tmp_path, check, cli):
    first = {"root": untidy(tmp_path / "a").root, "accept": [" Short_Video"]}
    second = {"root": untidy(tmp_path / "b", seed=1).root, "accept": "stale_totals"}
    found = {(finding["dataset"], finding["kind"]) for finding in check(first, second)}
    assert found == {("a", "stale_totals"), ("b", "short_video")}

    mixture = write_mixture(tmp_path / "mix.json", [first, second], defaults=TAGS)
    for command in (["cache", "--image-size", 32], ["merge", "--out", tmp_path / "merged"]):
        err = cli(*command, mixture).err
        assert re.findall(r'warning: (\w+)[,:].*"accept": \["(\w+)"\]', err) == [
            ("a", "stale_totals"),
            ("b", "short_video"),
        ]


def test_every_warning_of_a_fit_and_a_stream_can_be_accepted_through_defaults(tmp_path, issued):
    actions = np.column_stack([smooth(30, 2), np.ones(30)])
    lone = MemorySource([{"action": actions, "observation.state": actions}], fps=10)
    datasets = [{"root": untidy(tmp_path / "a").root}, {"name": "lone", "source": lone}]

    def run(**fields):
        issued.clear()
        mixture = Mixture.open({"datasets": datasets, **fields}, chunk_size=4)
        bundle = robomix.fit(mixture, total_chunks=100, vocab_size=1200)
        stream = Stream(mixture, bundle, 32, image_size=SIZE)
        stream.require_videos()
        next(stream)
        return mixture.fingerprint, bundle.fingerprint, stream.state_dict()

    before, kinds = run(), kinds_of(issued)
    assert kinds >= {"stale_totals", "short_video", "constant", "small_split", "separate_head"}
    assert run(defaults={"accept": sorted(kinds)}) == before
    assert not issued


def test_an_accepted_duplicate_is_not_excluded(tmp_path, mend):
    first, copy = make_dataset(tmp_path / "a"), make_dataset(tmp_path / "b")
    other = make_dataset(tmp_path / "c", lengths=(11, 13), seed=5)
    assert "b" not in excluded(mend(first, copy, other))
    mended = mend(first, {"root": copy, "accept": ["duplicate"]}, other)
    assert excluded(mended)["b"] == []
    assert json.loads(mended.read_text())["datasets"][1]["accept"] == ["duplicate"]


def test_an_error_of_an_accepted_kind_still_stops_the_work(tmp_path, check):
    data = untidy(tmp_path / "a")
    data.film(2, frames={2: 5})
    entry = {"root": data.root, "accept": ["short_video", "stale_totals"]}
    assert summary(check(entry)) == [("error", "short_video", [2])]


def test_a_stream_is_quiet_about_overlapping_spans_that_are_accepted(tmp_path, issued):
    data = Filmed(tmp_path / "a", [8, 8, 8])
    data.point(data.cameras[0], {1: (0, 4, 12)})
    mixture = Mixture.open({"datasets": [{"root": data.root, "accept": ["suspect_pointers"]}]}, 4)
    Stream(mixture, robomix.fit(mixture, 100, 1200)).require_videos()
    assert "suspect_pointers" not in [w.message.kind for w in issued]


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("short_videos", r"accept.*unknown kind 'short_videos'. Did you mean 'short_video'\?"),
        ("not_finite", "not_finite is an error, and errors cannot be accepted"),
    ],
)
def test_other_kinds_are_refused(kind, message):
    with pytest.raises(ConfigError, match=message):
        Mixture.open({"datasets": [{"root": "a"}], "defaults": {"accept": [kind]}})


def test_the_opentau_export_leaves_accept_out(tmp_path):
    entry = {"root": make_dataset(tmp_path / "a"), "accept": ["idle"]}
    bundle = robomix.fit(Mixture.open({"datasets": [entry]}, 4), 100, 1200)
    assert "accept" not in plain_mixture(bundle)["datasets"][0]


def test_the_table_has_every_kind_that_check_can_report():
    # For each call, the place of the kind among its arguments.
    places = {
        "Finding": 1,
        "Finding.at": 2,
        "Oddity": 0,
        "Fault": 1,
        "by_message": 0,
        "Mismatch": 1,
    }
    written = set(_ODDITIES)
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and (name := ast.unparse(node.func)) in places:
                arguments = node.args[places[name] :][:1]
                written |= {arg.value for arg in arguments if isinstance(arg, ast.Constant)}
    assert written >= {"idle", "head_ranges", "blank_prompt", "not_finite", "stale_totals"}
    # Only an extension has the parent that this one needs.
    written.remove("was_constant")
    assert written - {name for name, kind in KINDS.items() if kind.is_checked} == set()

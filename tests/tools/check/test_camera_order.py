import json

import pytest

from robomix import Mixture
from tests.support.cameras import add_embedded_images
from tests.support.datasets import make_dataset


@pytest.fixture
def filmed(tmp_path):
    def make(*layouts):
        roots = []
        for number, layout in enumerate(layouts):
            roots.append(make_dataset(tmp_path / f"d{number}", lengths=[3], seed=number))
            for name in layout.split():
                add_embedded_images(roots[-1], f"observation.images.{name}", size=(8, 8))
        return roots

    return make


def stated(root, layout):
    return {"root": root, "cameras": layout.split()}


def orders(findings):
    """Each dataset that is warned of, with the field that its fix says to write."""
    fixes = {f["dataset"]: f["fix"] for f in findings if f["kind"] == "camera_order"}
    return {name: json.loads("{" + fix[fix.index('"') : -1] + "}") for name, fix in fixes.items()}


@pytest.mark.parametrize(
    ("layouts", "odd", "slots"),
    [
        (["top wrist", "wrist top"], 1, {0: "top", 1: "wrist"}),
        (["wrist top", "top wrist", "top wrist"], 0, {0: "top", 1: "wrist"}),
        (["top wrist", "side wrist top"], 1, {0: "top", 1: "wrist", 2: "side"}),
        (["top side wrist", "wrist top"], 1, {0: "top", 2: "wrist"}),
        (["left.rgb right.rgb", "right.rgb left.rgb"], 1, {0: "left.rgb", 1: "right.rgb"}),
    ],
)
def test_the_odd_order_is_named_with_the_line_that_aligns_it(check, filmed, layouts, odd, slots):
    roots = filmed(*layouts)
    assert orders(check(*roots)) == {}
    entries = list(map(stated, roots, layouts))
    [(name, line)] = orders(check(*entries)).items()
    assert name == f"d{odd}"
    entries[odd] |= line
    assert orders(check(*entries)) == {}
    cameras = Mixture.open({"datasets": entries}).entry(name).cameras
    assert cameras == {slot: f"observation.images.{key}" for slot, key in slots.items()}


def test_other_cameras_and_runs_without_images_are_quiet(check, filmed):
    layouts = ["top wrist", "top wrist side", "front top", "wrist", "", "wrist top"]
    *unlike, swapped = map(stated, filmed(*layouts), layouts)
    assert orders(check(*unlike)) == orders(check(*unlike, swapped, flags=["--no-images"])) == {}

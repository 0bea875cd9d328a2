import re

import pytest

import robomix
from tests.support.cameras import add_embedded_images
from tests.support.datasets import make_dataset


def film(folder, layouts, first=0):
    """Write one small dataset for each string of camera names."""
    for number, cameras in enumerate(layouts, first):
        root = make_dataset(folder / f"d{number}", lengths=[3], seed=number)
        for camera in cameras.split():
            add_embedded_images(root, f"observation.images.{camera}", size=(8, 8))


def slots_of(path):
    """Each slot's camera names, as one string."""
    names = {}
    for entry in robomix.Mixture.open(path).entries:
        for slot, key in entry.cameras.items():
            names.setdefault(slot, set()).add(key.removeprefix("observation.images."))
    return [" ".join(sorted(names.get(slot, ()))) for slot in range(max(names) + 1)]


@pytest.mark.parametrize(
    ("layouts", "slots"),
    [
        (["wrist top", "top wrist", "wrist", "side wrist top"], ["top", "wrist", "side"]),
        (["front", "handeye", "handle", "gripperCam"], ["front handle", "gripperCam handeye"]),
        (["wrist", "robot0_eye_in_hand_image"], ["robot0_eye_in_hand_image wrist"]),
        (
            ["right_wrist", "wrist upright", "cam_left_wrist", "wrist_r L_arm left"],
            ["left upright", "L_arm cam_left_wrist wrist", "right_wrist wrist_r"],
        ),
        # Placing these in the order of their first appearance would take three slots.
        (["a b", "c d", "b d"], ["a d", "b c"]),
        (["front.rgb", "wrist.rgb"], ["front.rgb", "wrist.rgb"]),
    ],
)  # fmt: skip
def test_cameras_share_as_few_slots_as_their_mounts_allow(tmp_path, layouts, slots):
    film(tmp_path / "data", layouts)
    robomix.init(tmp_path / "data", tmp_path / "mixture.yaml")
    found = slots_of(tmp_path / "mixture.yaml")
    assert (sorted(found) if "a b" in layouts else found) == slots


def test_a_comment_gives_the_feature_that_reads_depth(tmp_path):
    film(tmp_path / "data", ["top top_depth top_mask"])
    robomix.init(tmp_path / "data", out := tmp_path / "mixture.yaml")
    comments = " ".join(out.read_text().replace("#", "").split())
    assert "There is depth in observation.images.top_depth." in comments
    [line] = re.findall(r'"features": {.*?}}', comments)
    out.write_text(f"{out.read_text()}\n{line}\n")
    [entry] = robomix.Mixture.open(out).entries
    assert entry.roles.depth_cameras == {"observation.images.top_depth": "observation.images.top"}

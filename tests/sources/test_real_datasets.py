import numpy as np
import pyarrow.parquet as pq
import pytest

from robomix import ConfigError, Mixture

# Episodes, frames and action width.
SIZES = {
    "dobot_cr5": (81, 18_039, 7),
    "droid_cosmos": (1, 722, 2),
    "fixture_png_synthetic": (2, 6, 1),
    "g1_inspire": (100, 35_965, 26),
    "gr1_picknplace": (5, 2_096, 44),
    "piper_write_light": (1, 300, 7),
    "so101_allen": (7, 2_537, 6),
    "so101_robby_v1": (20, 5_098, 6),
    "so101_robby_v5": (20, 5_084, 6),
    "so101_robby_v6": (20, 5_167, 6),
    "so101_robby_v7": (20, 6_741, 6),
}


@pytest.mark.parametrize("name", SIZES)
def test_a_real_dataset_opens_with_all_of_its_rows(shared, name):
    root = shared / "datasets" / name
    (entry,) = Mixture.open(root).robots
    assert (len(entry.whole.episodes), entry.whole.frames, entry.action_dim) == SIZES[name]
    columns = [column.name for column in entry.roles.actions.columns]
    tables = [pq.read_table(path, columns=columns) for path in sorted(root.glob("data/*/*"))]
    stored = np.vstack([np.column_stack([t[c].to_pylist() for c in columns]) for t in tables])
    np.testing.assert_array_equal(entry.values("actions"), stored)


def test_sixteen_action_columns_need_a_mapping(shared):
    root = shared / "datasets/franka_internvla_sim"
    with pytest.raises(ConfigError, match=r"action.delta_joints.*data_features_name_mapping"):
        Mixture.open(root)
    mapping = {"actions": ["action.joints", "action.gripper_close"], "state": "state.joints"}
    mixture = Mixture.open({"datasets": [{"root": root, "data_features_name_mapping": mapping}]})
    assert mixture.chunks(root.name, 0)[0].shape == (412, 50, 8)

"""Small LeRobot datasets and mixture files for tests, and ways to make them untidy."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robomix.mixture.config import load_mixture
from robomix.sources.lerobot.writer import Episode, Recording, write_dataset


def smooth(frames, dims, seed=0):
    """Joint-like float32 values, (frames, dims), within [-1, 1]."""
    rng = np.random.default_rng(seed)
    phase = np.arange(frames)[:, None] * rng.uniform(0.03, 0.2, dims) + rng.uniform(0, 7, dims)
    return (np.sin(phase) * rng.uniform(0.5, 1, dims)).astype(np.float32)


def make_dataset(
    root, actions=None, *, states=None, columns=None, tasks=None, lengths=(30, 40, 25, 35, 20),
    dims=3, seed=0, **recording,
):  # fmt: skip
    """Write a dataset and return its root. `recording` is fps, robot_type, version and so on.

    `actions`, `states` and each value of `columns` hold one (frames, dims) array per episode. By
    default actions are smooth, and the state is the action halved. A column of None is left out.
    """
    if actions is None:
        actions = [smooth(length, dims, [seed, n]) for n, length in enumerate(lengths)]
    if states is None:
        states = [np.asarray(values) / 2 for values in actions]
    named = {"action": actions, "observation.state": states} | (columns or {})
    episodes = [
        Episode(
            {k: np.asarray(v[n]).reshape(len(v[n]), -1) for k, v in named.items() if v is not None},
            tasks[n] if tasks else "move the block",
        )
        for n in range(len(actions))
    ]
    write_dataset(Path(root), episodes, Recording(**recording))
    return Path(root)


def write_mixture(path, datasets, **fields):
    """Write a mixture file and return its path. A path among `datasets` stands for its root."""
    entries = [entry if isinstance(entry, dict) else {"root": entry} for entry in datasets]
    Path(path).write_text(json.dumps({"datasets": entries, **fields}, default=str))
    return Path(path)


def ranked(path):
    """A mixture file with the ranked split, which holds out an exact number of episodes."""
    return load_mixture(path).model_copy(update={"split": "ranked"})


def episode_file(root, episode):
    """A v2 episode's parquet file."""
    return root / f"data/chunk-000/episode_{episode:06d}.parquet"


def edit_info(root, **fields):
    """Set keys of meta/info.json; `features` is merged."""
    path = root / "meta/info.json"
    info = json.loads(path.read_text())
    fields["features"] = info["features"] | fields.get("features", {})
    path.write_text(json.dumps(info | fields))


def edit_table(path, change):
    """Replace a parquet file by `change(table)`."""
    pq.write_table(change(pq.read_table(path)), path)


def set_column(path, name, values):
    """Add or replace a column of a parquet file."""
    column = values if isinstance(values, pa.Array) else pa.array(values)
    edit_table(
        path,
        lambda t: t.drop_columns([name] * (name in t.column_names)).append_column(name, column),
    )


def edit_lines(path, change):
    """Replace a JSON Lines file's records by `change(records)`."""
    records = change([json.loads(line) for line in path.read_text().splitlines()])
    path.write_text("".join(json.dumps(record) + "\n" for record in records))

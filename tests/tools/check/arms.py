"""Arms that pick something up, stored in any way, and the lines that findings say to write."""

import json
import re

import numpy as np

from robomix import MemorySource, Mixture
from robomix.engine import LocalEngine
from robomix.mixture.config import load_mixture
from robomix.tools.check import check_mixture
from tests.support.datasets import smooth

ARM = {"robot_type": "arm", "control_mode": "joint"}
MISMATCHES = {
    "action_form", "action_lag", "angle_unit", "angle_wrap", "gripper_polarity", "head_ranges",
    "head_widths", "joint_names", "unusable_entry", "dimension_order", "dimension_range",
    "rotation_convention",
}  # fmt: skip


def picks(seed, count=3, frames=90, joints=3):
    """Episodes of `(frames, joints + 1)`. The gripper comes last, and starts open at 1."""
    episodes = []
    for number in range(count):
        closes = frames // 3 + (5 * number + seed) % 9
        is_open = (np.arange(frames) < closes) | (np.arange(frames) > closes + frames // 3)
        episodes.append(np.column_stack([smooth(frames, joints, [seed, number]), is_open]))
    return episodes


def later(values, frames):
    """What follows `values` by some frames, or leads it if they are negative."""
    return values[np.clip(np.arange(len(values)) - frames, 0, len(values) - 1)]


def arm(name, episodes, stored=np.asarray, *, actions=None, lead=1, fps=30, **fields):
    """An entry whose state follows its actions. `stored` changes both, and `actions` only those."""
    rows = [
        {
            "action": (actions or np.asarray)(stored(values)),
            "observation.state": stored(later(values, lead)),
            "task": "pick",
        }
        for values in episodes
    ]
    return {"source": MemorySource(rows, fps), "name": name, **ARM, **fields}


def mixture(*entries, **fields):
    return {"datasets": list(entries), "val_split_ratio": 0, "action_chunk": 8, **fields}


def mismatches(document):
    result = check_mixture(load_mixture(document), LocalEngine(threads=1), images=False)
    return [finding for finding in result.findings if finding.kind in MISMATCHES]


def named(findings):
    return [(finding.dataset, finding.kind) for finding in findings]


def pasted(document, findings):
    """The mixture with every field that the fixes' own text says to set."""
    document = {**document, "datasets": [dict(entry) for entry in document["datasets"]]}
    places = {entry["name"]: entry for entry in document["datasets"]} | {"the mixture": document}
    for finding in findings:
        parts = re.findall(r'Set in ([^:]+): (".*?)\.(?= Set in | The head|$)', finding.fix)
        assert parts, finding.fix
        for names, fields in parts:
            for name in names.replace("this entry", finding.dataset).split(", "):
                places[name].update(json.loads(f"{{{fields}}}"))
    return document


def mended(document, findings):
    """The opened mixture with the fixes pasted, once it has been found quiet."""
    document = pasted(document, findings)
    assert mismatches(document) == []
    return Mixture.open(document)

"""Run in LeRobot's environment: make each call of `train` in a JSON list, and export its heads."""

import json
import sys
from pathlib import Path

from lerobot.policies.factory import get_policy_class

import robomix
from robomix.integrations.lerobot import export_run

for call in json.loads(sys.argv[1]):
    run = robomix.train(**call)
    heads = export_run(run.folder, None)[1].heads
    widths = {}
    for folder in run.folder.glob("checkpoints/last/lerobot/*/"):
        kind = json.loads((folder / "config.json").read_text())["type"]
        policy = get_policy_class(kind).from_pretrained(folder, strict=True)
        widths[folder.name] = policy.config.action_feature.shape[0]
    assert len(heads) == len(widths)
    Path(run.folder, "widths.json").write_text(json.dumps(widths))

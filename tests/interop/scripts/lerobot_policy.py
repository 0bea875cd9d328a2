"""Run in LeRobot's environment: train a policy, then load each head as a LeRobot user would.

The argument is a JSON list of jobs: a `mixture`, its `settings` and the run's folder, `out`.
"""

import json
import re
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors

import robomix
from robomix.integrations.export.output_folder import folder_names
from robomix.integrations.lerobot import build, export_run
from robomix.integrations.lerobot.processors import on_device
from robomix.integrations.lerobot.statistics import IMAGENET
from robomix.torch import to_tensors
from robomix.training import PolicyRequest, load_checkpoint, train
from robomix.transforms import Values

MEAN, STD = (torch.tensor(IMAGENET[name]) for name in ("mean", "std"))


def raw_observation(entry, episode, frame):
    """As a robot gives it: the state in its own units, and images at their recorded size."""
    row = entry.whole.first_rows[entry.whole.episodes == episode][0] + frame
    state = entry.pipeline.on_frames.inverse(
        Values(entry.values("actions"), entry.values("state"))
    ).state
    observation = {"observation.state": torch.tensor(state[row]), "task": "task"}
    for key in entry.cameras.values():
        [image] = entry.source.clip(episode, key).read([frame], entry.info.cameras[key])
        observation[key] = torch.tensor(np.asarray(image)).permute(2, 0, 1) / 255
    return observation


def in_lerobot(folder, observation, images):
    """Its chunk for the stream's `images`, and how far its own resized images are from those."""
    config = PreTrainedConfig.from_pretrained(folder)
    policy = get_policy_class(config.type).from_pretrained(folder, strict=True)
    before, after = make_pre_post_processors(config, pretrained_path=folder)
    inputs, gaps = before(observation), []
    for key, image in zip(config.image_features, images, strict=True):
        expected = (torch.tensor(image).permute(2, 0, 1) / 255 - MEAN) / STD
        gaps.append(((inputs[key][0] - expected) * STD).abs().mean().item())
        inputs[key] = expected[None]
    steps = [after(policy.select_action(dict(inputs)))[0] for _ in range(config.n_action_steps)]
    return torch.stack(steps).numpy(), max(gaps)


def run(job):
    out = Path(job["out"])
    train(job["mixture"], out, config=job["settings"])
    checkpoint = load_checkpoint(out, "last")
    bundle = checkpoint.bundle
    mixture = robomix.Mixture.open(job["mixture"], bundle.chunk_size)
    batch = next(
        iter(robomix.Stream(mixture, bundle, job["samples"], image_size=checkpoint.image_size))
    )
    ours = checkpoint.policy.sample_actions(to_tensors(batch, torch.device("cpu"))).numpy()
    heads = {}
    for key, name in folder_names(bundle.head_keys).items():
        row = batch["head"].index(key)
        place = int(batch["episode"][row]), int(batch["frame"][row])
        observation = raw_observation(mixture.entry(batch["dataset"][row]), *place)
        images = batch["images"][row][batch["image_mask"][row]]
        theirs, image_gap = in_lerobot(checkpoint.folder / "lerobot" / name, observation, images)
        exported = export_run(checkpoint.folder, key)[1].files
        own = np.array(batch["head"]) == key
        real = ~batch["action_is_pad"][own]
        wanted, got = (x[own][real][:, : theirs.shape[1]] for x in (batch["actions"], ours))
        stored_order = np.argsort(bundle.manifest.datasets[batch["dataset"][row]].actions.kept)
        heads[key] = {
            "error": float(np.abs(got - wanted).mean()),
            "best_constant_error": float(np.abs(np.median(wanted, axis=0) - wanted).mean()),
            "ours": bundle.unnormalize(ours[row], key)[:, stored_order].tolist(),
            "theirs": theirs.tolist(),
            "image_gap": image_gap,
            "spread": bundle.head(key).actions.spread[stored_order].tolist(),
            "export_is_same": all(
                (checkpoint.folder / "lerobot" / path).read_bytes() == content
                for path, content in exported.items()
                if not path.endswith("/model.safetensors")
                or job["settings"]["policy"]["type"] == "lerobot:act"
            ),
        }
    return heads


def refusal(job):
    try:
        train(job["mixture"], job["out"], config=job["settings"])
    except robomix.ConfigError as error:
        return str(error)
    return None


def on_a_mac(job):
    """The device that LeRobot takes `mps:0` for, and those that its saved folders name."""
    checkpoint, out = load_checkpoint(job["run"], "last"), Path(job["out"])
    request = PolicyRequest(
        type=checkpoint.settings.policy.type,
        options=checkpoint.settings.policy.options | {"device": "mps"},
        bundle=checkpoint.bundle,
        image_size=checkpoint.image_size,
        features=checkpoint.features,
        cameras=checkpoint.cameras,
        mixture=None,
        checkpoint=checkpoint.folder,
    )
    with patch("torch.backends.mps.is_available", return_value=True), patch("torch.nn.Module.to"):
        policy = build(request)
        out.mkdir()
        policy.save_folders(checkpoint.folder, out, policy.folders.robots)
        # As far as it goes without the hardware: the step checks the name.
        steps = on_device(policy.folders.processors[0], torch.device("mps:0")).steps
        used = next(step for step in steps if type(step).__name__ == "DeviceProcessorStep")
    saved = "".join(path.read_text() for path in out.glob("*/*.json"))
    return {"used": used.device, "saved": sorted(set(re.findall(r'"device": "(.*?)"', saved)))}


WORK = {"run": run, "refusal": refusal, "on_a_mac": on_a_mac}

for job in json.loads(sys.argv[1]):
    result = WORK[job.get("work", "run")](job)
    Path(f"{job['out']}.json").write_text(json.dumps(result))

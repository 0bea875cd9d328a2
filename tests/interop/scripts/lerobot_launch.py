"""Run in LeRobot's environment: `robomix.launch`, then each head as a LeRobot user loads it.

The argument is a JSON list of jobs, each with a `mixture`, LeRobot's `args` and a folder `out`.
One process does them all, because importing LeRobot takes longer than most of them.
"""

import importlib
import json
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import stand_ins
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.scripts import lerobot_train

import robomix
from robomix.export import folder_names
from robomix.integrations.launching import Hooks
from robomix.integrations.lerobot import export_checkpoint, padding
from robomix.integrations.lerobot.heads import Trained
from robomix.integrations.lerobot.processors import STREAM, Preprocessor
from robomix.integrations.lerobot.sampling import needs_of

# LeRobot 0.7 runs a tokenizer's code only when it is told to, and 0.6 always.
CONSENT = {"trust_remote_code": True} if hasattr(PreTrainedConfig, "trust_remote_code") else {}


def load(folder):
    config = PreTrainedConfig.from_pretrained(folder, **CONSENT)
    policy = get_policy_class(config.type).from_pretrained(folder, config=config, strict=True)
    return policy.eval(), *make_pre_post_processors(config, pretrained_path=str(folder))


def as_a_robot_sees(entry, batch, row, robot):
    """The state in its own units, and images at their recorded size, of an episode's start."""
    episode = int(batch["episode"][row])
    first = entry.whole.first_rows[entry.whole.episodes == episode][0]
    observation = {"observation.state": torch.tensor(entry.values("state")[first]).float()}
    for camera in robot.cameras:
        [image] = entry.source.clip(episode, entry.cameras[camera.slot]).read([0], camera.size)
        observation[camera.key] = torch.tensor(np.asarray(image)).permute(2, 0, 1) / 255
    return observation | {"task": batch["prompt"][row]}


class EpisodeStarts:
    """An order: the first frame of each dataset."""

    fingerprint = "starts"

    def __init__(self, count):
        self.entries = list(range(count))

    def at(self, positions, seed):
        return positions, positions * 0


def act(policy, inputs, noise):
    policy.reset()
    if policy.config.type in ("act", "pi0_fast"):
        return policy.predict_action_chunk(inputs)
    width = getattr(policy.config, "max_action_dim", policy.config.action_feature.shape[0])
    return policy.predict_action_chunk(inputs, noise=noise[..., :width].contiguous())


@torch.no_grad()
def heads(job):
    """Each head's chunk from the padded network and from its own folder, in robot units."""
    checkpoint = Path(job["out"]) / "checkpoints/last"
    with patch.object(PreTrainedConfig, "from_pretrained", _consenting):
        trained = Trained.load(checkpoint)
        exported = export_checkpoint(checkpoint, None)[1].files
    bundle, needs = trained.bundle, needs_of(trained.config)
    source = job["mixture"] | {"n_obs_history": needs.history}
    mixture = robomix.Mixture.open(source, needs.chunk_size)
    count = len(mixture.names)
    order = EpisodeStarts(count)
    batch = next(robomix.Stream(mixture, bundle, count, image_size=trained.image_size, order=order))
    network, before, _ = load(checkpoint / "pretrained_model")
    preprocess = Preprocessor(before, network.config, trained.network, bundle, trained.image_size)
    noise = torch.randn(count, bundle.chunk_size, 32, generator=torch.Generator().manual_seed(0))
    found = {}
    with Hooks("lerobot", []) as hooks:
        padding.ignore_padding(hooks, network, preprocess.masks)
        inputs = preprocess({STREAM: batch, "device": "cpu"})
        ours = None if needs.uses_tokens else act(network, dict(inputs), noise)
        found["loss"] = loss_of(network, inputs)
        # Whatever stands in for an absent camera must not matter.
        batch["images"][~batch["image_mask"][:, None].repeat(needs.history, 1)] = 200
        found["loss_with_other_padding"] = loss_of(
            network, preprocess({STREAM: batch, "device": "cpu"})
        )
        if not needs.uses_tokens:
            first = {key: values[:1] for key, values in batch.items()}
            found["learned"] = learned(network, preprocess({STREAM: first, "device": "cpu"}))
    for row, key in enumerate(batch["head"]):
        name, robot = folder_names(bundle.head_keys)[key], trained.robots[key]
        policy, before, after = load(checkpoint / "robomix/heads" / name)
        observation = as_a_robot_sees(mixture.entry(batch["dataset"][row]), batch, row, robot)
        own = before(observation)
        head = found[key] = {"cameras": list(policy.config.image_features)}
        head["action"] = after(policy.select_action(dict(own)))[0].tolist()
        head["export_is_same"] = all(
            (checkpoint / "robomix/heads" / path).read_bytes() == content
            for path, content in exported.items()
            if path.endswith(".safetensors")
        )
        if needs.uses_tokens:
            head |= tokens_of(inputs, row, policy, after, bundle, key, batch)
            continue
        # LeRobot's resize blends a picture's edge with its bars, so it gets the stream's pixels.
        keys = {camera.slot: camera.key for camera in trained.network.cameras}
        own |= {c.key: inputs[keys[c.slot]][row : row + 1] for c in robot.cameras}
        if needs.history > 1:
            own["observation.state"] = own["observation.state"][:, None].repeat(1, needs.history, 1)
        head["theirs"] = after(act(policy, own, noise[row : row + 1]))[0].tolist()
        head["ours"] = bundle.unnormalize(ours[row], key).tolist()
        head["spread"] = bundle.head(key).actions.spread.tolist()
    return found


def loss_of(policy, inputs):
    torch.manual_seed(0)
    return policy(dict(inputs))[0].item()


@torch.enable_grad()
def learned(policy, inputs):
    """The dimensions of the network's output that the loss pulls on."""
    ends = ("action_head.bias", "final_conv.1.bias", "action_out_proj.bias")
    [bias] = [weight for name, weight in policy.named_parameters() if name.endswith(ends)]
    return torch.autograd.grad(policy(inputs)[0], bias)[0].nonzero().flatten().tolist()


def tokens_of(inputs, row, policy, after, bundle, key, batch):
    """The ids that pi0_fast trains on, and what the head's own decoding makes of them."""
    tokens = inputs["action.tokens"][row][inputs["action.token_mask"][row]]
    ids = stand_ins.WORDS - 1 - policy.config.fast_skip_tokens - tokens[3:-1]
    width = policy.config.action_feature.shape[0]
    ours = batch["tokens"][row][batch["token_mask"][row]].tolist()
    return {
        "ids": [ids.tolist(), ours],
        "theirs": after(policy.detokenize_actions(tokens[None, 1:], bundle.chunk_size, width))[
            0
        ].tolist(),
        "ours": bundle.decode([ours], key)[0].tolist(),
        "spread": bundle.head(key).actions.spread.tolist(),
    }


def _consenting(folder, read=PreTrainedConfig.from_pretrained, **options):
    return read(folder, **options | CONSENT)


def launch(job):
    args = [*job["args"], f"--output_dir={job['out']}"]
    args += ["--policy.trust_remote_code=true"] if CONSENT else []
    robomix.launch("lerobot", job["mixture"], args, image_size=32)


def train(job):
    launch(job)
    return heads(job)


def refusal(job):
    try:
        launch(job)
    except robomix.ConfigError as error:
        return str(error)
    return None


def one_robot(job):
    """The first action of the checkpoint's own model, and that of the head's folder."""
    launch(job)
    checkpoint = Path(job["out"]) / "checkpoints/last"
    [robot] = Trained.load(checkpoint).robots.values()
    observation = {camera.key: torch.rand(3, *camera.size) for camera in robot.cameras}
    observation["observation.state"] = torch.rand(robot.state_dim)
    actions = []
    for folder in (checkpoint / "pretrained_model", *(checkpoint / "robomix/heads").iterdir()):
        policy, before, after = load(folder)
        actions.append(after(policy.select_action(before(dict(observation))))[0].tolist())
    return actions


def unreachable(cfg):
    raise AssertionError("a remote job was submitted")


def small_models():
    stand_ins.smolvlm("smolvlm")
    stand_ins.text_tokenizer(stand_ins.PALIGEMMA)
    stand_ins.shrink_paligemma()
    for kind in ("pi0", "pi05", "pi0_fast"):
        module = importlib.import_module(f"lerobot.policies.{kind}.modeling_{kind}")
        small = module.GemmaConfig(32, 1, 32, 8, 1, 4)
        patch.object(module, "get_gemma_config", lambda _, small=small: small).start()


small_models()
lerobot_train.submit_to_hf = unreachable
for job in json.loads(sys.argv[1]):
    work = {"train": train, "heads": heads, "refusal": refusal, "one_robot": one_robot}[job["work"]]
    Path(f"{job['out']}.json").write_text(json.dumps(work(job)))

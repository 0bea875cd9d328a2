"""Tiny policies, and LeRobot's own programs around a robot that replays a recording."""

import json
import sys
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors

import robomix
from tests.support.cameras import add_embedded_images
from tests.support.datasets import make_dataset, smooth

IS_RECENT = not version("lerobot").startswith("0.6")
needs_recent = pytest.mark.skipif(not IS_RECENT, reason="needs LeRobot 0.7")
# LeRobot 0.7 runs other code only when it is told to, and 0.6 always.
TRUST = ["--policy.trust_remote_code=true"] * IS_RECENT
OFFLINE = [f"--{'trackio' if IS_RECENT else 'wandb'}.enable=false", "--policy.device=cpu"]
BRIEF = [*OFFLINE, "--num_workers=0", "--steps=2", "--batch_size=8"]

STATE = "observation.state"
JOINTS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
FRAMES, CHUNK = 12, 4


def policy(kind, **options):
    return [f"--policy.{name}={value}" for name, value in ({"type": kind} | options).items()]


_CHUNKS = {"chunk_size": CHUNK, "n_action_steps": CHUNK}
_LAYERS = {"dim_model": 16, "n_heads": 2, "dim_feedforward": 16, "n_encoder_layers": 1}
_PI = _CHUNKS | {"tokenizer_max_length": 32}
POLICIES = {
    "act": policy(
        "act", pretrained_backbone_weights="null", n_vae_encoder_layers=1, **_LAYERS, **_CHUNKS
    ),
    "diffusion": policy(
        "diffusion",
        pretrained_backbone_weights="null",
        use_group_norm="true",
        down_dims=[16, 32],
        horizon=CHUNK,
        n_action_steps=2,
        drop_n_last_frames=1,
        # The one sampler that draws no noise after the first, so that two networks can be compared.
        noise_scheduler_type="DDIM",
        num_inference_steps=2,
    ),
    "smolvla": policy(
        "smolvla",
        vlm_model_name="smolvlm",
        resize_imgs_with_padding=[32, 32],
        num_steps=2,
        **_CHUNKS,
    ),
    "pi0": policy("pi0", num_inference_steps=2, **_PI),
    "pi05": policy("pi05", num_inference_steps=2, **_PI),
    "pi0_fast": [
        *policy(
            "pi0_fast",
            max_action_tokens=48,
            max_decoding_steps=2,
            validate_action_token_prefix="false",
            **_PI,
        ),
        *TRUST,
    ],
}
ACT = POLICIES["act"]


def arm(name, cameras=("top", "wrist"), *, dims=6, seed=0, size=(48, 64), episodes=2, **more):
    """An entry for a new dataset of an arm in degrees, whose state follows its actions."""
    values = more.pop("values", None) or [
        90 * smooth(FRAMES + 1, dims, [seed, episode]) for episode in range(episodes)
    ]
    names = [f"{joint}.pos" for joint in more.pop("joints", JOINTS[-dims:])]
    root = make_dataset(
        Path(name).absolute(),
        [rows[1:] for rows in values],
        states=[rows[:-1] for rows in values],
        names={"action": names, STATE: names},
        **more,
    )
    for number, camera in enumerate(cameras):
        own_size = size[camera] if isinstance(size, dict) else size
        add_embedded_images(root, f"observation.images.{camera}", number, own_size)
    return {"root": str(root)}


def launch(entries, args, out="out", *, fields=None, **options):
    """Train briefly, and return the last checkpoint."""
    mixture = Path(f"{out}.json")
    mixture.write_text(json.dumps({"datasets": entries, **(fields or {})}))
    robomix.launch("lerobot", mixture, [*BRIEF, *args, f"--output_dir={out}"], **options)
    return Path(out, "checkpoints/last")


def run_script(name, *args):
    with patch.object(sys, "argv", [name, *map(str, args)]):
        import_module(f"lerobot.scripts.{name.replace('-', '_')}").main()


def load(folder, *, is_trusted=False, **overrides):
    """The policy and its processors, through LeRobot's loaders."""
    trust = {"trust_remote_code": is_trusted} if IS_RECENT else {}
    config = PreTrainedConfig.from_pretrained(folder, **trust)
    for name, value in overrides.items():
        setattr(config, name, value)
    network = get_policy_class(config.type).from_pretrained(folder, config=config, strict=True)
    return network.eval(), *make_pre_post_processors(config, pretrained_path=str(folder))


def saved(folder, name="config.json"):
    return json.loads(Path(folder, name).read_text())


@contextmanager
def batches_of(kind):
    """Yields a list that gets each batch on which a policy of this type is trained."""
    policy_class, batches = get_policy_class(kind), []
    forward = policy_class.forward

    def noting(self, batch, *args, **kwargs):
        if self.training:
            batches.append({k: v.clone() if torch.is_tensor(v) else v for k, v in batch.items()})
        return forward(self, batch, *args, **kwargs)

    with patch.object(policy_class, "forward", noting):
        yield batches


class Recording:
    """The first episode of an entry, as its robot sent and took it. `zoom` enlarges the images."""

    def __init__(self, entry, zoom=1):
        stored = robomix.Mixture.open(entry["root"]).robots[0]
        self.states, self.actions = (stored.values(role)[:FRAMES] for role in ("state", "actions"))
        self.joints, self.images = stored.kept_names("actions"), {}
        for key in stored.cameras.values():
            clip = stored.source.clip(0, key)
            frames = np.stack(list(clip.read(range(FRAMES), robomix.media.recorded_size(clip))))
            self.images[key] = frames.repeat(zoom, axis=1).repeat(zoom, axis=2)

    def arrays(self, frame):
        images = {key: frames[frame] for key, frames in self.images.items()}
        return {STATE: self.states[frame].astype(np.float32)} | images

    def tensors(self, frame):
        tensors = {key: torch.tensor(value) for key, value in self.arrays(frame).items()}
        images = {key: tensors[key].permute(2, 0, 1) / 255 for key in self.images}
        return tensors | images | {"task": "move the block"}


class ReplayingRobot:
    """Shows a recording frame by frame, keeps what it is sent, and then presses Ctrl-C."""

    name = robot_type = "replay"
    is_connected = False

    def __init__(self, recording):
        self._recording, self.sent = recording, []
        self.cameras = {key.rpartition(".")[2]: v for key, v in recording.images.items()}
        self.action_features = dict.fromkeys(recording.joints, float)
        shapes = {name: frames.shape[1:] for name, frames in self.cameras.items()}
        self.observation_features = self.action_features | shapes

    def connect(self):
        self.is_connected = True

    def disconnect(self):
        self.is_connected = False

    def get_observation(self):
        frame = len(self.sent)
        if frame == FRAMES:
            raise KeyboardInterrupt
        state = dict(zip(self._recording.joints, self._recording.states[frame], strict=True))
        return state | {name: frames[frame] for name, frames in self.cameras.items()}

    def send_action(self, action):
        self.sent.append([action[joint] for joint in self._recording.joints])
        return action


def roll_out(recording, *args):
    """The actions that `lerobot-rollout` sends a robot that replays `recording`."""
    robot = ReplayingRobot(recording)
    defaults = ["--robot.type=so101_follower", "--robot.port=none", "--task=move the block"]
    fixed = ["--device=cpu", "--return_to_initial_position=false"]
    with (
        patch("lerobot.rollout.context.make_robot_from_config", lambda _: robot),
        patch("signal.signal"),
    ):
        run_script("lerobot-rollout", *defaults, *args, *fixed)
    return np.array(robot.sent)


def serve(recording, folder, *, is_trusted=False):
    """The actions that the policy server's runner answers with, one chunk after another."""
    from lerobot.inference.contracts import ObservationSnapshot
    from lerobot.remote_inference.configs import ModelConfig, ServerConfig
    from lerobot.remote_inference.deployment import load_deployment
    from lerobot.transport.zenoh import ZenohConfig
    from lerobot.utils.feature_spec import FeatureSpec

    def joints(name):
        shape, names = (len(recording.joints),), recording.joints
        return FeatureSpec(name, shape, "float32", names=names, semantics="test")

    cameras = [
        FeatureSpec(key, frames.shape[1:], "uint8", "rgb", semantics="test")
        for key, frames in recording.images.items()
    ]
    config = ServerConfig(
        deployment="test",
        model=ModelConfig(str(folder), device="cpu", trust_remote_code=is_trusted),
        # Loading opens no socket.
        zenoh=ZenohConfig(listen_endpoints=["tcp/127.0.0.1:7447"]),
        semantics="test",
        features=[joints(STATE), *cameras],
        action_feature=joints("action"),
    )
    runner, _ = load_deployment(config)
    snapshots = [
        ObservationSnapshot(recording.arrays(frame), 0.0, "move the block")
        for frame in range(0, FRAMES, CHUNK)
    ]
    return np.concatenate([runner.predict(snapshot).canonical_actions for snapshot in snapshots])

"""Run in openpi's environment: train, load the checkpoint, and act on recorded observations.

The loaded network is replaced by one that returns the targets that training had for the sample.
"""

import dataclasses
import json
import shutil
import socket
import threading
from pathlib import Path
from unittest.mock import patch

import numpy as np
import openpi_stand_ins
import recorded_robots as robots
import wandb
from openpi.models.model import Observation
from openpi.models.pi0_fast import Pi0FASTConfig
from openpi.serving.websocket_policy_server import WebsocketPolicyServer
from openpi.training import config as configs
from openpi.training.weight_loaders import CheckpointWeightLoader
from openpi_client.websocket_client_policy import WebsocketClientPolicy

import robomix
from robomix.integrations.launching import Feed
from robomix.integrations.openpi import load_policy
from robomix.integrations.openpi.batches import Converter

ARGS = [f"--model.action-horizon={robots.CHUNK}", "--batch-size=12", "--num-workers=0"]
ARGS += ["--num-train-steps=2"]
TOO_NARROW = ["--model.action-dim=4", "--wandb-enabled"]


def register(name, **changes):
    """A config that has openpi's default for wandb."""
    config = dataclasses.replace(configs.get_config("debug"), name=name, wandb_enabled=True)
    configs._CONFIGS_DICT[name] = dataclasses.replace(config, overwrite=False, **changes)


def train(name, mixture, *args):
    """The run's folder, and each batch with what the model got for it."""
    seen, convert = [], Converter.__call__

    def noted(self, batch):
        seen.append((batch, convert(self, batch)))
        return seen[-1][1]

    with patch.object(Converter, "__call__", noted):
        return robomix.launch("openpi", mixture, [name, *ARGS, *args], val_samples=2), seen


def served(policy):
    """A client of openpi's server. It waits until the server is up."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = WebsocketPolicyServer(policy, "127.0.0.1", port, metadata=policy.metadata)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return WebsocketClientPolicy("127.0.0.1", port)


def replay(policy, client, batch, inputs, row):
    name, episode, frame = (batch[key][row] for key in ("dataset", "episode", "frame"))
    tokens, is_target = inputs["tokenized_prompt"][row], inputs.get("token_loss_mask")
    prompt, targets = tokens[inputs["tokenized_prompt_mask"][row]], inputs["actions"][row]
    if is_target is not None:
        targets = tokens[is_target[row]]
        prompt = prompt[: -len(targets)]
        targets = np.pad(targets, (0, 256 - len(targets))).astype(np.float32)
    given = []
    policy._network._sample_actions = lambda _, seen: given.append(seen) or targets[None]
    observation = robots.observation_at(name, episode, frame) | {"dataset": name}
    actions = client.infer(observation)["actions"]
    [seen], trained = given, Observation.from_dict(inputs | {"image": dict(inputs["image"])})
    width = seen.state.shape[-1]
    return {
        "dataset": name,
        "error": robots.error_of(actions, name, episode, frame),
        "masks": [bool(mask[0]) for mask in seen.image_masks.values()],
        "same_inputs": all(
            np.allclose(seen.images[slot][0], trained.images[slot][row], atol=1e-6)
            and seen.image_masks[slot][0] == trained.image_masks[slot][row]
            for slot in trained.images
        )
        and np.array_equal(seen.tokenized_prompt[seen.tokenized_prompt_mask], prompt)
        and np.allclose(seen.state[0], trained.state[row, :width], atol=1e-6),
    }


def round_trip(name, *args):
    out, seen = train(name, robots.mixture_of(robots.ALL), *args)
    # A checkpoint needs nothing else of its run.
    moved = shutil.move(out / "1", f"moved_{name}")
    shutil.rmtree(out)
    policy = load_policy(name, moved, "plain")
    try:
        untrained = list(policy.infer(robots.observation_at("plain", 0, 0))["actions"].shape)
    except robomix.TokenError as error:
        untrained = str(error)
    client = served(policy)
    rows = [replay(policy, client, *both, row) for both in seen[:3] for row in range(12)]
    return {"untrained": untrained, "metadata": client.get_server_metadata(), "rows": rows}


def fine_tuned_tokenizers():
    """Those of a base, of a run that starts from it on other data, and of that run resumed."""
    base = CheckpointWeightLoader("moved_fast/params")
    register("tuned", model=Pi0FASTConfig(), weight_loader=base)
    train("tuned", robots.mixture_of(["pose"]))
    folders = [Path("moved_fast"), shutil.copytree("checkpoints/tuned/debug/1", Path("tuned"))]
    out, _ = train("tuned", robots.mixture_of(["pose"]), "--resume", "--num-train-steps=3")
    tokenizers = [folder / "assets/robomix/fast_tokenizer" for folder in [*folders, out / "2"]]
    tokenizers.append(out / "robomix/bundle/tokenizer")
    return [robomix.Tokenizer.load(folder).fingerprint for folder in tokenizers]


def saved_when_validation_fails(*args):
    register("failing")
    shutil.rmtree("checkpoints/failing", ignore_errors=True)
    saved = []

    def fail(feed, *_):
        saved.extend(path.name for path in feed.folder.parent.glob("*/assets/robomix/*.json"))
        raise MemoryError

    with patch.object(Feed, "validate", fail):
        try:
            arguments = [*args, "failing", *ARGS, "--save-interval=1"]
            arguments += ["--pytorch-training-precision=float32"]
            robomix.launch("openpi", robots.mixture_of(["plain"]), arguments)
        except MemoryError:
            return sorted(saved)


def refusal(name, *args):
    """The message, and whether the run's folder is left behind."""
    try:
        robomix.launch("openpi", robots.mixture_of(["pose"]), [*args, name, *ARGS, *TOO_NARROW])
    except robomix.ConfigError as error:
        return str(error), Path("checkpoints", name, "debug").exists()


openpi_stand_ins.stand_in_tokenizer()
openpi_stand_ins.shrink()
register("fast", model=Pi0FASTConfig(action_dim=7))
register("pi05", model=configs.get_config("debug_pi05").model)
with patch.object(wandb, "init", wraps=wandb.init) as init:
    result = {"fast": round_trip("fast"), "pi05": round_trip("pi05", "--model.max-token-len=90")}
    result["too_narrow"] = refusal("pi05")
result["fast_in_pytorch"] = refusal("fast", "train_pytorch.py")
result["wandb"] = [{"mode": call.kwargs.get("mode")} for call in init.call_args_list]
result["tokenizers"] = fine_tuned_tokenizers()
result["saved"] = [saved_when_validation_fails(), saved_when_validation_fails("train_pytorch.py")]
[checkpoint] = Path("checkpoints/failing/debug").glob("[0-9]*")
eager = dataclasses.replace(configs.get_config("failing").model, pytorch_compile_mode=None)
register("failing", model=eager)
policy = load_policy("failing", checkpoint, sample_kwargs={"num_steps": 2})
result["pytorch"] = policy.infer(robots.observation_at("plain", 0, 0))["actions"].shape
Path("result.json").write_text(json.dumps(result))

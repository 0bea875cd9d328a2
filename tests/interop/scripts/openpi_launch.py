"""Run in openpi's environment: its two scripts through `robomix.launch`, then its policy.

The argument is JSON: the `mixture`, and the `args` of a run that is then resumed.
"""

import dataclasses
import io
import json
import os
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import sentencepiece
import stand_ins
import watched
from openpi import transforms
from openpi.models import gemma, siglip
from openpi.policies.policy_config import create_trained_policy
from openpi.training import checkpoints
from openpi.training import config as configs

import robomix


def stand_in_tokenizer():
    """In the place of openpi's cache from which it reads PaliGemma's, so that it asks for none."""
    path = Path(os.environ["OPENPI_DATA_HOME"]) / "big_vision/paligemma_tokenizer.model"
    path.parent.mkdir(parents=True)
    model, words = io.BytesIO(), [f"Task: {n}, State: {n};" for n in range(256)]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*words, "Action: |"]),
        model_writer=model,
        model_type="char",
        user_defined_symbols=[f"<{n}>" for n in range(4096)],
        vocab_size=4200,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    path.write_bytes(model.getvalue())


def shrink():
    """Its `dummy` variant keeps a vision tower of 400 million weights, which no setting changes."""
    small = {"width": 16, "depth": 1, "mlp_dim": 16, "num_heads": 2, "patch_size": (56, 56)}
    patch.object(siglip, "decode_variant", lambda _: small).start()
    patch.object(gemma, "PALIGEMMA_VOCAB_SIZE", 4200).start()
    stand_ins.shrink_paligemma(4200)


def act(name, checkpoint, head, width):
    """As docs/frameworks.md shows it, and the state as the model then gets it."""
    data = configs.SimpleDataConfig(data_transforms=lambda _: transforms.Group())
    config = dataclasses.replace(configs.get_config(name), data=data)
    config = dataclasses.replace(config, model=dataclasses.replace(config.model, action_horizon=8))
    stats = checkpoints.load_norm_stats(f"{checkpoint}/assets", head)
    policy = create_trained_policy(config, checkpoint, norm_stats=stats)
    cameras = ("base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb")
    observation = {
        "image": {key: np.zeros((480, 640, 3), np.uint8) for key in cameras},
        "image_mask": {key: np.bool_(key == cameras[0]) for key in cameras},
        "state": np.linspace(-1, 1, width),
        "prompt": "lift",
    }
    return {
        "actions": policy.infer(observation)["actions"].tolist(),
        "state": policy._input_transform(dict(observation))["state"].tolist(),
    }


def fast_ids(mixture):
    """pi0-FAST has no small variant, so only its transforms meet the stream."""
    from robomix.integrations.launching import Feed, Request
    from robomix.integrations.openpi.batches import Converter, needs_of

    model = dataclasses.replace(configs.get_config("pi0_fast_libero").model, action_horizon=8)
    config = dataclasses.replace(configs.get_config("debug"), model=model)
    feed = Feed(Request(mixture, []), needs_of(config), Path("fast"))
    options = {"seed": 0, "rank": 0, "world_size": 1, "workers": 0, "image_size": (224, 224)}
    [batch] = [next(feed.start(batch_size=8, **options).shard(0, 1))]
    sample = Converter(config, feed)(batch)
    size = sentencepiece.SentencePieceProcessor(
        str(Path(os.environ["OPENPI_DATA_HOME"]) / "big_vision/paligemma_tokenizer.model")
    ).vocab_size()
    theirs = size - 1 - 128 - sample["tokenized_prompt"]
    return [
        {"theirs": row[loss].tolist(), "ours": ours[mask].tolist()}
        for row, loss, ours, mask in zip(
            theirs, sample["token_loss_mask"], batch["tokens"], batch["token_mask"], strict=True
        )
    ]


job = json.loads(sys.argv[1])
stand_in_tokenizer()
shrink()
watched.watch()
out = robomix.launch("openpi", job["mixture"], [*job["args"], "--num-train-steps=3"], val_samples=3)
resumed = [*job["args"], "--num-train-steps=4", "--no-overwrite", "--resume"]
robomix.launch("openpi", job["mixture"], resumed, val_samples=3)
result = {"narrow": act(job["args"][0], out / "3", "narrow", 2), "fast": fast_ids(job["mixture"])}
os.environ["DRAWN"] = "drawn_by_pytorch"
pytorch = ["train_pytorch.py", *job["args"], "--exp-name=pytorch"]
pytorch += ["--pytorch-training-precision=float32"]
robomix.launch("openpi", job["mixture"], [*pytorch, "--num-train-steps=3"], val_samples=3)
resumed = [*pytorch, "--num-train-steps=4", "--no-overwrite", "--resume"]
robomix.launch("openpi", job["mixture"], resumed, val_samples=3)
Path("result.json").write_text(json.dumps(result))

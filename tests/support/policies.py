"""Small inputs for training, a tiny random SmolVLM and a policy as a user would write it."""

import json

import numpy as np
import torch

from robomix.policy import Shapes, masked_l1
from tests.support.cameras import add_video
from tests.support.datasets import make_dataset, write_mixture
from tests.support.video import numbered_png

LENGTHS = [1] * 8 + [2, 3, 5, 7, 0, 30]
SHAPES = Shapes(
    chunk_size=6,
    action_dim=4,
    state_dim=3,
    history=1,
    heads=["narrow", "wide"],
    action_widths=[2, 4],
    token_widths=[2, 4],
    token_lengths=LENGTHS,
    token_values=np.array([*range(-4, 4), *np.random.default_rng(0).integers(-4, 4, 47)]),
    token_scale=4,
)
TINY_EXPERT = {"expert_width": 32, "expert_depth": 1, "steps_per_token": 4, "flow_steps": 3}
TINY = {"width": 32, "depth": 1, **TINY_EXPERT}


def synthetic_batch(seed=0):
    """A narrow robot at its episode's end, a wide robot with one camera, and a VQA row."""
    rng = np.random.default_rng(seed)
    return {
        "head": ["narrow", "wide", "questions"],
        "prompt": ["lift the red cube", "wave", "what colour is it?"],
        "response": ["", "", "red"],
        "state": rng.normal(size=(3, 3)).astype(np.float32),
        "actions": rng.normal(size=(3, 6, 4)).astype(np.float32),
        "action_is_pad": np.arange(6) >= np.array([[4], [6], [0]]),
        "action_dim_mask": np.arange(4) < np.array([[2], [4], [0]]),
        "tokens": rng.integers(0, 9, (3, 9)).astype(np.int32),
        "token_mask": np.arange(9) < np.array([[5], [9], [0]]),
        "images": rng.integers(0, 256, (3, 2, 32, 32, 3), dtype=np.uint8),
        "image_mask": np.array([[True, True], [False, True], [True, False]]),
        "seed": np.array([10, 11, 12]),
    }


def four_entry_mixture(folder):
    """One repo twice, a wider robot with a camera, and a VQA entry."""
    arm = make_dataset(folder / "arm", lengths=[12] * 8)
    hand = add_video(
        make_dataset(folder / "hand", lengths=[9] * 4, dims=5), "observation.images.top"
    )
    with (folder / "questions.jsonl").open("w") as rows:
        for number in range(6):
            (folder / f"{number}.png").write_bytes(numbered_png(number))
            row = {"image": f"{number}.png", "question": "Odd?", "answer": str(number % 2 == 1)}
            print(json.dumps(row), file=rows)
    tags = {"repo_id": "lab/arm", "root": arm, "robot_type": "arm", "control_mode": "joint"}
    entries = [
        tags | {"episodes": [0, 1, 2, 3]},
        hand,
        tags | {"episodes": [4, 5, 6, 7]},
        {"vqa": "questions", "root": folder / "questions.jsonl"},
    ]
    fields = {"weights": [4, 3, 1, 2], "val_split_ratio": 0.5, "action_chunk": 4}
    # A standard error needs two held-out episodes of each entry.
    fields["split"] = "ranked"
    return write_mixture(folder / "mixture.json", entries, **fields)


def save_tiny_vlm(folder, seed=0):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import (
        PreTrainedTokenizerFast,
        SmolVLMConfig,
        SmolVLMForConditionalGeneration,
    )

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    letters = Tokenizer(models.BPE({letter: n for n, letter in enumerate(alphabet)}, []))
    letters.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=letters, bos_token="<s>", eos_token="</s>")
    size = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    text = {"vocab_size": len(tokenizer), "num_hidden_layers": 2, "num_key_value_heads": 1}
    config = SmolVLMConfig(
        text_config={"model_type": "llama", "initializer_range": 0.2, **text, **size},
        vision_config={"image_size": 32, "patch_size": 8, "num_hidden_layers": 1, **size},
        scale_factor=2,
        pad_token_id=0,
    )
    torch.manual_seed(seed)
    SmolVLMForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


class LinearPolicy(torch.nn.Module):
    """A user's own policy, with dropout, tied weights and every optional method for training."""

    def __init__(self, request):
        super().__init__()
        self.layer = self.tied = torch.nn.Linear(
            request.bundle.state_dim, request.bundle.action_dim
        )
        self.dropout = torch.nn.Dropout(request.options.get("dropout", 0.2))

    def forward(self, batch):
        l1 = masked_l1(self.layer(self.dropout(batch["state"]))[:, None], batch)
        return {"Loss": l1, "L1 Loss": l1}

    def make_optimizer(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)

    def save_extra(self, folder):
        (folder / "bias.txt").write_text(str(self.layer.bias.tolist()))


def losses(metrics):
    """The figures of metrics.jsonl that do not depend on the clock, by step and key."""
    timed = ("Training/Step Seconds", "Training/Data Wait Share")
    return {
        (r["step"], key): value for r in metrics for key, value in r.items() if key not in timed
    }


class StepCounter(torch.nn.Module):
    """Counts its steps in its weights and in a file of its own. Each validation is its best."""

    def __init__(self, request):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.register_buffer("steps", torch.tensor(0))
        if request.checkpoint:
            self.steps_in_extra_file = int((request.checkpoint / "steps.txt").read_text())

    def forward(self, batch):
        self.steps += self.training
        return {"Loss": (0 * self.weight - self.steps).expand(len(batch["dataset"]))}

    def save_extra(self, folder):
        (folder / "steps.txt").write_text(str(self.steps.item()))


class ActionSize(torch.nn.Module):
    """Learns nothing. A sample's loss is the mean size of its normalized actions."""

    def __init__(self, request):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def forward(self, batch):
        return {"Loss": 0 * self.weight + batch["actions"].abs().mean(dim=(1, 2))}

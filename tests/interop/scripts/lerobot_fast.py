"""Run in LeRobot's environment: its dataset, normalizer and FAST tokenizer step, as in pi0_fast.

Arguments: a dataset, the folder that `robomix export --to lerobot` wrote, and its stats file.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.datasets.io_utils import cast_stats_to_numpy
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.policies.pi0_fast.configuration_pi0_fast import PI0FastConfig
from lerobot.policies.pi0_fast.modeling_pi0_fast import PI0FastPolicy
from lerobot.processor import ActionTokenizerProcessorStep, NormalizerProcessorStep
from lerobot.processor.converters import batch_to_transition, transition_to_batch
from lerobot.utils.constants import ACTION_TOKEN_MASK, ACTION_TOKENS
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

WORDS = 4096


def text_tokenizer(folder):
    """A stand-in for PaliGemma's, which is gated. The step uses its size and three markers."""
    words = ["<pad>", "<bos>", "Action", ":", "|", *(f"w{n}" for n in range(WORDS - 5))]
    model = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "<pad>"))
    model.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=model, bos_token="<bos>").save_pretrained(folder)
    return folder


def normalized(actions, stats):
    features = {"action": PolicyFeature(FeatureType.ACTION, actions.shape[-1:])}
    step = NormalizerProcessorStep(features, PI0FastConfig().normalization_mapping, stats)
    return transition_to_batch(step(batch_to_transition({"action": actions})))["action"]


root, export, stats_file = map(Path, sys.argv[1:])
dataset = LeRobotDataset("local/x", root, delta_timestamps={"action": [n / 30 for n in range(50)]})
items = [dataset[int(row)] for row in torch.linspace(0, len(dataset) - 1, 24)]
actions = torch.stack([item["action"] for item in items])
chunks = normalized(actions, dataset.meta.stats)

step = ActionTokenizerProcessorStep(
    action_tokenizer_name=str(export / "tokenizer"),
    trust_remote_code=True,
    paligemma_tokenizer_name=text_tokenizer("text"),
)
batch = transition_to_batch(step(batch_to_transition({"action": chunks})))
rows = zip(batch[ACTION_TOKENS], batch[ACTION_TOKEN_MASK], strict=True)
ids = [WORDS - 1 - step.fast_skip_tokens - tokens[mask][3:-1] for tokens, mask in rows]
policy = SimpleNamespace(action_tokenizer=step.action_tokenizer)
result = {
    "places": [[int(item["episode_index"]), int(item["frame_index"])] for item in items],
    "normalized": chunks.tolist(),
    "with_exported_stats": normalized(
        actions, cast_stats_to_numpy(json.loads(stats_file.read_text()))
    ).tolist(),
    "ids": [row.tolist() for row in ids],
    "decoded": PI0FastPolicy.decode_actions_with_fast(policy, ids, *chunks.shape[1:]).tolist(),
}
Path("result.json").write_text(json.dumps(result))

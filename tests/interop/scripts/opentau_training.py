"""Run in OpenTau's environment: what its training path makes of mixtures and tokenizers.

The argument is a JSON list of jobs: a `mixture`, a `tokenizer` per config version, and an `out`.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import draccus
import torch
from opentau.configs.default import DatasetMixtureConfig
from opentau.configs.train import TrainPipelineConfig
from opentau.configs.types import FeatureType, NormalizationMode, PolicyFeature
from opentau.datasets.factory import make_dataset_mixture
from opentau.policies.normalize import Normalize
from opentau.policies.pi05.configuration_pi05 import PI05Config
from opentau.policies.pi05.modeling_pi05 import PI05Policy
from transformers import AutoProcessor

ROWS = 12


def open_mixture(path):
    config = TrainPipelineConfig(
        dataset_mixture=draccus.parse(DatasetMixtureConfig, config_path=path, args=[]),
        policy=PI05Config(),
        batch_size=1,
        dataloader_batch_size=1,
        num_workers=0,
        num_cams=0,
        use_policy_training_preset=False,
    )
    return make_dataset_mixture(config)


def as_policy_does(mixture, items, version, tokenizer):
    config = PI05Config(config_version=version, discrete_action_max_length=512)
    normalize = Normalize(
        {"actions": PolicyFeature(FeatureType.ACTION, (32,))},
        {"ACTION": NormalizationMode.MIN_MAX},
        per_dataset_stats=mixture.meta.per_norm_key_stats,
        zero_range_center=config.zero_range_centers_on_zero(),
        eps=config.normalization_epsilon(),
    ).to(torch.bfloat16)
    actions, heads = (torch.stack([i[key] for i in items]) for key in ("actions", "dataset_index"))
    normalized = normalize({"actions": actions}, heads)["actions"]
    processor = AutoProcessor.from_pretrained(tokenizer, trust_remote_code=True)
    # The methods of a policy, without its three billion weights.
    policy = SimpleNamespace(config=config, discrete_action_processor=processor)
    PI05Policy._check_discrete_action_tokenizer_convention(policy, tokenizer)
    ids, mask = PI05Policy.prepare_discrete_actions(policy, {"discrete_actions": normalized})
    other = SimpleNamespace(config=PI05Config(config_version=1 - version))
    try:
        PI05Policy._check_discrete_action_tokenizer_convention(other, tokenizer)
        refused = False
    except ValueError:
        refused = True
    return {
        "normalized": normalized.float().tolist(),
        "ids": [row[kept].tolist() for row, kept in zip(ids, mask, strict=True)],
        "vocab_size": processor.vocab_size,
        "other_version_refuses": refused,
    }


def run(job):
    mixture = open_mixture(job["mixture"])
    meta = mixture.meta
    items = [
        dataset[int(row)]
        for dataset in mixture.datasets
        for row in torch.linspace(0, len(dataset) - 1, ROWS)
    ]
    return {
        "names": mixture.dataset_names,
        "weights": mixture.dataset_weights,
        "heads": {name: meta.norm_keys[n] for name, n in meta.dataset_to_norm_index.items()},
        "stats": {
            key: {role: {k: v.tolist() for k, v in stats[role].items()} for role in stats}
            for key, stats in zip(meta.norm_keys, meta.per_norm_key_stats, strict=True)
        },
        "places": [[i["dataset_repo_id"], i["episode_index"], i["frame_index"]] for i in items],
        "is_pad": [item["action_is_pad"].tolist() for item in items],
        "versions": [as_policy_does(mixture, items, *pair) for pair in enumerate(job["tokenizer"])],
    }


if __name__ == "__main__":
    for job in json.loads(sys.argv[1]):
        Path(job["out"]).write_text(json.dumps(run(job)))

"""The stream's batches as openpi's models take them, through openpi's own model transforms."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from openpi import transforms
from openpi.training import config as configs

from robomix.errors import ConfigError, listing, warn
from robomix.integrations.launching import Feed, Needs
from robomix.stream import Batch

IMAGE_SIZE = (224, 224)


def needs_of(config: Any) -> Needs:
    model = config.model
    return Needs(
        trainer="openpi",
        chunk_size=model.action_horizon,
        chunk_setting="--model.action-horizon",
        normalization="mean_std" if model.model_type.name == "PI0" else "quantile",
        uses_tokens=_is_fast(model),
    )


class Converter:
    """From a batch to the dict that `Observation.from_dict` takes, with `actions`.

    The stream stands in for the config's data transforms and its normalization. Each sample meets
    the model's transforms at its robot's own widths, as it will when the policy is served.
    """

    def __init__(self, config: Any, feed: Feed) -> None:
        model = config.model
        self._bundle = feed.bundle
        self._cameras = list(model.inputs_spec()[0].images)
        heads = [feed.bundle.heads[entry.head] for entry in feed.mixture.robots]
        widest = max(max(head.action_dim, head.state_dim) for head in heads)
        self._width = max(widest, model.action_dim)
        self._require_room(model, feed, widest)
        # A model that starts from a checkpoint keeps the tokenizer that it knows.
        is_fresh = type(config.weight_loader).__name__ != "CheckpointWeightLoader"
        is_default = not (_is_fast(model) and model.fast_model_tokenizer_kwargs)
        if _is_fast(model) and is_fresh and is_default and model.fast_model_tokenizer is None:
            own = {"fast_tokenizer_path": str(feed.tokenizer_folder)}
            model = replace(model, fast_model_tokenizer_kwargs=own)
        self._transform = transforms.compose(configs.ModelTransformFactory()(model).inputs)

    def __call__(self, batch: Batch) -> dict[str, Any]:
        samples = [self._sample(batch, row) for row in range(len(batch["dataset"]))]
        return jax.tree.map(lambda *values: np.stack(values), *samples)

    def _sample(self, batch: Batch, row: int) -> dict[str, Any]:
        head = self._bundle.heads[batch["head"][row]]
        images, shown = list(batch["images"][row, 0]), list(batch["image_mask"][row])
        lacking = len(self._cameras) - len(images)
        images += [np.zeros((*IMAGE_SIZE, 3), np.uint8)] * lacking
        sample = self._transform(
            {
                "image": dict(zip(self._cameras, images, strict=True)),
                "image_mask": dict(zip(self._cameras, shown + [np.False_] * lacking, strict=True)),
                "state": batch["state"][row, 0, : head.state_dim],
                "actions": batch["actions"][row, :, : head.action_dim],
                "prompt": batch["prompt"][row],
            }
        )
        # pi0-FAST's transforms pad nothing, as it reads only the tokens.
        return sample | {
            k: transforms.pad_to_dim(sample[k], self._width) for k in ("state", "actions")
        }

    def _require_room(self, model: Any, feed: Feed, widest: int) -> None:
        slots = len(self._cameras)
        if more := [e.name for e in feed.mixture.robots if max(e.cameras, default=0) >= slots]:
            raise ConfigError(
                f"{listing(more)}: openpi has {slots} cameras, {listing(self._cameras)}. Choose "
                "them, in that order, with `cameras` in the mixture."
            )
        if _is_fast(model):
            return
        if widest > model.action_dim:
            raise ConfigError(
                f"The widest state or action has {widest} dimensions, and the model "
                f"{model.action_dim}. Raise --model.action-dim, or drop some in the mixture."
            )
        warn(
            "openpi's flow models cannot keep padding out of their loss. As on its own data, they "
            f"learn zeros up to {model.action_dim} dimensions."
        )


def _is_fast(model: Any) -> bool:
    return model.model_type.name == "PI0_FAST"

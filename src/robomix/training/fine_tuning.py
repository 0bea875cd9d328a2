"""Fine-tuning: loading another run's weights, and freezing parts of the policy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from robomix.base.errors import ConfigError, listing, nearest, warn
from robomix.policy import Parent
from robomix.runs import Ancestor, lineage_of
from robomix.storage import Json
from robomix.training import checkpoints
from robomix.training.checkpoints import CheckpointRecord
from robomix.training.policies import FROM_PYTHON, PolicyRequest, is_user_code
from robomix.training.run_folder import read_whole
from robomix.transforms import ROLES

# A fine-tune inherits these settings, so that it starts with the parent's predictions and
# validation results.
_INHERITED = {"policy", "images", "image_size", "val_samples"}


@dataclass(frozen=True)
class InitCheckpoint:
    """The checkpoint that a fine-tune starts from, read into memory."""

    record: CheckpointRecord
    parent: Parent
    path: Path

    @classmethod
    def read(cls, path: Path) -> "InitCheckpoint":
        """Read a run's best checkpoint, or the folder of one checkpoint."""

        def read(folder: Path) -> "InitCheckpoint":
            record = checkpoints.read_record(folder)
            parent = Parent(
                weights=checkpoints.read_tensors(folder / checkpoints.MODEL),
                bundle=checkpoints.read_bundle(folder, record),
                type=record.settings.policy.type,
                history=record.features.history,
                cameras=record.cameras,
                folder=folder,
            )
            return cls(record, parent, path.absolute())

        return read_whole(path, "best", read)

    @property
    def lineage(self) -> list[Ancestor]:
        """The new run's ancestors, oldest first."""
        return lineage_of(self.record, self.path, self.parent.bundle)

    def settings_for(self, policy_type: str | None) -> dict[str, Any]:
        """The inherited default settings. `policy_type` is the new run's choice, if any."""
        policy = self.record.equivalent_policy or self.record.settings.policy
        settings = self.record.settings.model_dump(include=_INHERITED)
        old, new = policy.type, policy_type or policy.type
        # A user's own policy may be named in one run, and passed as an object in the next.
        are_custom = all(kind == FROM_PYTHON or is_user_code(kind) for kind in (old, new))
        is_same = old == new or are_custom
        return settings | {"policy": policy.model_dump() if is_same else {}}

    def load_into(self, policy: nn.Module, request: PolicyRequest, *, allow_partial: bool) -> None:
        """Load the parent's weights into a new `policy`.

        If something cannot carry over, this raises a `ConfigError` that lists all of it. With
        `allow_partial`, it warns instead, as long as at least one weight fits.
        """
        inherit = getattr(policy, "inherit", None)
        weights = inherit(self.parent, request.bundle) if inherit else self.parent.weights
        initial = policy.state_dict()
        fitting = {k: v for k, v in weights.items() if k in initial and v.shape == initial[k].shape}
        lost = list(self._changes(request, by_key=inherit is not None))
        if fresh := [name for name in initial if name not in fitting]:
            lost.append(f"these weights would be newly initialized: {listing(fresh)}")
        if unused := [name for name in weights if name not in initial]:
            lost.append(f"these weights are not used by the new policy: {listing(unused)}")
        lines = "".join(f"\n  {line}" for line in lost)
        if lost and not (allow_partial and fitting):
            fix = (
                "Add --allow-partial to start from the remaining weights"
                if fitting
                else "No weight fits the new policy"
            )
            raise ConfigError(
                f"Not all of {self.path} can carry over:{lines}\n{fix}. To keep everything, leave "
                "out --bundle, and use that run's policy, chunk size, history and image settings."
            )
        if lost:
            warn(f"Not all of {self.path} carries over:{lines}")
        checkpoints.load_weights(policy, initial | fitting, self.parent.folder)
        self._warn_about_cameras(request)

    def _changes(self, request: PolicyRequest, *, by_key: bool) -> Iterator[str]:
        """Describe the changes that give the parent's weights another meaning, whatever their
        shape.

        `by_key` says that the policy matches normalization heads by key, so their order is free.
        """
        old, new = self.parent.bundle, request.bundle
        sizes = [size or "none" for size in (request.image_size, self.record.settings.frame_size)]
        for what, now, was in [
            ("the chunk size", new.chunk_size, old.chunk_size),
            ("n_obs_history", request.history or 1, self.parent.history or 1),
            ("the image size", *sizes),
        ]:
            if now != was:
                yield f"{what} is {now}, but was {was}"
        for earlier in self.record.features:
            feature = request.features.get(earlier.name) or earlier
            yield from feature.changes_since(earlier)
            offsets = feature.offsets
            # Other lengths of the chunk and of the state's history are reported above.
            is_reported = earlier.name in ROLES and len(offsets) != len(earlier.offsets)
            if offsets != earlier.offsets and not is_reported:
                yield (
                    f"{earlier.name} is at the offsets {list(offsets)}, but was at "
                    f"{list(earlier.offsets)}"
                )
        if new.tokenizer.fingerprint != old.tokenizer.fingerprint:
            yield "the tokenizer has another vocabulary"
        if gone := [key for key in old.heads if key not in new.heads]:
            yield f"the bundle lacks the heads {listing(gone)}"
        elif not by_key and new.head_keys[: len(old.heads)] != old.head_keys:
            yield "the bundle has the heads in another order"
        kept = [key for key in old.heads if key in new.heads]
        refitted = [
            key for key in kept if _is_refitted(old.normalization[key], new.normalization[key])
        ]
        if refitted:
            yield f"these heads have other statistics: {listing(refitted)}"

    def _warn_about_cameras(self, request: PolicyRequest) -> None:
        old, new = self.parent.bundle.manifest.datasets, request.bundle.manifest.datasets
        changed = [name for name in old if name in new and new[name].cameras != old[name].cameras]
        if changed and request.image_size:
            warn(
                f"{listing(changed)} had other cameras in {self.path}, so the policy's "
                "predictions for that data will change."
            )


def freeze(policy: nn.Module, parts: Sequence[str]) -> None:
    """Keep the weights under these names fixed. A name may have wildcards, as in `*.blocks.0`."""
    weights = dict(policy.named_parameters(remove_duplicate=False))
    for part in parts:
        named = [weight for name, weight in weights.items() if _is_in(name, part)]
        if not named:
            modules = [name for name, _ in policy.named_modules() if name]
            hint = nearest(part, sorted(modules, key=lambda name: name.count(".")) or [*weights])
            raise ConfigError(f"freeze: the policy has no weights under {part!r}. {hint}")
        for weight in named:
            weight.requires_grad_(False)
    for name, module in policy.named_modules():
        # Batch norm learns its statistics without any gradient.
        if getattr(module, "track_running_stats", False) and any(_is_in(name, p) for p in parts):
            module.register_forward_pre_hook(_set_eval_mode)
    if parts:
        policy.register_forward_hook(_ensure_gradient)


def _is_in(name: str, part: str) -> bool:
    return fnmatchcase(name, part) or fnmatchcase(name, f"{part}.*")


def _set_eval_mode(module: nn.Module, _: object) -> None:
    module.eval()


def _ensure_gradient(policy: nn.Module, _: object, output: object) -> dict[str, Tensor] | None:
    """Connect the loss to a trainable weight if the batch reached only frozen ones.

    Every rank must take a backward pass, or the others would wait for it.
    """
    loss = output.get("Loss") if isinstance(output, Mapping) else None
    if not (torch.is_grad_enabled() and isinstance(loss, Tensor)) or loss.requires_grad:
        return None
    assert isinstance(output, Mapping)
    trainable = (weight for weight in policy.parameters() if weight.requires_grad)
    return {**output, "Loss": loss + 0 * next(trainable, loss).sum()}


def _is_refitted(was: Json, now: Json) -> bool:
    """Whether a head's normalization has changed. Added features do not count as a change."""
    kept = {name: now.get("features", {}).get(name) for name in was.get("features", {})}
    return was | {"features": was.get("features", {})} != now | {"features": kept}

"""The stream's raw batches and the bundle's statistics in OpenTau's standard data format."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomix.bundle import Bundle
from robomix.errors import ConfigError, listing, warn
from robomix.export import IMAGENET
from robomix.media import centred, fitted_size
from robomix.mixture import Mixture
from robomix.stream import Batch
from robomix.transforms import ROLES

# Labels of an episode that some of its policies can use, and that the stream does not have.
_LABELS = {"speed": np.int64, "mistake": np.bool_, "quality": np.int64}


class Layout:
    """The shapes that OpenTau's train config `cfg` asks for. Raises if a robot exceeds them."""

    def __init__(self, cfg: Any, mixture: Mixture, bundle: Bundle) -> None:
        self._cfg, self._mixture, self._bundle = cfg, mixture, bundle
        self.image_size = (cfg.resolution[0], cfg.resolution[1])
        self._widths = {"actions": cfg.max_action_dim, "state": cfg.max_state_dim}
        self._entries = {entry.name: entry for entry in mixture.robots}
        # In the bundle's order, so that weights and stages cannot move a head to another row.
        used = {entry.head for entry in mixture.robots}
        self._rows = {key: n for n, key in enumerate(k for k in bundle.head_keys if k in used)}
        self._require_room()

    def metadata(self) -> SimpleNamespace:
        """What `make_policy` reads of a `DatasetMixtureMetadata`."""
        cameras = [f"camera{slot}" for slot in range(self._cfg.num_cams)]
        features = {role: {"shape": (w,), "dtype": "float32"} for role, w in self._widths.items()}
        features |= {key: {"shape": (3, *self.image_size), "dtype": "image"} for key in cameras}
        images = {name: np.asarray(values, np.float32) for name, values in IMAGENET.items()}
        return SimpleNamespace(
            features=features,
            norm_keys=list(self._rows),
            per_norm_key_stats=[
                self._stats(k) | dict.fromkeys(cameras, images) for k in self._rows
            ],
            dataset_to_norm_index={n: self._rows[e.head] for n, e in self._entries.items()},
            delta_action_state_map=self._delta_map(),
        )

    def sample_of(self, batch: Batch) -> dict[str, Any]:
        """A batch in robot units, as arrays. Its images are still bytes, with channels last."""
        count, entries = len(batch["dataset"]), [self._entries[name] for name in batch["dataset"]]
        extra_slots = self._cfg.num_cams - batch["image_mask"].shape[1]
        images, state = self._images(batch), self._vectors(batch, "state", batch["state_dim_mask"])
        if self._cfg.dataset_mixture.n_obs_history is None:
            images, state = images[:, 0], state[:, 0]
        sample = {f"camera{n}": images[..., n, :, :, :] for n in range(self._cfg.num_cams)}
        for name, kind in _LABELS.items():
            sample |= {name: np.zeros(count, kind), f"{name}_is_pad": np.ones(count, bool)}
        heads = [self._bundle.heads[key] for key in batch["head"]]
        return sample | {
            "state": state,
            "actions": self._vectors(batch, "actions", batch["action_dim_mask"]),
            "real_action_dim": np.array([head.action_dim for head in heads]),
            "action_is_pad": batch["action_is_pad"],
            "obs_history_is_pad": batch["history_is_pad"],
            "img_is_pad": ~np.pad(batch["image_mask"], ((0, 0), (0, extra_slots))),
            "prompt": batch["prompt"],
            "response": batch["response"],
            "robot_type": [entry.robot_type for entry in entries],
            "control_mode": [entry.control_mode for entry in entries],
            "dataset_index": np.array([self._rows[key] for key in batch["head"]]),
            "dataset_repo_id": batch["dataset"],
            "source": batch["dataset"],
            "episode_index": batch["episode"],
            "frame_index": batch["frame"],
        }

    def _vectors(self, batch: Batch, role: str, present: NDArray[np.bool_]) -> NDArray[np.float32]:
        """At OpenTau's width. A gap inside a head gets that head's mean, which normalizes to 0."""
        given = batch["state"] if role == "state" else batch["actions"]
        values = np.zeros((*given.shape[:-1], self._widths[role]), np.float32)
        for row, key in enumerate(batch["head"]):
            mean = self._bundle.heads[key].stats[role].mean
            own = slice(len(mean))
            values[row, :, own] = np.where(present[row, own], given[row, :, own], mean)
        return values

    def _images(self, batch: Batch) -> NDArray[np.uint8]:
        """OpenTau's resize has its bars above and left of a picture, and the stream's around it."""
        given = batch["images"]
        images = np.zeros((*given.shape[:2], self._cfg.num_cams, *given.shape[3:]), np.uint8)
        for row, name in enumerate(batch["dataset"]):
            entry = self._entries[name]
            for slot in np.flatnonzero(batch["image_mask"][row]).tolist():
                recorded = entry.info.cameras[entry.cameras[slot]] or self.image_size
                height, width = size = fitted_size(recorded, self.image_size)
                rows, columns = centred(size, self.image_size)
                images[row, :, slot, -height:, -width:] = given[row, :, slot, rows, columns]
        return images

    def _stats(self, key: str) -> dict[str, dict[str, NDArray[np.float32]]]:
        head = self._bundle.heads[key]
        return {
            role: {
                name: np.pad(values, (0, width - len(values))).astype(np.float32)
                for name, values in head.stats_in_use(role).arrays.items()
            }
            for role, width in self._widths.items()
        }

    def _delta_map(self) -> dict[int, int] | None:
        """Its policy adds the state back by itself, in one way for all robots."""
        steps = self._bundle.manifest.head_steps
        maps = {steps[key].delta_pairs for key in self._rows}
        if len(maps) > 1:
            raise ConfigError(
                "OpenTau needs the same delta actions in every robot. Give all datasets the same "
                "delta_action_state_map, or none."
            )
        return dict(maps.pop()) or None

    def _require_room(self) -> None:
        for role, setting in zip(ROLES, ("max_action_dim", "max_state_dim"), strict=True):
            widths = {key: len(self._bundle.heads[key].stats[role].mean) for key in self._rows}
            if wider := [key for key, width in widths.items() if width > self._widths[role]]:
                raise ConfigError(
                    f"{listing(wider)}: wider than OpenTau's {setting} of {self._widths[role]}. "
                    f"Raise it to {max(widths.values())}."
                )
        entries = self._entries.values()
        if cut := [e.name for e in entries if max(e.cameras, default=0) >= self._cfg.num_cams]:
            warn(
                f"OpenTau's num_cams of {self._cfg.num_cams} leaves out cameras of {listing(cut)}."
            )
        if gaps := [e.name for e in entries if not self._bundle.head(e.name).actions.present.all()]:
            warn(
                f"OpenTau cannot keep the groups that {listing(gaps)} lack out of its loss. It "
                "will learn their head's mean there."
            )

"""`lerobot-train` on a mixture. One set of hooks serves LeRobot 0.6.1 and 0.7.1.

The script builds its own loader over a dataset that holds no samples, and the stream takes that
loader's place where the loop begins to draw from it. Accelerate thus never shards the stream.
"""

from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from robomix.errors import ConfigError, listing, warn
from robomix.integrations.launching import (
    Feed,
    Hooks,
    Request,
    has_option,
    warn_unless_known,
)
from robomix.integrations.lerobot import padding
from robomix.integrations.lerobot.heads import Trained
from robomix.integrations.lerobot.processors import (
    ACTION,
    STATE,
    STREAM,
    Preprocessor,
    adapted,
    statistics_of,
)
from robomix.integrations.lerobot.robots import (
    HEADS_IN_A_CHECKPOINT,
    Robot,
    network_of,
    robots_of,
    warn_about_steps,
    write_network,
    write_robots,
)
from robomix.integrations.lerobot.sampling import as_sampled_by, needs_of
from robomix.integrations.noise import seeded
from robomix.media import Size
from robomix.mixture import Mixture
from robomix.runs import FOLDER
from robomix.stream import Batch
from robomix.validation import metric_key

VERSIONS = ("0.6.1", "0.7.1")
# It has no owner, so no repository on the Hub can ever answer to it.
_REPO_ID = "robomix-mixture"

Call = Callable[..., Any]


def run(request: Request) -> Path:
    warn_unless_known("lerobot", version("lerobot"), VERSIONS)
    with Hooks("lerobot", VERSIONS) as hooks:
        hooks.command_line("lerobot-train", _arguments(request.args))
        script = import_module("lerobot.scripts.lerobot_train")
        launched = _Run(request, hooks)
        hooks.wrap(script, "submit_to_hf", _refuse_remote)
        # Each method is the hook of the script's function of its name.
        for name in (
            "make_train_eval_datasets",
            "make_policy",
            "make_pre_post_processors",
            "cycle",
            "update_policy",
            "should_save_checkpoint",
            "update_last_checkpoint",
        ):
            hooks.wrap(script, name, getattr(launched, name))
        logger = "WandBLogger" if hasattr(script, "WandBLogger") else "make_trackio_logger"
        hooks.wrap(script, logger, launched.make_logger)
        hooks.find(script, "main")()
        hooks.require_called("make_train_eval_datasets")
    return launched.feed.folder.parent


def _arguments(args: list[str]) -> list[str]:
    given = [arg.partition("=")[0] for arg in args if arg.startswith("--dataset.")]
    if given := [option for option in given if not option.endswith("discover_packages_path")]:
        raise ConfigError(f"The mixture decides the data. Leave out {listing(given)}.")
    # LeRobot allows --eval_steps only beside a split of its own, which it never gets to make.
    added = [f"--dataset.repo_id={_REPO_ID}", "--dataset.eval_split=0.5"]
    # By default it would push, and stop for want of a repository to push to.
    if not has_option(args, "--policy.repo_id", "--policy.push_to_hub", "--config_path"):
        added.append("--policy.push_to_hub=false")
    return [*args, *added]


def _refuse_remote(call: Call) -> NoReturn:
    raise ConfigError("A remote job would not have the mixture. Leave out --job.target.")


def _require_plain(cfg: Any) -> None:
    """Refuse the settings, also those from a file, that would go unheeded."""
    dataset = cfg.dataset
    advice = {
        "a reward model": (cfg.reward_model, "train it on the result of `robomix merge`"),
        "sample_weighting": (cfg.sample_weighting, "set weights in the mixture"),
        "rename_map": (cfg.rename_map, "order each dataset's `cameras` in the mixture"),
        "dataset.episodes": (
            dataset.episodes or getattr(dataset, "exclude_episodes", None),
            "choose episodes in the mixture",
        ),
        "dataset.image_transforms": (dataset.image_transforms.enable, "set them in the mixture"),
        "dataset.streaming": (dataset.streaming, "the mixture is streamed anyway"),
    }
    for setting, (is_set, instead) in advice.items():
        if is_set:
            raise ConfigError(f"`robomix launch` cannot follow {setting}. Leave it out; {instead}.")


class _Run:
    """What the hooks of one run share, in the order in which the script calls them."""

    def __init__(self, request: Request, hooks: Hooks) -> None:
        self._request, self._hooks = request, hooks
        self._logger: Any = None

    def make_logger(self, call: Call) -> Any:
        self._logger = call()
        return self._logger

    def make_train_eval_datasets(self, call: Call, cfg: Any) -> tuple["_Dataset", None]:
        _require_plain(cfg)
        self._cfg, config = cfg, cfg.policy
        checkpoint = cfg.checkpoint_path if cfg.resume else None
        feed = self.feed = Feed(self._request, needs_of(config), Path(cfg.output_dir), checkpoint)
        self._robots = robots_of(feed.mixture, feed.bundle)
        self._network = network_of(feed.mixture, self._robots)
        self._is_one_robot = list(self._robots.values()) == [self._network]
        self._image_size = self._choose_image_size()
        self._require_able(config)
        warn_about_steps(feed.bundle)
        feed.mixture = as_sampled_by(config, feed.mixture)
        # A pretrained policy names the robot that it last saw. LeRobot fills these from the data.
        config.input_features = {}
        if _lacks_own_tokenizer(config):
            config.action_tokenizer_name = str(feed.tokenizer_folder)
        return _Dataset(feed.mixture, self._network, self._image_size), None

    def make_policy(self, call: Call) -> Any:
        self._hooks.require_called("make_train_eval_datasets")
        self._policy = call()
        return self._policy

    def make_pre_post_processors(self, call: Call) -> tuple[Preprocessor, Any]:
        self._hooks.require_called("make_policy")
        config, bundle, size = self._cfg.policy, self.feed.bundle, self._image_size
        # With one robot, the checkpoint's own processors can be that robot's.
        head = bundle.heads[next(iter(self._robots))] if self._is_one_robot else None
        before, after = (adapted(pipeline, self._network, head, size) for pipeline in call())
        self._trained = Trained(config, (before, after), bundle, self._robots, self._network, size)
        self._preprocessor = Preprocessor(before, config, self._network, bundle, size)
        policy = getattr(self._policy, "get_base_model", lambda: self._policy)()
        self._masks_loss = padding.ignore_padding(self._hooks, policy, self._preprocessor.masks)
        return self._preprocessor, after

    def cycle(self, call: Call) -> Iterator[dict[str, Any]]:
        self._hooks.require_called("make_pre_post_processors")
        cfg, state = self._cfg, PartialState()
        # Ranks that split one sample's sequence between them get the same samples.
        together = getattr(getattr(cfg, "parallelism", None), "cp_size", 1)
        validated = sum(entry.val.frames > 0 for entry in self.feed.mixture.entries)
        most = max(1, cfg.max_eval_samples // max(1, validated))
        stream = self.feed.start(
            batch_size=cfg.batch_size,
            seed=cfg.seed or 0,
            rank=state.process_index // together,
            world_size=state.num_processes // together,
            workers=cfg.num_workers,
            image_size=self._image_size,
            max_per_dataset=most if cfg.max_eval_samples > 0 else None,
        )
        return map(self._wrapped, self._hooks.enter_context(stream).watched())

    def update_policy(self, call: Call, policy: Any, accelerator: Any) -> Any:
        self._hooks.require_called("cycle")
        self._prepared, self._accelerator = policy, accelerator
        result, masks = call(), self._preprocessor.masks
        if self._masks_loss and masks.dims is not None and not masks.reached_loss:
            raise self._hooks.moved("its policy no longer computes a loss that can be masked")
        return result

    def should_save_checkpoint(self, call: Call, step: int) -> bool:
        """The one call with the step's number, after the step was timed and before it is saved."""
        self._hooks.require_called("update_policy")
        self._step, every = step, self._cfg.eval_steps
        if step == self._cfg.steps or (every > 0 and step % every == 0):
            self._validate(step)
        return call()

    def update_last_checkpoint(self, call: Call, checkpoint_dir: Path) -> None:
        """Only the main process comes here, and `last` moves once the checkpoint is whole."""
        folder = checkpoint_dir / FOLDER
        write_robots(folder, self._robots)
        write_network(folder, self._network)
        keys = list(self._robots)[:HEADS_IN_A_CHECKPOINT]
        self._trained.save_heads(checkpoint_dir, folder / "heads", keys)
        self.feed.save(checkpoint_dir, self._step)
        call()

    def _wrapped(self, batch: Batch) -> dict[str, Any]:
        slots = [camera.slot for camera in self._network.cameras]
        is_padded = not batch["image_mask"][:, slots].all()
        if is_padded and not padding.knows_padding(self._cfg.policy):
            raise ConfigError(
                f"LeRobot's {self._cfg.policy.type} cannot ignore an absent camera. Choose the "
                "cameras that every dataset has, with `cameras` in the mixture."
            )
        return {STREAM: batch, "device": PartialState().device}

    def _validate(self, step: int) -> None:
        policy, device = self._prepared, self._accelerator.device

        def measure(batch: Batch) -> dict[str, Any]:
            loss = policy(self._preprocessor(self._wrapped(batch)))[0]
            return {"Loss": loss.expand(len(batch["dataset"]))}

        policy.eval()
        with seeded(0, device), torch.no_grad(), self._accelerator.autocast():
            row = self.feed.validate(
                step, measure, lambda own: gather_object([own]), per_sample=False
            )
        policy.train()
        if row and self._logger:  # Only the main process has one.
            scores = row | {"eval_loss": row[metric_key("Loss")]}
            self._logger.log_dict(scores, step=step, mode="eval")

    def _choose_image_size(self) -> Size:
        """By default the policy's own size, or else the one that LeRobot's dataset would give."""
        first = next(iter(self._robots.values())).cameras[0]
        own = getattr(self._cfg.policy, "image_resolution", None)
        size: Any = (
            self._request.image_size or self.feed.saved_image_size or own or first.size or 224
        )
        return (size, size) if isinstance(size, int) else (size[0], size[1])

    def _require_able(self, config: Any) -> None:
        cfg, robots, network = self._cfg, list(self._robots.values()), self._network
        members = [Robot.of(entry, self.feed.bundle) for entry in self.feed.mixture.robots]
        padding.require_trainable(config, members, network)
        has_no_plain_weights = cfg.peft or getattr(cfg, "checkpoint_format", None) == "dcp"
        if has_no_plain_weights and any(padding.slicer(config, r, network) for r in robots):
            raise ConfigError(
                f"Each robot's {config.type} is cut from model.safetensors. Leave out --peft, and "
                "choose a --checkpoint_format that includes safetensors."
            )
        mode = self.feed.bundle.manifest.settings.normalization
        if getattr(config, "clip_sample", False) and mode != "min_max":
            raise ConfigError(
                f"The policy clips its actions, which {mode} values exceed. Normalize with "
                "min_max, or pass --policy.clip_sample=false."
            )
        if self._is_one_robot:
            return
        if cfg.env is not None and cfg.env_eval_freq > 0:
            raise ConfigError(
                "The simulator is one robot, and the mixture has several. Pass --env_eval_freq=0, "
                "and give that robot's folder in a checkpoint to lerobot-eval."
            )
        if config.push_to_hub:
            warn(
                "LeRobot will push the network that all robots share, which takes normalized "
                f"values. The policies that act are in each checkpoint, under {FOLDER}/heads."
            )


def _lacks_own_tokenizer(config: Any) -> bool:
    """Whether a fresh pi0_fast has the default tokenizer. A pretrained one keeps what it knows."""
    if config.type != "pi0_fast" or config.pretrained_path:
        return False
    return config.action_tokenizer_name == type(config).action_tokenizer_name


class _Dataset(torch.utils.data.Dataset[Any]):
    """Describes the stream's batches as a LeRobot dataset describes its own, and has no samples."""

    episodes = absolute_to_relative_idx = image_transforms = None

    def __init__(self, mixture: Mixture, network: Robot, image_size: Size) -> None:
        entries = mixture.robots
        self.num_frames = sum(entry.train.frames for entry in entries)
        self.num_episodes = sum(len(entry.train.episodes) for entry in entries)
        image = {"dtype": "video", "shape": (3, *image_size), "names": ["rgb", "height", "width"]}
        vectors = {STATE: network.state_dim, ACTION: network.action_dim}
        features = {
            k: {"dtype": "float32", "shape": (w,), "names": None} for k, w in vectors.items()
        }
        largest = max(entries, key=lambda entry: mixture.shares[entry.name])
        self.meta = SimpleNamespace(
            repo_id=_REPO_ID,
            robot_type=None,
            fps=mixture.config.action_freq or largest.fps,
            features=features | {camera.key: image for camera in network.cameras},
            # The stream has normalized already.
            stats=statistics_of(network, None),
            camera_keys=[camera.key for camera in network.cameras],
            depth_keys=[],
            has_language_columns=False,
            # One episode, long enough for whatever the idle sampler drops of it.
            episodes={"dataset_from_index": [0], "dataset_to_index": [self.num_frames + 2**20]},
            total_frames=self.num_frames,
            total_episodes=self.num_episodes,
            tasks=SimpleNamespace(index=[]),
        )

    def __len__(self) -> int:
        return self.num_frames

    def __getitem__(self, index: int) -> NoReturn:
        raise Hooks("lerobot", VERSIONS).moved("its script draws from a loader of its own")

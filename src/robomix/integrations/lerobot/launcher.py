"""`lerobot-train` on a mixture. One set of hooks serves LeRobot 0.6.1 and 0.7.1.

The script builds its own loader over a dataset that holds no samples, and the stream takes that
loader's place where the loop begins to draw from it. Accelerate thus never shards the stream.
"""

from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from lerobot import rewards
from lerobot.utils import sample_weighting

from robomix.base.errors import ConfigError
from robomix.integrations.launching import Hooks, Request, warn_unless_known
from robomix.integrations.lerobot import settings
from robomix.integrations.lerobot.augmentation import Augmentation, stored_transforms
from robomix.integrations.lerobot.dataset import EmptyDataset
from robomix.integrations.lerobot.masking import VERSIONS
from robomix.integrations.lerobot.policy_training import PolicyTraining
from robomix.integrations.lerobot.rewards import RewardTraining
from robomix.integrations.lerobot.sample_weighting import Weighting
from robomix.integrations.lerobot.training_log import STEPS_PER_ROW, TrainingLog
from robomix.integrations.noise import seeded
from robomix.reports.validation import metric_key
from robomix.runs import record_stream
from robomix.stream import Batch

# The key under which the stream's batch travels. LeRobot's loop passes on unknown keys.
_STREAM = "robomix"

Call = Callable[..., Any]


def run(request: Request) -> Path:
    warn_unless_known("lerobot", version("lerobot"), VERSIONS)
    with Hooks("lerobot", VERSIONS) as hooks:
        hooks.command_line("lerobot-train", settings.arguments(request.args))
        script = import_module("lerobot.scripts.lerobot_train")
        launched = _Run(request, hooks)
        hooks.wrap(script, "submit_to_hf", _refuse_remote)
        hooks.wrap(hooks.find(script, "TrainPipelineConfig"), "validate", settings.validate_config)
        # Each method is the hook of the script's function of its name.
        for name in (
            "make_train_eval_datasets",
            "cycle",
            "update_policy",
            "should_save_checkpoint",
            "save_checkpoint",
            "update_last_checkpoint",
        ):
            hooks.wrap(script, name, getattr(launched, name))
        hooks.wrap(script, "make_policy", launched.make_model)
        hooks.wrap(script, "make_pre_post_processors", launched.make_processors)
        hooks.wrap(script, "make_reward_pre_post_processors", launched.make_processors)
        # The script imports these two only when it needs them.
        hooks.wrap(rewards, "make_reward_model", launched.make_model)
        hooks.wrap(sample_weighting, "make_sample_weighter", launched.make_sample_weighter)
        logger = "WandBLogger" if hasattr(script, "WandBLogger") else "make_trackio_logger"
        hooks.wrap(script, logger, launched.make_logger)
        hooks.find(script, "main")()
        hooks.require_called("make_train_eval_datasets")
        launched.require_validated()
    return launched.feed.folder.parent


def _refuse_remote(call: Call) -> NoReturn:
    raise ConfigError("A remote job would not have the mixture. Leave out --job.target.")


class _Preprocessor:
    """Replaces the script's preprocessor. Everything but a stream's batch goes to `saved`.

    The script also saves it in checkpoints, and calls it on a simulator's observations.
    """

    def __init__(self, saved: Any, training: PolicyTraining | RewardTraining) -> None:
        self._saved, self._training = saved, training

    def __getattr__(self, name: str) -> Any:
        return getattr(self._saved, name)

    def __call__(self, given: dict[str, Any]) -> dict[str, Any]:
        if _STREAM in given:
            return self._training.inputs(given[_STREAM], PartialState().device, is_training=True)
        self._training.expect_observation()
        return self._saved(given)


class _Run:
    """What the hooks of one run share, in the order in which the script calls them."""

    def __init__(self, request: Request, hooks: Hooks) -> None:
        self._request, self._hooks = request, hooks
        self._logger: Any = None
        self._accelerator: Any = None
        self._is_validation_due = self._is_saving = False

    def make_logger(self, call: Call, cfg: Any) -> Any:
        settings.keep_logs_local(cfg, self._request.args)
        self._logger = call()
        return self._logger

    def make_train_eval_datasets(self, call: Call, cfg: Any) -> tuple[EmptyDataset, None]:
        self._cfg = cfg
        self._training: PolicyTraining | RewardTraining = (
            RewardTraining(self._request, cfg)
            if cfg.reward_model
            else PolicyTraining(self._request, cfg, self._hooks)
        )
        self.feed = self._training.feed
        self._weighting = Weighting(self._hooks, cfg, self.feed.mixture)
        error = self._hooks.moved("its script draws from a loader of its own")
        return self._training.dataset(error), None

    def make_model(self, call: Call) -> Any:
        self._hooks.require_called("make_train_eval_datasets")
        self._model = self._training.build(call)
        return self._model

    def make_processors(self, call: Call) -> tuple[_Preprocessor, Any]:
        self._hooks.require_called("make_reward_model" if self._cfg.reward_model else "make_policy")
        network = getattr(self._model, "get_base_model", lambda: self._model)()
        before, after = self._training.processors(network)
        self._weighting.attach(network)
        return _Preprocessor(before, self._training), after

    def make_sample_weighter(self, call: Call) -> Weighting:
        return self._weighting.with_weighters(call)

    def cycle(self, call: Call) -> Iterator[dict[str, Any]]:
        cfg, state, training = self._cfg, PartialState(), self._training
        self._hooks.require_called(
            f"make_{'reward_' if cfg.reward_model else ''}pre_post_processors"
        )
        # Ranks that split one sample's sequence between them get the same samples.
        ranks_per_sample = getattr(getattr(cfg, "parallelism", None), "cp_size", 1)
        validated_datasets = sum(entry.val.frames > 0 for entry in self.feed.mixture.entries)
        max_samples = max(1, cfg.max_eval_samples // max(1, validated_datasets))
        stream = self.feed.start(
            batch_size=cfg.batch_size,
            seed=cfg.seed or 0,
            rank=state.process_index // ranks_per_sample,
            world_size=state.num_processes // ranks_per_sample,
            workers=self._request.workers(cfg),
            image_size=training.image_size,
            max_per_dataset=max_samples if cfg.max_eval_samples > 0 else None,
        )
        self._log = TrainingLog(self.feed, is_main=state.is_main_process)
        self._hooks.callback(self._log.close)
        if state.is_main_process:
            record_stream(
                self.feed.folder,
                self.feed.mixture,
                stream,
                step=self.feed.step,
                samples=stream.stride,
                image_size=training.image_size,
                image_transforms=stored_transforms(cfg.dataset.image_transforms),
            )
        read = self._log.following(self._hooks.enter_context(stream).watched())
        batches = map(training.checked, read)
        augmentation = Augmentation(cfg, self.feed.mixture, training.image_size, state.device)
        # The next batch is augmented while the policy trains on this one.
        pending = map(self._hooks.enter_context(augmentation).start, batches)
        finished = (finish() for finish in self.feed.prefetch(pending))
        return ({_STREAM: self._weighting.expect(batch, state.device)} for batch in finished)

    def update_policy(
        self, call: Call, train_metrics: Any, policy: Any, accelerator: Any, sample_weighter: Any
    ) -> Any:
        self._hooks.require_called("cycle")
        self.require_validated()
        if self._accelerator is None:
            self._hooks.wrap(accelerator, "wait_for_everyone", self.wait_for_everyone)
        self._prepared, self._accelerator = policy, accelerator
        # The policy's loss has its weights already.
        result = call(sample_weighter=None)
        self._weighting.require_applied()
        losses = self._weighting.weighted(self._training.finish_step())
        self._log.add(self._hooks.find(train_metrics.loss, "val"), losses)
        return result

    def should_save_checkpoint(self, call: Call, step: int) -> bool:
        """Schedule validation. This is the only call with the step's number before the save."""
        self._hooks.require_called("update_policy")
        self._step = step
        every = self._cfg.eval_steps
        is_saved = call() or self._is_fault_next()
        self._is_validation_due = step == self._cfg.steps or (every > 0 and step % every == 0)
        if is_saved or self._is_validation_due or step % STEPS_PER_ROW == 0:
            by_dataset = self._log.write(is_validation=self._is_validation_due or is_saved)
            if by_dataset and self._logger:  # Only the main process has one.
                self._logger.log_dict(by_dataset, step=step)
        # Where a checkpoint is due too, that comes first, so that no failure can lose it.
        if not (is_saved and self._cfg.save_checkpoint):
            self._validate_if_due()
        return is_saved

    def save_checkpoint(self, call: Call) -> None:
        self._is_saving = True
        call()
        self._is_saving = False

    def update_last_checkpoint(self, call: Call, checkpoint_dir: Path) -> None:
        """Complete the checkpoint before `last` points to it. Only the main process calls this."""
        self._training.complete(checkpoint_dir, self._step)
        call()

    def wait_for_everyone(self, call: Call) -> None:
        """Validate if that is due. This is the first call on all ranks after a checkpoint."""
        call()
        if not self._is_saving:
            self._validate_if_due()

    def require_validated(self) -> None:
        if self._is_validation_due:
            raise self._hooks.moved("its script no longer waits for all ranks after a checkpoint")

    def _is_fault_next(self) -> bool:
        """Whether any rank cannot read its next batch. All ranks have to save together."""
        has_fault = torch.tensor(
            float(self.feed.fault is not None), device=self._accelerator.device
        )
        return bool(self._accelerator.reduce(has_fault, "sum"))

    def _validate_if_due(self) -> None:
        if not self._is_validation_due:
            return
        self._is_validation_due = False
        policy, device = self._prepared, self._accelerator.device

        def measure(batch: Batch) -> dict[str, Any]:
            inputs = self._training.inputs(self._training.checked(batch), device, is_training=False)
            loss = policy(inputs)[0]
            return {"Loss": loss.expand(len(batch["dataset"]))}

        policy.eval()
        with seeded(0, device), torch.no_grad(), self._accelerator.autocast():
            row = self.feed.validate(
                self._step, measure, lambda sums: gather_object([sums]), per_sample=False
            )
        policy.train()
        if row and self._logger:  # Only the main process has one.
            scores = row | {"eval_loss": row[metric_key("Loss")]}
            self._logger.log_dict(scores, step=self._step, mode="eval")

"""The policy: losses for a batch, and actions or tokens for an observation."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from robomix.base.errors import ConfigError, nearest
from robomix.bundle import Bundle
from robomix.policy.action_expert import ActionExpert
from robomix.policy.anchor import Anchor
from robomix.policy.backbone import Backbone, Context, Views
from robomix.policy.batches import (
    Batch,
    Mask,
    has_actions,
    masked_l1,
    masked_mean,
    masked_peak,
    on_host,
)
from robomix.policy.config import (
    BaselineOptions,
    PreciseOptions,
    PretrainedOptions,
    Shapes,
    SmallOptions,
)
from robomix.policy.small import SmallBackbone
from robomix.policy.state_encoder import StateEncoder
from robomix.policy.tokens import ActionTokens, score_answers
from robomix.policy.value_tokens import ValueTokens
from robomix.policy.weight_transfer import Inheritance, Parent
from robomix.torch import to_device

_ACTION_KEYS = ("actions", "action_is_pad", "action_dim_mask")
_ANCESTORS = "ancestors"
# The ends of the names of the layers that AdamW trains. With Muon on the input layers, the loss was
# lower but the policy acted worse, probably because it relied on the velocity in the history.
_INPUT_LAYERS = ("state.state", ".features.0", ".shown", ".time.0", ".actions_in")
_OUTPUT_LAYERS = (".text_head", ".density", ".preference", ".output", ".actions_out")


class Policy(nn.Module):
    """A backbone that predicts FAST tokens and answers, and an expert that predicts actions.

    An observation is a batch of `head` and `prompt` (string lists), `state` (normalized and
    zero-padded), and optionally `action_dim_mask` and `images` with `image_mask`, all shaped as the
    stream gives them. Arrays and tensors are both accepted, on any device. All values are
    normalized; `robomix.Policy` is the one that takes and gives a robot's own units.

    >>> policy = Policy(Shapes.of(bundle), BaselineOptions(width=64))
    >>> policy(batch)["Loss"].mean().backward()
    >>> policy.sample_actions({"head": ["so101::joint"], "prompt": ["lift"], "state": state})
    """

    def __init__(
        self, shapes: Shapes, options: SmallOptions | PretrainedOptions | None = None
    ) -> None:
        super().__init__()
        options = options or BaselineOptions()
        self.shapes = shapes
        self.options = options
        self._head_numbers = {head: number for number, head in enumerate(shapes.heads)}
        self.backbone = _backbone(options)
        width = self.backbone.width
        # The last head number stands for VQA rows, which have no robot.
        inputs = shapes.history * shapes.state_dim
        is_precise = isinstance(options, PreciseOptions)
        self.state = StateEncoder(inputs, len(shapes.heads) + 1, width, options)
        self.action_tokens = (
            ValueTokens(shapes, width, free_logits=isinstance(options, BaselineOptions))
            if is_precise
            else ActionTokens(shapes, width)
        )
        self.expert = ActionExpert(shapes, options, width)
        self.anchor = Anchor(shapes) if is_precise else None
        # The action width and the camera count of each policy that this one was fine-tuned from.
        # Dimensions and cameras that were added later come last in the noise and among the views,
        # so that the predictions for the earlier robots do not change.
        self._ancestors: list[list[int]] = []
        self.register_state_dict_post_hook(_save_ancestors)
        self.register_load_state_dict_pre_hook(_load_ancestors)

    @property
    def device(self) -> torch.device:
        return self.expert.real_dims.device

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Compute Loss, MSE Loss, CE Loss and Accuracy for each sample, as (batch,) tensors.

        Eval mode adds L1 Loss. Training adds Peak Loss, the error of the chunk's worst step, in
        which a few faulty frames stand out. These two and MSE Loss are 0 for VQA rows.

        With `batch["seed"]`, one integer per sample, a sample gets the same noise in any batch. If
        `batch["with_chunks"]` is true in eval mode, the result also has the sampled normalized
        actions as "chunks", with zeros for VQA rows.

        A batch of arrays never makes this wait for the device. With tensors on the device, it must
        first copy the masks back to the host.
        """
        is_robot = on_host(has_actions(batch))
        seeds = (on_host(batch["seed"]) if "seed" in batch else _any_seeds(is_robot)).tolist()
        context, state, heads = self._read(batch, is_robot, seeds if self.training else None)
        entropy, accuracy = self._token_metrics(batch, context, heads, is_robot)
        flow, chunks = self._flow_metrics(batch, context, state, heads, is_robot, seeds)
        loss = flow.pop("Loss") + self.options.ce_weight * entropy
        metrics = {"Loss": loss, **flow, "CE Loss": entropy, "Accuracy": accuracy}
        if chunks is not None and batch.get("with_chunks") is True:
            metrics["chunks"] = chunks
        return metrics

    @torch.no_grad()
    def sample_actions(
        self, observation: Batch, *, generator: torch.Generator | None = None
    ) -> Tensor:
        """Sample normalized (batch, chunk, action_dim) actions. Padded dimensions are 0."""
        context, state, heads = self._read(observation)
        widest = max(self.shapes.action_widths[self._head_number(h)] for h in observation["head"])
        shape = (len(heads), self.shapes.chunk_size, self.shapes.action_dim)
        noise = torch.zeros(shape, device=self.device)
        for start, stop in self._noise_spans():
            if start < widest:
                block = noise[..., start:stop]
                block.copy_(torch.randn(block.shape, generator=generator, device=self.device))
        given = observation.get("action_dim_mask")
        dim_mask = None if given is None else to_device(given, self.device)
        return self.expert.sample(self.expert.condition(context, state, heads, dim_mask), noise)

    @torch.no_grad()
    def generate_tokens(
        self,
        observation: Batch,
        *,
        temperature: float = 0.0,
        generator: torch.Generator | None = None,
    ) -> list[list[int]]:
        """Generate FAST ids that decode to one chunk per sample. Temperature 0 is greedy."""
        if not 0 <= temperature < math.inf:
            raise ConfigError(f"temperature must be 0 or more, not {temperature!r}.")
        context, _, heads = self._read(observation)
        return self.action_tokens.generate(self.backbone, context, heads, temperature, generator)

    def learning_rate_scales(self) -> dict[nn.Parameter, float]:
        """Factors on the learning rate, for the weights that need their own."""
        return self.backbone.learning_rate_scales()

    def muon_weights(self) -> list[Tensor]:
        """The weights that Muon trains in place of AdamW: the default policy's hidden layers."""
        if not isinstance(self.options, BaselineOptions):
            return []
        return [
            layer.weight
            for name, layer in self.named_modules()
            if isinstance(layer, nn.Linear | nn.Conv2d)
            and not name.endswith((*_INPUT_LAYERS, *_OUTPUT_LAYERS))
        ]

    def inherit(self, parent: Parent, bundle: Bundle) -> dict[str, Tensor]:
        """Adapt the parent's weights to this policy's shapes, keeping its robots' predictions.

        `bundle` is this policy's bundle. Weights that have no meaning under it are left out.
        """
        old, new = parent.bundle, self.shapes
        earlier = parent.weights[_ANCESTORS].tolist() if _ANCESTORS in parent.weights else []
        self._ancestors = [*earlier, [old.action_dim, parent.cameras]]
        inherited = Inheritance(parent, self.state_dict())
        _save_ancestors(self, inherited.weights, "")
        self.backbone.complete(inherited.weights, "backbone.")
        inherited.rekey("state.head.weight", [*old.head_keys, None], [*new.heads, None])
        inherited.rekey("expert.state.head.weight", old.head_keys, new.heads)
        for name in ("state.state.weight", "expert.state.state.weight"):
            inherited.widen(name, 1, (old.state_dim, new.state_dim))
        for name, axis in (("in.weight", 1), ("out.weight", 0), ("out.bias", 0)):
            inherited.widen(f"expert.actions_{name}", axis, (old.action_dim, new.action_dim))
        same_tokens = old.tokenizer.fingerprint == bundle.tokenizer.fingerprint
        self.action_tokens.inherit(inherited, "action_tokens.", old.action_dim, same_tokens)
        if self.anchor:
            self.anchor.inherit(inherited, "anchor.", old.head_keys)
        return inherited.weights

    def _noise_spans(self) -> list[tuple[int, int]]:
        """The (start, stop) of the action dimensions that each fine-tune in the lineage added."""
        width = self.shapes.action_dim
        earlier_widths = {min(old_width, width) for old_width, _ in self._ancestors}
        return list(pairwise(sorted({0, width, *earlier_widths})))

    def _state_noise(self, seeds: Sequence[int]) -> Tensor | None:
        """Draw (batch, history * dims) state noise, or None for a policy without any."""
        if not isinstance(self.options, PreciseOptions):
            return None
        generators = (np.random.default_rng([seed, 1]) for seed in seeds)
        # Most samples get little noise, which teaches precision. A few get a lot, which teaches
        # recovery.
        noise = [g.random() ** 4 * g.standard_normal(self.shapes.state_dim) for g in generators]
        # Every step of the history gets the same noise, so that its velocities do not change.
        tiled = np.tile(np.array(noise, np.float32), self.shapes.history)
        return self.options.state_noise * to_device(tiled, self.device)

    def _read(
        self, batch: Batch, is_robot: Mask | None = None, seeds: Sequence[int] | None = None
    ) -> tuple[Context, Tensor, Tensor]:
        """The backbone's context, the flat (batch, history * dims) state, and head numbers.

        In training, `seeds` has a number for each sample, which decides its noise and its crops.
        """
        numbers = [
            self._head_number(head)
            if is_robot is None or is_robot[row]
            else len(self._head_numbers)
            for row, head in enumerate(batch["head"])
        ]
        heads = to_device(np.array(numbers, np.int64), self.device)
        state = to_device(batch["state"], self.device).float().flatten(1)
        if state.shape != (len(heads), self.shapes.history * self.shapes.state_dim):
            raise ConfigError(
                f"state has shape {tuple(batch['state'].shape)}, but the policy needs {len(heads)} "
                f"samples of {self.shapes.history} steps with {self.shapes.state_dim} values each."
            )
        anchor = self._anchor_of(batch, state, heads)
        state_noise = None if seeds is None else self._state_noise(seeds)
        if state_noise is not None:
            state = state + state_noise * (state != 0)  # Padding stays 0.
        views = _views(batch, self.device, sorted({count for _, count in self._ancestors}), seeds)
        points = None if views is None else self.backbone.find_points(views)
        embedded = self.state(state, heads, points)
        context = self.backbone.read(views if points is None else None, batch["prompt"], embedded)
        hidden = self.backbone.features(context.hidden)
        return replace(context, hidden=hidden, anchor=anchor, points=points), state, heads

    def _anchor_of(self, batch: Batch, state: Tensor, heads: Tensor) -> Tensor | None:
        """The anchor's (batch, action dims) prediction, with 0 where a robot lacks a dimension."""
        if self.anchor is None:
            return None
        robots = heads.clamp(max=len(self.shapes.heads) - 1)
        real = self.expert.real_dims[robots]
        dim_mask = batch.get("action_dim_mask")
        if dim_mask is not None:
            real = real & to_device(dim_mask, self.device)
        return self.anchor(state, robots) * real

    def _head_number(self, head: str) -> int:
        if head not in self._head_numbers:
            hint = nearest(head, list(self._head_numbers))
            raise ConfigError(f"The policy has no head {head!r}. {hint}")
        return self._head_numbers[head]

    def _token_metrics(
        self, batch: Batch, context: Context, heads: Tensor, is_robot: Mask
    ) -> tuple[Tensor, Tensor]:
        """Each sample's mean cross-entropy and accuracy over its action and answer tokens."""
        answers = [
            answer if answer or not acts else None
            for answer, acts in zip(batch["response"], is_robot, strict=True)
        ]
        ids = to_device(batch["tokens"], self.device)
        mask = on_host(batch["token_mask"]) & is_robot[:, None]
        scores = [
            *self.action_tokens.score(self.backbone, context, heads, ids, mask),
            *score_answers(self.backbone, context, answers),
        ]
        rows, losses, hits = (torch.cat(parts) for parts in zip(*scores, strict=True))
        zeros = losses.new_zeros(len(heads))
        counts = zeros.index_add(0, rows, torch.ones_like(losses)).clamp(min=1)
        entropy = zeros.index_add(0, rows, losses) / counts
        return entropy, zeros.index_add(0, rows, hits.float()) / counts

    def _flow_metrics(
        self,
        batch: Batch,
        context: Context,
        state: Tensor,
        heads: Tensor,
        is_robot: Mask,
        seeds: Sequence[int],
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        """The expert's Loss, metrics and any sampled chunks, computed for robot samples only."""
        zeros = state.new_zeros(len(state))
        metrics = dict.fromkeys(
            ["Loss", "MSE Loss", "Peak Loss" if self.training else "L1 Loss"], zeros
        )
        if not is_robot.any():
            return metrics, None
        draws = self.options.noise_draws if self.training else 1
        rows = to_device(np.flatnonzero(is_robot).repeat(draws), self.device)

        def by_sample(values: Tensor) -> Tensor:
            return zeros.index_add(0, rows, values / draws)

        targets = {key: to_device(batch[key], self.device)[rows] for key in _ACTION_KEYS}
        actions = _without_padding(targets)
        context = context.rows(rows)
        noise, uniform = _sample_noise(
            list(compress(seeds, is_robot)), draws, actions, self._noise_spans()
        )
        dim_mask = targets["action_dim_mask"]
        condition = self.expert.condition(context, state[rows], heads[rows], dim_mask)
        errors, time = self.expert.velocity_errors(condition, actions, noise, uniform)
        loss = squared = masked_mean(errors.square(), targets)
        if context.anchor is not None:
            # Use absolute errors. With squares, rare outlying chunks would decide what the network
            # does in new states.
            missed = (context.anchor - actions[:, 0]).abs()[:, None]
            loss = masked_mean(errors.abs() + missed, targets)
        metrics["MSE Loss"] = by_sample(squared)
        metrics["Loss"] = by_sample(loss)
        if self.training:
            # This is the error of the predicted chunk, which depends less on the time of the flow.
            peak = masked_peak(errors.detach().abs(), targets) * time
            return metrics | {"Peak Loss": by_sample(peak)}, None
        sampled = self.expert.sample(condition, noise)
        metrics["L1 Loss"] = by_sample(masked_l1(sampled, targets))
        chunks = sampled.new_zeros(len(state), *sampled.shape[1:])
        return metrics, chunks.index_copy(0, rows, sampled)


def _backbone(options: SmallOptions | PretrainedOptions) -> Backbone:
    if isinstance(options, SmallOptions):
        return SmallBackbone(options)
    # Importing transformers takes seconds, which the small policy need not pay.
    from robomix.policy.pretrained import PretrainedBackbone

    return PretrainedBackbone(options)


def _save_ancestors(policy: Policy, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    if policy._ancestors:
        state[prefix + _ANCESTORS] = torch.tensor(policy._ancestors)


def _load_ancestors(policy: Policy, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    policy._ancestors = state.pop(prefix + _ANCESTORS, torch.empty(0)).tolist()


def _views(
    batch: Batch, device: torch.device, earlier_cameras: Sequence[int], seeds: Sequence[int] | None
) -> Views | None:
    """The batch's real images, if it has any. History counts as more views.

    The whole history of the first `earlier_cameras` slots comes before any view of a later slot.
    """
    images, given = batch.get("images"), batch.get("image_mask")
    if images is None or 0 in images.shape:
        return None
    slots = tuple(images.shape[:-3])  # (batch, cameras), or (batch, history, cameras)
    mask = np.ones(slots, bool) if given is None else on_host(given)
    if mask.ndim < len(slots):
        mask = mask[:, None].repeat(slots[1], axis=1)
    if not mask.any():
        return None
    images = to_device(images, device)
    by_view = mask.reshape(slots[0], math.prod(slots[1:]))
    if earlier_cameras and len(slots) == 3:
        generations = np.searchsorted(earlier_cameras, np.arange(slots[2]), side="right")
        order = np.argsort(np.tile(generations, slots[1]), kind="stable")
        images = images.flatten(1, 2)[:, to_device(order, device)]
        by_view = by_view[:, order]
    return Views.of(images, by_view, seeds)


def _without_padding(targets: Batch) -> Tensor:
    """Return the actions with padded dimensions at 0, and padded steps at the last real step."""
    actions = targets["actions"].float().where(targets["action_dim_mask"][:, None], 0)
    steps = torch.arange(actions.shape[1], device=actions.device)
    last_real = steps.where(~targets["action_is_pad"], 0).cummax(dim=1).values
    return actions.take_along_dim(last_real[:, :, None], dim=1)


def _any_seeds(is_robot: Mask) -> NDArray[np.int64]:
    """Draw noise seeds from torch's generator, for a batch without any. VQA rows get 0."""
    seeds = np.zeros(len(is_robot), np.int64)
    seeds[is_robot] = torch.randint(2**62, (int(is_robot.sum()),)).numpy()
    return seeds


def _sample_noise(
    seeds: list[int], draws: int, actions: Tensor, spans: Sequence[tuple[int, int]]
) -> tuple[Tensor, Tensor]:
    """Draw normal noise shaped like `actions`, and one uniform number for each of its rows.

    Each seed has `draws` rows, whose uniform numbers are evenly spaced. All are drawn on the host,
    so that they are the same on every device.
    """
    noise = np.empty((len(seeds), draws, *actions.shape[1:]), np.float32)
    uniform = np.empty((len(seeds), draws), np.float32)
    for row, seed in enumerate(seeds):
        generator = np.random.default_rng(seed)
        for block, (start, stop) in enumerate(spans):
            shape = draws, actions.shape[1], stop - start
            noise[row, ..., start:stop] = generator.standard_normal(shape, dtype=np.float32)
            if block == 0:
                uniform[row] = (generator.random() + np.arange(draws)) / draws
    device = actions.device
    return to_device(noise.reshape(actions.shape), device), to_device(uniform.ravel(), device)

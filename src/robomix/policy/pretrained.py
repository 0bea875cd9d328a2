"""A pretrained vision-language model of the SmolVLM family as the backbone."""

from collections.abc import Sequence
from typing import Any

import torch
import xxhash
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoConfig, AutoModelForImageTextToText, AutoTokenizer, DynamicCache
from typing_extensions import Self

from robomix.base.errors import ConfigError
from robomix.policy.backbone import Backbone, Context, Views, concat_prefix, pad_ids
from robomix.policy.config import PretrainedOptions
from robomix.policy.layers import KeysValues
from robomix.torch import to_device

_ARCHITECTURES = ("smolvlm", "idefics3")


class PretrainedBackbone(Backbone):
    """Feeds the model's own vision tower and language model, laid out like its chat template.

    The model's processor is bypassed: it tiles and enlarges every image to hundreds of tokens,
    while the stream already delivers frames at the chosen size.
    """

    def __init__(self, options: PretrainedOptions) -> None:
        super().__init__()
        self.options = options
        self.vlm, self._tokenizer = _load(options)
        config = self.vlm.config
        self.width = config.text_config.hidden_size
        self._pixels_per_token = config.vision_config.patch_size * config.scale_factor
        self.answer_start = self._ids(":")[-1]
        self.answer_end = self._tokenizer.eos_token_id
        self.vlm.requires_grad_(not options.frozen)
        if options.frozen:
            self.register_buffer("fingerprint", _fingerprint(self.vlm))
            self.register_state_dict_post_hook(_leave_out_vlm)
            self.register_load_state_dict_pre_hook(_keep_loaded_vlm)

    def read(self, views: Views | None, prompts: Sequence[str], state: Tensor) -> Context:
        opening = f"{self._tokenizer.bos_token or ''}User:"
        closing = self._ids(f"{self._tokenizer.eos_token}\nAssistant")
        parts = [self._embedded([self._ids(opening)] * len(prompts), state.device)]
        if views is not None:
            parts.append(views.spread(self._encode_images(views.pixels())))
        parts.append(self._embedded([self.answer_ids(p) + closing for p in prompts], state.device))
        return self._run(*concat_prefix(parts, state), past=())

    def extend(self, context: Context, tokens: Tensor) -> Context:
        return self._run(tokens, context.mask_with(tokens), context.cache)

    def answer_ids(self, answer: str) -> list[int]:
        # A dataset's text stays text, even where it spells a control token.
        return self._ids(f" {answer}", split_special_tokens=True)

    def embed_text(self, ids: Tensor) -> Tensor:
        return self.vlm.get_input_embeddings()(ids)

    def text_logits(self, hidden: Tensor) -> Tensor:
        return self.vlm.lm_head(hidden)

    def features(self, hidden: Tensor) -> Tensor:
        return functional.layer_norm(hidden, [self.width])

    def learning_rate_scales(self) -> dict[nn.Parameter, float]:
        return dict.fromkeys(self.vlm.parameters(), self.options.learning_rate_scale)

    def complete(self, weights: dict[str, Tensor], prefix: str) -> None:
        # The parent kept this same model frozen, so its checkpoint does not hold these weights.
        saved = weights.get(f"{prefix}fingerprint")
        if saved is not None and not self.options.frozen and saved.equal(_fingerprint(self.vlm)):
            del weights[f"{prefix}fingerprint"]
            weights.update(self.vlm.state_dict(prefix=f"{prefix}vlm."))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.vlm.train(mode and not self.options.frozen)
        return self

    def _ids(self, text: str, **options: bool) -> list[int]:
        return self._tokenizer(text, add_special_tokens=False, **options)["input_ids"]

    def _embedded(self, rows: list[list[int]], device: torch.device) -> tuple[Tensor, Tensor]:
        ids, mask = pad_ids(rows, device)
        return self.embed_text(ids), to_device(mask, device)

    def _encode_images(self, values: Tensor) -> Tensor:
        # The connector needs a square that holds whole tokens.
        side = -(-max(values.shape[2:]) // self._pixels_per_token) * self._pixels_per_token
        if values.shape[2:] != (side, side):
            values = functional.interpolate(values, (side, side), mode="bilinear")
        patches = self.vlm.model.vision_model(pixel_values=values.contiguous()).last_hidden_state
        return self.vlm.model.connector(patches)

    def _run(self, tokens: Tensor, mask: Tensor, past: Sequence[KeysValues]) -> Context:
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(past):
            cache.update(keys, values, layer)
        # Padding takes no position, so a sample reads the same in any batch.
        positions = (mask.cumsum(dim=1) - 1)[:, -tokens.shape[1] :]
        # Pass the cache positionally, because its keyword differs between transformers versions.
        output = self.vlm.model.text_model(
            None, mask, positions, cache, inputs_embeds=tokens.float(), use_cache=True
        )
        return Context(output.last_hidden_state, mask, [(layer[0], layer[1]) for layer in cache])


def _load(options: PretrainedOptions) -> tuple[Any, Any]:
    source: dict[str, Any] = {"revision": options.revision, "trust_remote_code": False}
    try:
        architecture = AutoConfig.from_pretrained(options.model, **source).model_type
        if architecture not in _ARCHITECTURES:
            raise ValueError(f"it is a {architecture} model")
        model = AutoModelForImageTextToText.from_pretrained(
            options.model, use_safetensors=True, **source
        )
        return model.float(), AutoTokenizer.from_pretrained(options.model, **source)
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"Cannot load the backbone {options.model!r}: {error}\nSet policy.options.model to the "
            "Hub id or folder of a SmolVLM or Idefics3 model with safetensors weights."
        ) from error


def _fingerprint(model: nn.Module) -> Tensor:
    digest = xxhash.xxh3_64()
    for weight in model.parameters():
        digest.update(weight.detach().contiguous().numpy().data)
    return torch.tensor(list(digest.digest()), dtype=torch.uint8)


def _leave_out_vlm(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: object) -> None:
    for key in [key for key in state if key.startswith(f"{prefix}vlm.")]:
        del state[key]


def _keep_loaded_vlm(backbone: Any, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    saved = state.get(f"{prefix}fingerprint")
    if saved is not None and not torch.equal(saved.cpu(), backbone.fingerprint.cpu()):
        raise ConfigError(
            f"The weights of {backbone.options.model!r} are not the frozen ones that this policy "
            "was trained on. Restore that version of the model."
        )
    state.update(backbone.vlm.state_dict(prefix=f"{prefix}vlm."))

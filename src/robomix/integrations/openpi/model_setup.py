"""The model as a run trained it, which each checkpoint records so that serving can repeat it.

    CHECKPOINT/assets/robomix/openpi.json, fast_tokenizer

openpi keeps no config in a checkpoint, so a setting from the command line would otherwise be lost.
Nothing here imports openpi: a `config` is its `TrainConfig`, and a `model` that config's `model`.
"""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from robomix.base.errors import ConfigError
from robomix.base.properties import cached_property
from robomix.runs import FOLDER
from robomix.storage import atomic, read_record
from robomix.tokenizer import Tokenizer

ASSETS = "assets"
_RECORD = Path(FOLDER, "openpi.json")
_TOKENIZER = Path(FOLDER, "fast_tokenizer")
_BUNDLE_TOKENIZER = Path(FOLDER, "bundle", "tokenizer")
_TOKENIZER_KEYWORD = "fast_tokenizer_path"
# openpi's default, with which its pi0-FAST checkpoints were trained.
_PUBLIC_TOKENIZER = "physical-intelligence/fast"


class _Record(BaseModel):
    model_config = ConfigDict(protected_namespaces=())

    format_version: Literal[1] = 1
    model_class: str
    # The model config's numbers, flags and names.
    settings: dict[str, bool | int | float | str]
    masks_cameras: bool


@dataclass(frozen=True)
class ModelSetup:
    """What training and serving must agree on, besides the bundle.

    Attributes:
        model: openpi's model config. For pi0-FAST, it names the tokenizer.
        masks_cameras: whether a slot without a camera is masked. Otherwise it shows a black image.
    """

    model: Any
    masks_cameras: bool

    @classmethod
    def for_new_run(cls, config: Any, folder: Path) -> "ModelSetup":
        """Choose the tokenizer and the camera masking of a new run.

        `folder` has the bundle under robomix/, or will have it before the tokenizer is read.
        """
        model = config.model
        if uses_bundle_tokenizer(config):
            model = _with_tokenizer(model, folder / _BUNDLE_TOKENIZER)
        elif _chooses_no_tokenizer(model):
            # A model that starts from a checkpoint keeps the tokenizer that it knows.
            base_tokenizer = Path(config.weight_loader.params_path).parent / ASSETS / _TOKENIZER
            model = _with_tokenizer(model, base_tokenizer) if base_tokenizer.is_dir() else model
        return cls(model, can_mask_cameras(model))

    @classmethod
    def for_resumed_run(cls, config: Any, assets: Path) -> "ModelSetup":
        """Take the tokenizer and the masking from a checkpoint, and all else from `config`."""
        saved, model = cls.load(config, assets), config.model
        if is_fast(model):
            keywords = saved.model.fast_model_tokenizer_kwargs
            model = replace(model, fast_model_tokenizer_kwargs=keywords)
        return cls(model, saved.masks_cameras)

    @classmethod
    def load(cls, config: Any, assets: Path) -> "ModelSetup":
        """The setup of the checkpoint with these `assets`. Its settings replace the config's."""
        path = assets / _RECORD
        if not path.is_file():
            # Checkpoints without this record were trained with every absent camera masked.
            return replace(cls.for_new_run(config, assets), masks_cameras=True)
        record = read_record(path, _Record.model_validate)
        if record.model_class != type(config.model).__name__:
            raise ConfigError(
                f"{assets.parent} was trained with a {record.model_class}, but the config "
                f"{config.name} has a {type(config.model).__name__}. Give the config of that run."
            )
        model = replace(config.model, **record.settings)
        if has_fast_tokenizer(model):
            model = _with_tokenizer(model, assets / _TOKENIZER)
        return cls(model, record.masks_cameras)

    def save(self, assets: Path) -> None:
        values = {field.name: getattr(self.model, field.name) for field in fields(self.model)}
        # This one concerns only the machine that runs the model.
        values.pop("pytorch_compile_mode", None)
        record = _Record(
            model_class=type(self.model).__name__,
            settings={k: v for k, v in values.items() if isinstance(v, bool | int | float | str)},
            masks_cameras=self.masks_cameras,
        )
        if self.tokenizer:
            self.tokenizer.save(assets / _TOKENIZER)
        atomic.write_json(assets / _RECORD, record.model_dump())

    @cached_property
    def tokenizer(self) -> Tokenizer | None:
        """The FAST tokenizer of the model's actions, if it has one."""
        if not has_fast_tokenizer(self.model):
            return None
        keywords = self.model.fast_model_tokenizer_kwargs or {}
        return Tokenizer.load(keywords.get(_TOKENIZER_KEYWORD, _PUBLIC_TOKENIZER))


def is_fast(model: Any) -> bool:
    return model.model_type.name == "PI0_FAST"


def has_fast_tokenizer(model: Any) -> bool:
    """False for a flow model, and for a pi0-FAST whose config names another tokenizer class."""
    if not is_fast(model):
        return False
    tokenizer_class = model.fast_model_tokenizer
    return tokenizer_class is None or tokenizer_class.__name__ == "FASTTokenizer"


def can_mask_cameras(model: Any) -> bool:
    """Whether the model can mask an absent camera, which pi0-FAST cannot.

    pi0-FAST generates as if its prefix had no gaps, so a masked camera would hide a real one.
    openpi's own LIBERO and DROID inputs give it black images for that reason.
    """
    return not is_fast(model)


def uses_bundle_tokenizer(config: Any) -> bool:
    starts_from_checkpoint = type(config.weight_loader).__name__ == "CheckpointWeightLoader"
    return _chooses_no_tokenizer(config.model) and not starts_from_checkpoint


def _chooses_no_tokenizer(model: Any) -> bool:
    return is_fast(model) and not (model.fast_model_tokenizer or model.fast_model_tokenizer_kwargs)


def _with_tokenizer(model: Any, folder: Path) -> Any:
    return replace(model, fast_model_tokenizer_kwargs={_TOKENIZER_KEYWORD: str(folder)})

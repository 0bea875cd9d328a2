"""A launched run's checkpoint as an openpi policy that takes and gives a robot's own numbers."""

from dataclasses import replace
from os import PathLike, fspath
from typing import Any

from numpy.typing import NDArray
from openpi import transforms
from openpi.models.tokenizer import FASTTokenizer
from openpi.policies.policy_config import create_trained_policy
from openpi.shared import download
from openpi.training import config as configs
from openpi_client.base_policy import BasePolicy

from robomix.base.errors import ConfigError
from robomix.integrations.openpi.inference import FastDecoder, robot_policy
from robomix.integrations.openpi.model_setup import ASSETS, ModelSetup, is_fast
from robomix.runs import FOLDER, read_launched


class RobotPolicy(BasePolicy):
    """The result of `load_policy`. It works with openpi's server and `ActionChunkBroker`."""

    def __init__(
        self,
        config: Any,
        checkpoint: str | PathLike[str],
        head: str | None,
        options: dict[str, Any],
    ) -> None:
        if isinstance(config, str):
            config = configs.get_config(config)
        folder = download.maybe_download(fspath(checkpoint))
        if not (folder / ASSETS / FOLDER).is_dir():
            raise ConfigError(
                f"{folder} has no {ASSETS}/{FOLDER}. Give the folder of one step of a run of "
                "`robomix launch openpi`, such as checkpoints/CONFIG/EXPERIMENT/20000."
            )
        record, bundle = read_launched(folder / ASSETS)
        self._chunk_size = bundle.chunk_size
        # A checkpoint without a record of its setup still has the horizon in its bundle.
        config = replace(config, model=replace(config.model, action_horizon=self._chunk_size))
        setup = ModelSetup.load(config, folder / ASSETS)
        self._robot = robot_policy(bundle, record.step, setup, self._predict, head)
        self._decoder = _fast_decoder(setup) if is_fast(setup.model) else None
        self._extra_metadata = config.policy_metadata or {}
        # Keep only the model's input transforms, so that it takes and returns what it did in
        # training.
        data = configs.SimpleDataConfig(
            data_transforms=lambda _: transforms.Group(),
            model_transforms=lambda model: transforms.Group(
                inputs=configs.ModelTransformFactory()(model).inputs
            ),
        )
        config = replace(config, model=setup.model, data=data)
        self._network = create_trained_policy(config, folder, norm_stats={}, **options)

    def infer(self, obs: dict[str, Any]) -> dict[str, Any]:
        """`{"actions": (chunk, dims)}` for an observation as `robomix.Policy.infer` takes it."""
        return dict(self._robot.infer(obs))

    @property
    def metadata(self) -> dict[str, Any]:
        """The metadata of `robomix.Policy`, plus the config's `policy_metadata`."""
        method = "tokens" if self._decoder else "flow"
        return {**self._robot.metadata, "method": method, **self._extra_metadata}

    def _predict(self, observation: dict[str, Any], width: int) -> NDArray[Any]:
        output = self._network.infer(observation)["actions"]
        return self._decoder.decode(output, self._chunk_size, width) if self._decoder else output


def _fast_decoder(setup: ModelSetup) -> FastDecoder:
    model = setup.model
    if setup.tokenizer is None:
        raise ConfigError(
            f"robomix decodes only FAST tokens, and this model has {model.fast_model_tokenizer}. "
            "Load it with openpi's create_trained_policy."
        )
    openpi_tokenizer = FASTTokenizer(
        model.max_token_len, **(model.fast_model_tokenizer_kwargs or {})
    )
    return FastDecoder(
        setup.tokenizer,
        opening=openpi_tokenizer._paligemma_tokenizer.encode("Action: "),
        closing=openpi_tokenizer._paligemma_tokenizer.encode("|", add_eos=True),
        # The mapping is its own inverse.
        to_fast_ids=openpi_tokenizer._act_tokens_to_paligemma_tokens,
    )

"""openpi's launcher and `load_policy` around a stand-in model. tests/interop runs the real one."""

import json
import shutil
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest

from robomix import ConfigError, DataError, RobomixWarning, TokenError
from robomix.integrations.launching import Feed, Request
from robomix.integrations.openpi import load_policy, settings
from robomix.integrations.openpi.inference import FastDecoder, robot_policy
from robomix.integrations.openpi.model_setup import ModelSetup
from robomix.integrations.openpi.samples import IMAGE_SIZE, observation_of
from tests.interop.scripts import recorded_robots as robots

OPENING, CLOSING = [4022, 235292], [235371, 1]


@dataclass(frozen=True)
class FlowConfig:
    action_dim: int = 32
    action_horizon: int = robots.CHUNK
    pi05: bool = True

    @property
    def model_type(self):
        return SimpleNamespace(name="PI05" if self.pi05 else "PI0")

    def inputs_spec(self):
        return SimpleNamespace(images=["base", "second", "third"]), None


@dataclass(frozen=True)
class FastConfig(FlowConfig):
    fast_model_tokenizer: object = None
    fast_model_tokenizer_kwargs: dict | None = None
    model_type = SimpleNamespace(name="PI0_FAST")


@dataclass
class CheckpointWeightLoader:
    params_path: str


def config_of(model, weight_loader=None):
    return SimpleNamespace(name="test", model=model, weight_loader=weight_loader)


def started(model, names, folder, checkpoint=None):
    needs = settings.needs_of(config_of(model), checkpoint)
    feed = Feed(Request(robots.mixture_of(names), []), needs, folder, checkpoint)
    feed.start(batch_size=15, seed=0, rank=0, world_size=1, workers=0, image_size=IMAGE_SIZE)
    return feed


def flipped(ids):
    """Between PaliGemma's ids and FAST's."""
    return 257_023 - np.asarray(ids)


def generated(ids):
    text = [*OPENING, *flipped(ids), *CLOSING]
    return np.pad(text, (0, 256 - len(text))).astype(np.float32)


@pytest.fixture(scope="module")
def fast_run(tmp_path_factory):
    """A run's feed and first batch, and the assets of its checkpoint."""
    folder = tmp_path_factory.mktemp("fast")
    feed = started(FastConfig(), [*robots.CONVERTED, "no_state"], folder / "run")
    batch, assets = next(feed.stream), folder / "1/assets"
    feed.save(assets, step=1)
    ModelSetup.for_new_run(config_of(FastConfig()), folder / "run").save(assets)
    return feed, batch, assets


@pytest.fixture
def decoder(fast_run):
    setup = ModelSetup.load(config_of(FastConfig()), fast_run[2])
    return FastDecoder(setup.tokenizer, OPENING, CLOSING, flipped)


@pytest.mark.parametrize("by_tokens", [False, True])
def test_the_training_targets_give_back_the_recorded_actions(fast_run, decoder, by_tokens):
    feed, batch, _ = fast_run
    setup = ModelSetup(FlowConfig(), masks_cameras=True)

    def predict(observation, width):
        np.testing.assert_equal(observation, observation_of(batch, row, feed.bundle, setup))
        if not by_tokens:
            return np.pad(batch["actions"][row], ((0, 0), (0, 20)))
        ids = batch["tokens"][row][batch["token_mask"][row]]
        return decoder.decode(generated(ids), robots.CHUNK, width)

    policy = robot_policy(feed.bundle, 1, setup, predict, None)
    assert set(batch["dataset"]) == {*robots.CONVERTED, "no_state"}
    for row, name in enumerate(batch["dataset"]):
        place = name, batch["episode"][row], batch["frame"][row]
        actions = policy.infer(robots.observation_at(*place) | {"dataset": name})["actions"]
        assert robots.error_of(actions, *place) < (robots.TOKEN_ROUNDING if by_tokens else 1e-4)
    assert policy.metadata["chunk_size"] == robots.CHUNK


def test_tokens_that_are_not_one_whole_chunk_raise(decoder):
    [ids] = decoder.tokenizer.encode(np.full((1, robots.CHUNK, 3), 0.3))
    whole = generated(ids)
    np.testing.assert_allclose(decoder.decode(whole, robots.CHUNK, 3), 0.3, atol=0.05)
    without_end = np.where(whole == CLOSING[-1], 0, whole)
    wrong_ids = [ids[:-1], [*ids, ids[0]], [*ids[:-1], 9999], [*ids[:-1], -5], []]
    for text in (np.zeros(256), np.ones(256), whole[1:], without_end, *map(generated, wrong_ids)):
        with pytest.raises(TokenError):
            decoder.decode(text, robots.CHUNK, 3)


@pytest.mark.parametrize(
    ("model", "masks"), [(FlowConfig(), [False, True, False]), (FastConfig(), [True] * 3)]
)
def test_an_empty_slot_is_black_and_masked_except_for_pi0_fast(fast_run, tmp_path, model, masks):
    feed, batch, _ = fast_run
    setup = ModelSetup.for_new_run(config_of(model), tmp_path)
    observation = observation_of(batch, batch["dataset"].index("delta"), feed.bundle, setup)
    assert list(observation["image_mask"].values()) == masks
    # Its one camera is in the slot that another entry gives that name.
    assert [image.any() for image in observation["image"].values()] == [False, True, False]


def test_a_checkpoint_supplies_the_models_settings_and_tokenizer(fast_run):
    feed, _, assets = fast_run
    setup = ModelSetup.load(config_of(FastConfig(action_dim=7, action_horizon=10)), assets)
    assert (setup.model.action_dim, setup.model.action_horizon) == (32, robots.CHUNK)
    assert setup.tokenizer.fingerprint == feed.bundle.tokenizer.fingerprint
    assert setup.model.fast_model_tokenizer_kwargs["fast_tokenizer_path"].startswith(str(assets))
    with pytest.raises(ConfigError, match="trained with a FastConfig"):
        ModelSetup.load(config_of(FlowConfig()), assets)


def test_a_fine_tune_takes_the_tokenizer_of_its_base(fast_run, tmp_path):
    feed, _, assets = fast_run
    config = config_of(FastConfig(), CheckpointWeightLoader(str(assets.parent / "params")))
    tokenizer = ModelSetup.for_new_run(config, tmp_path).tokenizer
    assert tokenizer.fingerprint == feed.bundle.tokenizer.fingerprint
    public = config_of(FastConfig(), CheckpointWeightLoader("gs://bucket/pi0_fast_base/params"))
    assert ModelSetup.for_new_run(public, tmp_path).model == FastConfig()


def test_a_checkpoint_without_a_record_keeps_its_masks_and_tokenizer(fast_run, tmp_path):
    feed, _, assets = fast_run
    shutil.copytree(assets / "robomix/bundle", tmp_path / "robomix/bundle")
    setup = ModelSetup.for_resumed_run(config_of(FastConfig()), tmp_path)
    assert setup.masks_cameras
    assert setup.tokenizer.fingerprint == feed.bundle.tokenizer.fingerprint
    (tmp_path / "robomix/openpi.json").write_text('{"format_version": 1}')
    with pytest.raises(DataError, match="is damaged"):
        ModelSetup.load(config_of(FastConfig()), tmp_path)


@pytest.mark.parametrize(
    ("model", "names", "kept"),
    [
        (FlowConfig(), ["no_cameras", "no_state"], ["no_cameras", "no_state"]),
        (FlowConfig(pi05=False), ["no_cameras", "no_state"], ["no_cameras"]),
        (FlowConfig(pi05=False), ["no_state"], ["no_state"]),
        (FastConfig(), ["no_cameras", "no_state"], ["no_state"]),
    ],
)
def test_an_entry_is_left_out_only_if_the_model_cannot_mask_its_gap(tmp_path, model, names, kept):
    feed = started(model, names, tmp_path / "run")
    assert sorted(set(next(feed.stream)["dataset"])) == kept
    feed.save(tmp_path / "1", step=1)
    assert started(model, names, tmp_path / "run", tmp_path / "1").mixture.names == kept


def test_a_run_that_began_with_every_entry_resumes_with_them(tmp_path):
    names, pi0 = ["plain", "no_state"], FlowConfig(pi05=False)
    feed = started(FlowConfig(), names, tmp_path / "run")
    next(feed.stream)
    feed.save(tmp_path / "1", step=1)
    assert started(pi0, names, tmp_path / "run", tmp_path / "1").mixture.names == names
    path = tmp_path / "1/robomix/launch.json"
    record = {key: json.loads(path.read_text())[key] for key in ("step", "image_size", "stream")}
    path.write_text(json.dumps(record | {"format_version": 1}))
    assert started(pi0, names, tmp_path / "run", tmp_path / "1").mixture.names == names


def test_problems_are_reported_together_before_the_fit(tmp_path):
    mixture = robots.mixture_of(["pose", "no_state"])
    mixture["datasets"][1]["data_features_name_mapping"] = {"camera3": "observation.images.top"}
    needs = settings.needs_of(config_of(replace(FlowConfig(), action_dim=7)), None)
    with pytest.raises(ConfigError, match=r"(?s)no_state: openpi has 3 cameras.*has 9 dimensions"):
        Feed(Request(mixture, []), needs, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_only_the_flag_turns_wandb_on():
    assert settings.asks_for_wandb(["pi0", "--wandb-enabled"])
    assert settings.asks_for_wandb(["pi0", "--wandb_enabled"])
    assert not settings.asks_for_wandb(["pi0", "--no-wandb-enabled"])
    assert not settings.asks_for_wandb(["pi0"])


def test_data_options_are_refused_and_a_configs_data_settings_are_named():
    with pytest.raises(ConfigError, match=r"Leave out --data\.repo-id, --assets-base-dir\."):
        settings.refuse_data_options(["pi0", "--data.repo-id=a", "--assets-base-dir", "b"])
    data = SimpleNamespace(extra_delta_transform=True, assets=SimpleNamespace(assets_dir="base"))
    with pytest.warns(RobomixWarning, match="extra_delta_transform .* assets"):
        settings.warn_about_data_section(SimpleNamespace(name="pi0", data=data))


def test_loading_without_openpi_says_where_to_install_robomix():
    with pytest.raises(ConfigError, match="environment of openpi's checkout"):
        load_policy("pi05_libero", "checkpoint")

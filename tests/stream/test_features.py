from collections import Counter

import numpy as np
import pytest

import robomix
from robomix import Bundle, ConfigError, Mixture, RobomixError, RobomixWarning, Stream
from robomix.stream.cameras import RobotCamera
from tests.support.datasets import smooth
from tests.support.features import (
    LENGTHS,
    SIZE,
    TOP,
    WRIST,
    image_number,
    numbered_entry,
    plain_window,
    wrench,
)
from tests.support.streams import fitted, samples
from tests.support.video import read_number

ONE_HEAD = {"robot_type": "arm", "control_mode": "joint"}
FORCE = {"force": {"column": "wrench", "offsets": [-1, 0], "normalize": "quantile"}}


def drawn(mixture, bundle, count=64, **options):
    options = {"batch_size": 16, "image_size": None} | options
    return samples(Stream(mixture, bundle, **options), count)


def random_offsets(random, *, needs_present=False):
    offsets = set(random.integers(-12, 12, random.integers(1, 5)).tolist())
    return sorted(offsets | ({0} if needs_present else set())) + ["last"] * random.integers(2)


@pytest.mark.parametrize("seed", range(8))
def test_every_window_equals_a_plain_cut(seed):
    random = np.random.default_rng(seed)
    offsets = {name: random_offsets(random, needs_present=True) for name in ("state", "images")}
    offsets |= {name: random_offsets(random) for name in ("force", "goal")}
    lead, stride, trim = seed % 3, 1 + seed % 2, (seed % 3, seed // 4)
    features = {name: {"offsets": steps} for name, steps in offsets.items()}
    features["force"]["column"], features["goal"]["camera"] = "wrench", "wrist"
    features["actions"] = {"offsets": {"from": -lead, "to": 7 - lead}}
    entry = numbered_entry(cameras=[TOP, WRIST]) | {"cameras": ["top"]}
    entry |= {"trim": {"start": trim[0], "end": trim[1]}} if any(trim) else {}
    mixture, bundle = fitted([entry], features=features, action_freq=10 / stride)
    shuffle = "blocks" if seed % 4 == 3 else "frames"
    offsets["actions"] = range(-lead, 8 - lead)
    for sample in drawn(mixture, bundle, image_size=SIZE, raw=True, shuffle=shuffle):
        episode, frames = int(sample["episode"]), {}
        for name, steps in offsets.items():
            place = episode, sample["frame"], steps
            frames[name], is_pad = plain_window(*place, stride=stride, trim=trim)
            assert sample[f"{name.replace('actions', 'action')}_is_pad"].tolist() == is_pad
        actions = smooth(LENGTHS[episode], 2, [episode, *b"arm"])[frames["actions"]]
        np.testing.assert_allclose(sample["actions"], actions, rtol=1e-6)
        assert sample["state"][:, 1].tolist() == frames["state"].tolist()
        assert sample["force"].tolist() == wrench(episode, frames["force"]).tolist()
        shown = {TOP: ("images", sample["images"][:, 0]), WRIST: ("goal", sample["goal"])}
        for camera, (name, images) in shown.items():
            wanted = [image_number(camera, episode, frame) for frame in frames[name]]
            assert list(map(read_number, images)) == wanted
        assert sample["force_mask"]
        assert sample["goal_mask"]


def test_the_shorthand_gives_the_same_batches_and_fingerprint():
    entries = [numbered_entry(cameras=[TOP])]
    short = Mixture.open({"datasets": entries, "action_chunk": 5, "n_obs_history": 2})
    history = {"offsets": [-1, 0]}
    features = {"actions": {"offsets": {"from": 0, "to": 4}}, "state": history, "images": history}
    long = Mixture.open({"datasets": entries, "features": features})
    assert (long.chunk_size, long.fingerprint) == (5, short.fingerprint)
    bundle = robomix.fit(short, total_chunks=300, vocab_size=400)
    np.testing.assert_equal(*(drawn(m, bundle, image_size=SIZE) for m in (short, long)))


def test_relative_actions_refer_to_the_present_when_the_state_reaches_into_the_future():
    deltas = {"use_delta_joint_actions": True, "delta_action_state_map": {0: 1}}
    plain, bundle = fitted([numbered_entry(**deltas)])
    ahead, _ = fitted([numbered_entry(**deltas)], features={"state": {"offsets": [-2, 0, 3]}})
    for before, after in zip(drawn(plain, bundle), drawn(ahead, bundle), strict=True):
        np.testing.assert_equal(after["actions"], before["actions"])
        np.testing.assert_equal(after["state"][1], before["state"])


def test_floats_blend_between_frames_and_whole_numbers_do_not():
    features = {name: {"offsets": [0, 1]} for name in ("wrench", "reward")}
    timing = {"action_freq": 40, "vector_resample_strategy": "linear"}
    for sample in drawn(*fitted([numbered_entry()], features=features, **timing)):
        if not sample["wrench_is_pad"].any() and sample["frame"] < LENGTHS[sample["episode"]] - 1:
            assert np.diff(sample["wrench"], axis=0).tolist() == [[0.25, -0.5]]
            assert sample["reward"][:, 0].tolist() == [sample["frame"] % 3] * 2


def test_an_entry_maps_a_feature_to_its_own_column_or_goes_without():
    features = {"force": {"column": "wrench"}, "goal": {"camera": "top", "offsets": "last"}}
    mapped = {"force": ["reward", "reward"], "goal": "wrist"}
    datasets = [
        numbered_entry("usual", cameras=[TOP]),
        numbered_entry("mapped", cameras=[WRIST], data_features_name_mapping=mapped),
        numbered_entry("none", cameras=[TOP], data_features_name_mapping={"force": [], "goal": []}),
        numbered_entry("lacks", columns=()),
    ]
    with pytest.warns(RobomixWarning, match="is not in lacks, so (force|goal) is masked"):
        mixture, bundle = fitted(datasets, features=features)
    found = drawn(mixture, bundle, image_size=SIZE)
    assert len({sample["dataset"] for sample in found}) == 4
    for sample in found:
        name, episode, frame = sample["dataset"], sample["episode"], sample["frame"]
        has_them = name in ("usual", "mapped")
        assert sample["force_mask"] == sample["goal_mask"] == has_them
        assert sample["force_is_pad"].tolist() == sample["goal_is_pad"].tolist() == [not has_them]
        force = {"usual": wrench(episode, frame).tolist(), "mapped": [frame % 3] * 2}
        assert sample["force"].tolist() == [force.get(name, [0, 0])]
        if has_them:
            goal = image_number(TOP if name == "usual" else WRIST, episode, LENGTHS[episode] - 1)
            assert read_number(sample["goal"][0]) == goal
        else:
            assert not sample["goal"].any()


def test_an_image_is_decoded_once_and_augmented_alike_wherever_it_is_shown(monkeypatch):
    read, decoded = RobotCamera.read, Counter()

    def counting(camera, rows, *arguments):
        decoded.update(rows.tolist())
        return read(camera, rows, *arguments)

    monkeypatch.setattr(RobotCamera, "read", counting)
    crop = {"type": "RandomResizedCrop", "kwargs": {"scale": [0.5, 0.9]}}
    augmented = {"enable": True, "tfs": {"crop": crop}}
    features = {"images": {"offsets": [-1, 0]}, "future": {"camera": "top", "offsets": [0, 2]}}
    entry = numbered_entry(cameras=[TOP], image_transforms=augmented)
    mixture, bundle = fitted([entry], features=features)
    batch = next(Stream(mixture, bundle, batch_size=32, image_size=SIZE))
    assert set(decoded.values()) == {1}
    np.testing.assert_array_equal(batch["future"][:, 0], batch["images"][:, 1, 0])
    plain, _ = fitted([numbered_entry(cameras=[TOP])], features=features)
    unchanged = next(Stream(plain, bundle, batch_size=32, image_size=SIZE))
    assert (batch["future"] != unchanged["future"]).any(axis=(2, 3, 4)).all()


def test_statistics_are_exact_per_head_and_leave_out_held_out_episodes(tmp_path):
    datasets = [
        numbered_entry("a", val_episodes=[1], **ONE_HEAD),
        numbered_entry("b", scale=2, **ONE_HEAD),
        numbered_entry("lacks", data_features_name_mapping={"force": []}, **ONE_HEAD),
        numbered_entry("other", scale=1000),
    ]
    mixture, bundle = fitted(datasets, features=FORCE)
    bundle.save(tmp_path)
    bundle = Bundle.load(tmp_path)
    stored = [wrench(episode, np.arange(length)) for episode, length in enumerate(LENGTHS)]
    pooled = np.vstack([*stored[:1], *stored[2:], 2 * np.vstack(stored)])
    stats = bundle.stats["heads"]["arm::joint"]["force"]
    np.testing.assert_allclose(stats["mean"], pooled.mean(axis=0))
    np.testing.assert_allclose(stats["std"], pooled.std(axis=0))
    values = {"arm::joint": pooled, "other": 1000 * np.vstack(stored)}
    for raw, sample in zip(drawn(mixture, bundle, raw=True), drawn(mixture, bundle), strict=True):
        low, high = np.quantile(values[sample["head"]], [0.01, 0.99], axis=0)
        wanted = (2 * (raw["force"] - low) / (high - low) - 1) * sample["force_mask"]
        np.testing.assert_allclose(sample["force"], wanted, atol=1e-6)


def test_a_normalized_feature_needs_its_statistics_and_an_extension_adds_them():
    plain, bundle = fitted([numbered_entry()])
    mixture, _ = fitted([numbered_entry()], features=FORCE)
    with pytest.raises(ConfigError, match=r"force is quantile, but was none(.|\n)*--extend"):
        drawn(mixture, bundle)
    extended = robomix.fit(mixture, extend=bundle)
    assert extended.tokenizer.fingerprint == bundle.tokenizer.fingerprint
    assert max(abs(sample["force"]).max() for sample in drawn(mixture, extended)) < 1.1
    np.testing.assert_equal(drawn(plain, extended), drawn(plain, bundle))

    changed, _ = fitted([numbered_entry(scale=2)], features=FORCE)
    with pytest.raises(ConfigError, match="values of force differ from those"):
        drawn(changed, extended)
    assert robomix.fit(changed, extend=extended).normalization == extended.normalization
    as_stored, _ = fitted([numbered_entry()], features={"force": {"column": "wrench"}})
    with pytest.raises(ConfigError, match=r"force is none, but was quantile(.|\n)*--refit-head"):
        robomix.fit(as_stored, extend=extended)


@pytest.mark.parametrize(
    "other",
    [
        {},
        {"force": FORCE["force"] | {"offsets": [-2, 0]}},
        FORCE | {"state": {"offsets": [0, 1]}},
        FORCE | {"images": {"offsets": [-4, 0]}},
        FORCE | {"actions": {"offsets": {"from": -1, "to": 6}}},
    ],
)
def test_a_state_is_refused_once_the_features_differ(other):
    mixture, bundle = fitted([numbered_entry()], features=FORCE)
    state = Stream(mixture, bundle, image_size=None).state_dict()
    changed, _ = fitted([numbered_entry()], features=other)
    with pytest.raises(ConfigError, match="mixture has changed"):
        Stream(changed, bundle, image_size=None).load_state_dict(state)


@pytest.mark.parametrize(
    ("written", "offsets"),
    [
        (3, (3,)),
        ("Last", ("last",)),
        (["-2", 0.0, "last"], (-2, 0, "last")),
        ({"from": -10, "to": 0, "step": 5}, (-10, -5, 0)),
    ],
)
def test_offsets_as_users_write_them(written, offsets):
    config = {"datasets": [numbered_entry()], "features": {"reward": {"offsets": written}}}
    assert Mixture.open(config).features["reward"].offsets == offsets


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"f": {"column": "wrenhc"}}, "no dataset stores. Did you mean 'wrench'"),
        ({"f": {"camera": "tpo"}}, "camera 'tpo', which no dataset stores"),
        ({"f": {"column": "task"}}, "holds no numbers"),
        ({"f": {"column": "wrench", "camera": "top"}}, "both a column and a camera"),
        ({"f": {"camera": "top", "normalize": "quantile"}}, "only columns"),
        ({"f": {"column": "wrench", "kind": "depth"}}, "for cameras"),
        ({"wrench": {"normalize": "quantil"}}, "features.wrench.normalize: .*'quantile'"),
        ({"wrench": {"offsets": [-0.1, 0]}}, "not seconds"),
        ({"wrench": {"offsets": [0, -1]}}, "earliest to the latest"),
        ({"wrench": {"offsets": []}}, "takes 1 to"),
        ({"wrench": {"offsets": {"from": 0, "to": 999_999}}}, "takes 1 to"),
        ({"wrench": {"offsets": {"from": 0, "to": 5, "step": 2}}}, "includes both ends"),
        ({"wrench": {"offset": [0]}}, "Did you mean 'offsets'"),
        ({"state": {"offsets": [-1]}}, "must include 0"),
        ({"state": {"column": "wrench"}}, "takes only offsets"),
        ({"images": {"offsets": [5]}}, "all lie in the future"),
        ({"actions": {"offsets": [0, 2]}}, "consecutive"),
        ({"actions": {"offsets": [0, 1]}}, "2 offsets, but the chunk size is 8"),
        ({"prompt": {"column": "wrench"}}, "has a meaning already"),
        ({"action": {}}, "would replace a batch's 'action_is_pad'"),
    ],
)
def test_wrong_features_are_refused(features, message):
    with pytest.raises(RobomixError, match=message):
        drawn(*fitted([numbered_entry(cameras=[TOP])], features=features))


def test_a_feature_is_normalized_before_it_is_rounded_to_float32():
    seconds = 1.7e9 + np.arange(11) / 10
    source = robomix.MemorySource([{"action": smooth(11, 2), "clock": seconds, "task": "lift"}], 10)
    features = {"clock": {"normalize": "min_max"}}
    entry = {"name": "arm", "source": source, "val_split_ratio": 0}
    mixture = Mixture.open({"datasets": [entry], "features": features}, 2)
    batch = next(iter(Stream(mixture, robomix.fit(mixture), 11, image_size=None)))
    np.testing.assert_allclose(batch["clock"].ravel(), batch["frame"] / 5 - 1, atol=1e-5)


def test_an_extension_refuses_a_feature_that_the_kept_statistics_cannot_normalize():
    def fit(scale, parent=None, **fields):
        entry = numbered_entry(scale=scale, **ONE_HEAD, **fields)
        return robomix.fit(Mixture.open({"datasets": [entry], "features": FORCE}, 4), extend=parent)

    parent = fit(1)
    assert fit(3, parent).normalization == parent.normalization
    assert fit(1000, parent, accept=["head_ranges"]).normalization == parent.normalization
    for fitted_on, kind in [(parent, "head_ranges"), (fit(0), "was_constant")]:
        with pytest.raises(RobomixError, match="force dimensions 0") as raised:
            fit(1000, fitted_on)
        assert raised.value.kind == kind


def test_skip_broken_skips_no_sound_dataset_for_a_feature_that_only_a_broken_one_has():
    entries = [
        numbered_entry("broken", scale=np.nan),
        numbered_entry("sound", columns=()),
        numbered_entry("masked", columns=(), data_features_name_mapping={"force": []}),
    ]
    with pytest.raises(ConfigError, match=r"no usable dataset stores.*If it is in broken"):
        Mixture.open({"datasets": entries, "features": FORCE}, skip_broken=True)


def test_the_previous_action_has_the_quaternion_sign_of_a_chunk_that_starts_early():
    half_angles = np.linspace(0.1, 3, 12)[:, None]
    poses = np.hstack([np.zeros((12, 5)), np.sin(half_angles), np.cos(half_angles)])
    source = robomix.MemorySource([{"action": poses, "task": "turn"}], 10)
    groups = {"hand": {"kind": "pose", "dims": [*range(7)], "rotation": "quat_xyzw"}}
    fields = {
        "datasets": [{"name": "arm", "source": source, "action_groups": groups}],
        "action_space": {"rotation": "quat_xyzw"},
        "features": {"actions": {"offsets": {"from": -3, "to": 1}}},
    }
    [entry], rows = Mixture.open(fields).robots, np.arange(12)
    np.testing.assert_allclose(entry.previous_actions(rows)[:, 0], entry.chunks(rows)[0][:, 2])

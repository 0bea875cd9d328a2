"""A held-out episode was never trained on, whatever happens to the data."""

import json

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import robomix
from robomix import ConfigError, MemorySource, Mixture, RobomixWarning, Stream
from tests.support.datasets import make_dataset, smooth, write_mixture
from tests.support.formats import write_hdf5, write_hdf5_files, write_rlds
from tests.support.old_bundles import as_version_2

COPIES = {
    "equal": lambda values: values,
    "float64": lambda values: values.astype(np.float64),
    "rounded": lambda values: values.round(3),
    "float16": lambda values: values.astype(np.float16).astype(np.float32),
    "trimmed": lambda values: values[5:],
    "rounded and trimmed": lambda values: values[3:-3].round(2),
}


def episode(recording, copy="equal"):
    actions = COPIES[copy](smooth(50 + recording % 7, 4, recording))
    return {"action": actions, "observation.state": actions / 2}


def opened(datasets, seed=0, ratio=0.3, **fields):
    """`datasets` maps each name to its episodes, as pairs of a recording and a kind of copy."""
    entries = [
        {"source": MemorySource([episode(*item) for item in items], 10), "name": name, **fields}
        for name, items in datasets.items()
    ]
    return Mixture.open({"datasets": entries, "val_split_ratio": ratio}, 4, seed)


def originals(recordings):
    return [(recording, "equal") for recording in recordings]


def sides(mixture, datasets):
    """The recordings that train, and those that are held out."""
    plan = {dataset["name"]: dataset for dataset in mixture.plan()["datasets"]}
    return [
        {items[number][0] for name, items in datasets.items() for number in plan[name][side]}
        for side in ("train_episodes", "val_episodes")
    ]


def fit(mixture, **options):
    return robomix.fit(mixture, 100, 300, **options)


@st.composite
def histories(draw, size, most_steps, may_lose_originals):
    """A mixture's datasets after each of some random changes."""
    datasets, recorded = {"first": originals(range(size))}, size
    states = [dict(datasets)]
    for step in range(draw(st.integers(1, most_steps))):
        name = draw(st.sampled_from(sorted(datasets)))
        items = datasets[name]
        change = draw(st.sampled_from(["add", "remove", "copy", "rename", "reorder"]))
        if change == "add":
            datasets[name] = originals(range(recorded, recorded + 3)) + items
            recorded += 3
        elif change == "remove" and len(items) > 2:
            gone = draw(st.sampled_from(items))
            for other in [name] if may_lose_originals else datasets:
                datasets[other] = [item for item in datasets[other] if item[0] != gone[0]]
        elif change == "copy":
            copy = draw(st.sampled_from(sorted(COPIES)))
            datasets = {f"copy {step}": [(recording, copy) for recording, _ in items]} | datasets
        elif change == "rename":
            datasets[f"renamed {step}"] = datasets.pop(name)
        elif change == "reorder":
            datasets[name] = draw(st.permutations(items))
        states.append(dict(datasets))
    return states


@settings(max_examples=15)
@given(histories(30, 6, may_lose_originals=False), st.integers(0, 9))
def test_a_recording_and_its_copies_keep_one_side(states, seed):
    found = [sides(opened(datasets, seed), datasets) for datasets in states]
    trained, held_out = (set().union(*side) for side in zip(*found, strict=True))
    assert held_out
    assert trained.isdisjoint(held_out)


@settings(max_examples=8)
@given(histories(4, 4, may_lose_originals=True), st.data())
def test_what_a_bundle_trained_on_is_never_held_out_by_its_extensions(states, data):
    bundle, trained = None, set()
    for datasets in states:
        seed, ratio = data.draw(st.integers(0, 3)), data.draw(st.sampled_from([0.05, 0.5]))
        mixture = opened(datasets, seed, ratio)
        bundle = fit(mixture, extend=bundle)
        bundle.require_match(mixture)
        training, held_out = sides(bundle.as_recorded(mixture), datasets)
        trained |= training
        assert trained.isdisjoint(held_out)


def test_a_small_dataset_is_validated_and_growth_holds_out_nothing_that_trained():
    for seed in range(30):
        trained = set()
        for count in (5, 10, 20, 30):
            datasets = {"arm": originals(range(count))}
            training, held_out = sides(opened(datasets, seed, 0.05), datasets)
            trained |= training
            assert held_out
            assert trained.isdisjoint(held_out)


def test_a_part_of_a_dataset_beside_it_moves_none_of_its_episodes():
    whole = {"arm": originals(range(12))}
    for seed in range(10):
        both = whole | {"part": originals(range(3))}
        assert sides(opened(both, seed, 0.05), both) == sides(opened(whole, seed, 0.05), whole)


@pytest.mark.parametrize(
    "fields",
    [
        {"action_index": [2, 0]},
        {"trim": {"start": 20}},
        {"data_features_name_mapping": {"actions": "observation.state", "state": []}},
        {"action_groups": {"arm": {"kind": "joints", "dims": [0, 1]}}},
    ],
)
def test_an_entrys_choice_of_values_moves_no_episode(fields):
    datasets = {"arm": originals(range(20))}
    assert sides(opened(datasets, **fields), datasets) == sides(opened(datasets), datasets)


def test_episodes_at_rest_are_not_taken_for_copies():
    source = MemorySource([{"action": np.zeros((9, 2))}] * 40, 10)
    entry = Mixture.open({"datasets": [source], "val_split_ratio": 0.5}).entries[0]
    assert 10 < entry.held_out.sum() < 30


def test_the_split_by_content_is_the_same_in_every_release():
    waves = [{"action": np.arange(20.0)[:, None] ** 2 * [n + 1, 1] % 97} for n in range(20)]
    mixture = Mixture.open({"datasets": [MemorySource(waves, 10)], "val_split_ratio": 0.25})
    assert mixture.entries[0].val.episodes.tolist() == [4, 7, 9, 11, 16, 17, 19]


def test_a_saved_extension_repeats_its_split_in_a_stream(tmp_path):
    fit(opened({"arm": originals(range(12))})).save(tmp_path / "parent")
    grown = {"renamed": [(recording, "rounded") for recording in range(20)]}
    fit(opened(grown, seed=1), extend=tmp_path / "parent").save(tmp_path / "child")
    bundle = robomix.Bundle.load(tmp_path / "child")
    trained, held_out = sides(opened({"arm": originals(range(12))}), {"arm": originals(range(12))})
    validated = {e for b in Stream.validation(opened(grown, seed=1), bundle) for e in b["episode"]}
    assert trained & sides(opened(grown, seed=1), grown)[1]
    assert validated >= held_out
    assert validated.isdisjoint(trained)
    with pytest.raises(ConfigError, match="the seed is 2, but was 1"):
        bundle.require_match(opened(grown, seed=2))


def test_a_bundle_without_signatures_still_keeps_its_training_episodes():
    before, after = {"arm": originals(range(10))}, {"arm": originals(range(30))}
    old = opened(before, conventions=1)
    extension = fit(opened(after), extend=fit(old))
    trained, held_out = sides(old, before)
    now = sides(extension.as_recorded(opened(after)), after)
    assert trained <= now[0] and held_out < now[1]


def test_questions_follow_their_image_when_rows_are_reordered(tmp_path):
    def held_out(name, images):
        rows = [{"image": f"{image}.png", "question": "?", "answer": "a"} for image in images]
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        config = {"datasets": [{"vqa": name, "root": tmp_path / name}], "val_split_ratio": 0.3}
        return {images[row] for row in Mixture.open(config).entries[0].val.episodes}

    assert held_out("a.jsonl", range(30)) == held_out("b.jsonl", range(29, -1, -1)) != set()


def test_an_hdf5_mask_is_the_split_also_for_a_copy_without_it(tmp_path):
    episodes = [episode(recording) for recording in range(10)]
    masked = write_hdf5(tmp_path / "low_dim.hdf5", episodes, masks={"valid": [2, 7]})
    plain = write_hdf5(tmp_path / "image.hdf5", episodes[::-1])
    mixture = Mixture.open({"datasets": [{"root": plain}, {"root": masked, "episodes": [1, 2, 7]}]})
    assert mixture.entries[1].val.episodes.tolist() == [2, 7]
    assert {2, 7} <= set(mixture.entries[0].val.episodes.tolist())
    assert Mixture.open(masked, seed=5).entries[0].val.episodes.tolist() == [2, 7]


def test_a_merge_keeps_its_split_and_init_prefers_its_sources(tmp_path):
    data = tmp_path / "data"
    roots = [make_dataset(data / f"arm{n}", lengths=[20] * 6, seed=n) for n in range(2)]
    tags = {"robot_type": "arm", "control_mode": "joint", "action_index": [0, 2]}
    config = {"datasets": [{"root": root, **tags} for root in roots], "val_split_ratio": 0.4}
    record = robomix.merge(config, data / "all")
    assert (
        Mixture.open(data / "all", seed=9).plan()["datasets"][0]["val_episodes"]
        == record["val_episodes"]
    )
    merged, *sources = Mixture.open(
        write_mixture(tmp_path / "m.json", [data / "all", *roots])
    ).entries
    assert merged.held_out.tolist() == [side for entry in sources for side in entry.held_out]
    report = robomix.init(data, tmp_path / "mixture.yaml")
    assert [dataset["name"] for dataset in report["datasets"]] == ["arm0", "arm1"]


@pytest.mark.parametrize("copy", ["equal", "rounded", "trimmed"])
def test_init_leaves_out_a_whole_copy_and_check_reports_it(tmp_path, cli, copy):
    def write(name, recordings, kind):
        return make_dataset(tmp_path / name, [episode(n, kind)["action"] for n in recordings])

    roots = [write("b", range(4), "equal"), write("c", range(3), copy), write("d", [3, 4], copy)]
    report = robomix.init(tmp_path, tmp_path / "mixture.yaml")
    assert [dataset["name"] for dataset in report["datasets"]] == ["b", "d"]
    assert "is a copy of one in b" in report["skipped"][0]["reason"]
    assert robomix.init(tmp_path, tmp_path / "mixture.yaml")["datasets"] == []
    checked = json.loads(cli("check", write_mixture(tmp_path / "m.json", roots), "--json").out)
    found = {f["dataset"]: f["episodes"] for f in checked["findings"] if f["kind"] == "duplicate"}
    assert found == {"c": [0, 1, 2], "d": [0]}


def lengths(entry):
    """The lengths of an entry's episodes on each side, which tell the first recordings apart."""
    (found,) = Mixture.open({"datasets": [entry], "val_split_ratio": 0}).entries
    return [sorted(part.lengths.tolist()) for part in (found.train, found.val)]


def test_names_mean_the_same_demos_after_a_file_is_added(tmp_path):
    write_hdf5(tmp_path / "m.hdf5", [episode(0), episode(1)])
    write_hdf5(tmp_path / "n.hdf5", [episode(2), episode(3)])
    entry = {
        "root": tmp_path,
        "excluded_episodes": ["n.hdf5/demo_0"],
        "val_episodes": ["m.hdf5/demo_1"],
    }
    assert lengths(entry) == [[50, 53], [51]]
    write_hdf5(tmp_path / "a.hdf5", [episode(4)])
    assert lengths(entry) == [[50, 53, 54], [51]]
    with pytest.raises(ConfigError, match=r"'m.hdf5/demo_9', which the dataset lacks"):
        lengths(entry | {"episodes": ["m.hdf5/demo_9"]})
    with pytest.warns(RobomixWarning, match=r'Write "episodes": \["a.hdf5/demo_0"\]'):
        lengths({"root": tmp_path, "episodes": [0]})


def test_an_exclusion_never_comes_to_drop_another_demo_or_none(tmp_path):
    write_hdf5(tmp_path / "m.hdf5", [episode(n) for n in range(3)])
    by_number, by_name = (
        {"root": tmp_path, "excluded_episodes": [e]} for e in (1, "m.hdf5/demo_1")
    )
    assert lengths(by_number)[0] == [50, 52]
    write_hdf5(tmp_path / "z.hdf5", [episode(3)])
    assert lengths(by_number)[0] == [50, 52, 53]
    write_hdf5(tmp_path / "a.hdf5", [episode(4)])
    for _ in range(2):
        with pytest.raises(ConfigError, match=r'write "excluded_episodes": \["m.hdf5/demo_1"\]'):
            lengths(by_number)
    assert lengths(by_name)[0] == [50, 52, 53, 54]
    (tmp_path / "m.hdf5").rename(tmp_path / "n.hdf5")
    with pytest.raises(ConfigError, match=r"m\.hdf5/demo_1, which the dataset lacks"):
        lengths(by_name)
    assert lengths(by_name | {"accept": ["episode_ids"]})[0] == [50, 51, 52, 53, 54]


def test_an_extension_refuses_a_number_that_has_come_to_mean_another_demo(tmp_path):
    def mixture(excluded):
        # With this, only the bundle knows what the number meant, as on another machine.
        entry = {"root": tmp_path, "excluded_episodes": [excluded], "accept": ["episode_ids"]}
        return Mixture.open({"datasets": [entry]}, 4)

    write_hdf5(tmp_path / "m.hdf5", [episode(n) for n in range(3)])
    bundle = fit(mixture(1))
    write_hdf5(tmp_path / "a.hdf5", [episode(3)])
    with pytest.raises(ConfigError, match=r"1 was m\.hdf5/demo_1, and is now m\.hdf5/demo_0"):
        fit(mixture(1), extend=bundle)
    extension = fit(mixture("m.hdf5/demo_1"), extend=bundle)
    (dataset,) = extension.manifest.datasets.values()
    assert sorted(dataset.train_episodes + dataset.val_episodes) == [0, 1, 3]


def test_an_old_bundles_numbers_are_trusted_only_while_they_give_its_data(
    tmp_path, tmp_path_factory
):
    def held_out(bundle):
        mixture = Mixture.open({"datasets": [{"root": tmp_path}], "val_split_ratio": 0.9}, 4)
        entry = fit(mixture, extend=bundle).as_recorded(mixture).entries[0]
        return set(entry.val.lengths.tolist())

    write_hdf5(tmp_path / "m.hdf5", [episode(n) for n in range(4)])
    old = Mixture.open({"datasets": [{"root": tmp_path, "conventions": 1}]}, 4)
    bundle = as_version_2(fit(old), tmp_path_factory.mktemp("bundle"))
    trained = set(old.entries[0].train.lengths.tolist())
    write_hdf5(tmp_path / "z.hdf5", [episode(4)])
    assert held_out(bundle) == {50, 51, 52, 53, 54} - trained
    write_hdf5(tmp_path / "a.hdf5", [episode(5)])
    assert held_out(bundle) == set()


def test_a_stray_file_renumbers_no_aloha_episode(tmp_path):
    write_hdf5_files(tmp_path, [episode(n) for n in range(4)])
    (tmp_path / "episode_3.hdf5").rename(tmp_path / "episode_0_retry.hdf5")
    assert lengths({"root": tmp_path, "episodes": [1, "episode_0_retry.hdf5"]})[0] == [51, 53]
    assert lengths({"root": tmp_path, "episodes": [2]})[0] == [52]
    assert lengths({"root": tmp_path, "episodes": [2], "conventions": 1})[0] == [51]


@pytest.mark.parametrize("command", ["init", "check"])
def test_exclusions_are_written_as_names_where_numbers_can_move(tmp_path, cli, command):
    broken = episode(1) | {
        "action": np.where(np.arange(51)[:, None] == 9, np.nan, episode(1)["action"]).astype(
            np.float32
        )
    }
    root, out = tmp_path / "data" / "1.0.0", tmp_path / "out.yaml"
    write_rlds(root, [episode(0), broken, episode(2)])
    cli(*(["init", root, "--out", out] if command == "init" else ["check", root, "--write", out]))
    (name,) = yaml.safe_load(out.read_text())["datasets"][0]["excluded_episodes"]
    reordered = write_rlds(tmp_path / "2.0.0", [broken, episode(2), episode(0)])
    (entry,) = Mixture.open(
        {"datasets": [{"root": reordered, "excluded_episodes": [name]}]}
    ).entries
    assert entry.whole.episodes.tolist() == [1, 2]

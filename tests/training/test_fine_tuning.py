import json
import shutil

import numpy as np
import pytest
import torch

import robomix
from robomix import ConfigError, RobomixWarning
from robomix.mixture.split_history import read_ids, written_ids
from robomix.training import load_checkpoint, read_record, train, validate
from tests.support.cameras import add_embedded_images
from tests.support.datasets import make_dataset
from tests.support.policies import TINY, TINY_EXPERT, LinearPolicy, losses, save_tiny_vlm
from tests.support.video import numbered_png

QUICK = {"steps": 2, "batch_size": 4, "workers": 0, "device": "cpu"}
FIRST = {"image_size": [32, 32], "val_samples": 4, "policy": {"options": TINY}}


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    """Each robot is wider than the one before and has a camera more, and its key sorts earlier."""
    folder = tmp_path_factory.mktemp("robots")
    found = {}
    for number, name in enumerate(["zarm", "hand", "ant"]):
        found[name] = make_dataset(folder / name, lengths=[6] * 4, dims=3 + 2 * number, seed=number)
        for camera in range(number + 1):
            add_embedded_images(found[name], f"view{camera}", camera)
    (folder / "0.png").write_bytes(numbered_png(0))
    (folder / "1.png").write_bytes(numbered_png(1))
    rows = [{"image": f"{n}.png", "question": "Odd?", "answer": str(n)} for n in range(2)]
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    entries = {name: {"root": root, "val_episodes": [1]} for name, root in found.items()}
    return entries | {"rows": {"vqa": "rows", "root": folder / "rows.jsonl"}}


@pytest.fixture(scope="module")
def mixed(roots):
    def mixture(*names, **fields):
        entries = [roots[name] if isinstance(name, str) else name for name in names]
        return {"datasets": entries, "action_chunk": 4, "n_obs_history": 2, **fields}

    return mixture


def small_bundle(mixture, vocab_size=128):
    return robomix.fit(robomix.Mixture.open(mixture), total_chunks=100, vocab_size=vocab_size)


def first_run(mixture, out, **settings):
    return train(mixture, out, bundle=small_bundle(mixture), **QUICK | FIRST | settings)


@pytest.fixture(scope="module")
def parent(mixed, tmp_path_factory):
    return first_run(mixed("zarm", "rows"), tmp_path_factory.mktemp("parent"))


@pytest.fixture(scope="module")
def child(parent, mixed, tmp_path_factory):
    mixture = mixed("hand", "zarm", "rows", weights=[1, 0, 0])
    return train(mixture, tmp_path_factory.mktemp("child"), init=parent.folder, **QUICK)


def figures(row, *names):
    found = {k: v for k, v in row.items() if k.startswith("Validation/") and k.count("/") == 2}
    return {key: value for key, value in found.items() if key.split("/")[1] in names}


def assert_starts_as(run, earlier, *names):
    start, expected = figures(run.metrics[0], *names), figures(earlier.metrics[-1], *names)
    assert run.metrics[0]["step"] == 0 and expected
    assert start == pytest.approx(expected, rel=1e-5)


def test_the_old_robots_validate_at_step_0_as_in_the_parent(parent, child):
    assert child.bundle.head_keys == ["zarm", "hand"] and child.bundle.action_dim == 5
    assert_starts_as(child, parent, "zarm", "rows")
    assert child.best_step == 2
    assert "Learnt and forgotten" in (child.folder / "report.html").read_text()
    assert "Learnt and forgotten" not in (parent.folder / "report.html").read_text()


def test_a_fine_tune_is_a_parent_too_and_keeps_the_robots_that_a_mixture_lacks(
    child, mixed, tmp_path
):
    wider = train(mixed("ant", "zarm", "hand"), tmp_path / "wider", init=child.folder, **QUICK)
    assert_starts_as(wider, child, "zarm", "hand")
    fewer = train(mixed("zarm"), tmp_path / "fewer", init=wider.folder, **QUICK)
    assert_starts_as(fewer, wider, "zarm")
    checkpoint = load_checkpoint(fewer.folder)
    assert checkpoint.cameras == 3 and len(read_record(checkpoint.folder).ancestors) == 3


@pytest.mark.parametrize("method", ["flow", "tokens"])
def test_a_served_old_robot_gets_the_parents_actions(parent, mixed, tmp_path, method):
    still = {"optimizer": {"learning_rate": 1e-30}, "steps": 1}
    train(mixed("ant"), tmp_path, init=parent.folder, **QUICK | still)
    images = np.random.default_rng(0).integers(0, 255, (2, 48, 64, 3), np.uint8)
    seen = {"dataset": "zarm", "prompt": "go", "state": np.eye(2, 3), "images": {"view0": images}}
    old, new = (robomix.Policy.load(r, method=method, seed=1) for r in (parent.folder, tmp_path))
    for _ in range(2):
        np.testing.assert_allclose(
            new.infer(seen)["actions"], old.infer(seen)["actions"], atol=1e-5
        )


def test_a_fine_tune_resumes_without_its_parent(parent, child, mixed, tmp_path):
    mixture = mixed("hand", "zarm", "rows", weights=[1, 0, 0])
    copy = shutil.copytree(parent.folder, tmp_path / "parent")

    def interrupt(row):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(mixture, tmp_path / "run", init=copy, on_log=interrupt, **QUICK)
    shutil.rmtree(copy)
    resumed = train(mixture, tmp_path / "run", init=copy, resume=True)
    assert [row["step"] for row in resumed.metrics] == [0, 2]
    assert losses(resumed.metrics) == losses(child.metrics)
    with pytest.raises(ConfigError, match="did not start from"):
        train(mixture, tmp_path / "run", init=child.folder, resume=True)


def test_a_frozen_pretrained_model_carries_over_and_may_then_train(mixed, tmp_path):
    options = {"model": save_tiny_vlm(tmp_path / "vlm"), **TINY_EXPERT}
    policy = {"type": "pretrained", "options": options}
    first = first_run(mixed("zarm"), tmp_path / "first", policy=policy, steps=1)
    for frozen in (True, False):
        asked = {"policy": {"options": {"frozen": frozen}}, "steps": 1, "init": first.folder}
        assert_starts_as(
            train(mixed("hand", "zarm"), tmp_path / str(frozen), **QUICK | asked), first, "zarm"
        )


@pytest.mark.parametrize(
    ("change", "listed"),
    [
        ("vocabulary", "another vocabulary\n.*initialized: action_tokens.bias"),
        ("chunk", "the chunk size is 6, but was 4"),
        ("history", "n_obs_history is 1, but was 2\n.*\n.*initialized: state.state.weight"),
        ("images", r"image size is none, but was \(32, 32\)"),
        ("depth", "initialized: backbone.blocks.1"),
    ],
)
def test_what_cannot_carry_over_is_listed_and_refused_unless_allowed(
    parent, mixed, tmp_path, change, listed
):
    mixture = mixed("zarm", n_obs_history=None if change == "history" else 2)
    settings = QUICK | {"steps": 1, "init": parent.folder}
    if change in ("vocabulary", "chunk"):
        mixture["action_chunk"] = 6 if change == "chunk" else 4
        settings["bundle"] = small_bundle(mixture, vocab_size=100)
    settings |= {"images": {"images": False}, "depth": {"policy": {"options": {"depth": 2}}}}.get(
        change, {}
    )
    with pytest.raises(ConfigError, match=f"(?s){listed}.*--allow-partial"):
        train(mixture, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()
    with pytest.warns(RobomixWarning, match=listed):
        run = train(mixture, tmp_path / "run", allow_partial=True, freeze="*.norm", **settings)
    assert run.policy.expert.norm.weight.equal(parent.policy.expert.norm.weight)


def test_the_parents_chunk_size_holds_unless_another_is_asked_for(parent, mixed, tmp_path):
    mixture, settings = mixed("zarm", action_chunk=6), QUICK | {"steps": 1, "init": parent.folder}
    with pytest.warns(RobomixWarning, match="keeps its parent's 4.*--chunk-size 6"):
        assert train(mixture, tmp_path, **settings).bundle.chunk_size == 4


def test_frozen_parts_stay_as_they_were_even_if_a_batch_reaches_no_other(
    parent, mixed, cli, tmp_path
):
    mixture = mixed("zarm", "rows", weights=[1, 0], stages=[{"from": 4, "weights": [0, 1]}])
    (tmp_path / "mixture.json").write_text(json.dumps(mixture, default=str))
    command = "train", tmp_path / "mixture.json", "--init", parent.folder, "--out", tmp_path / "run"
    refused = cli(*command, "--freeze", "backbon")
    assert refused.code == 2 and "Did you mean 'backbone'" in refused.err
    parts = ("--freeze=backbone", "--freeze=state", "--freeze=a*")
    assert "before fine-tuning" in cli(*command, *parts, "--steps=2", "--batch-size=4").err
    old, new = parent.policy.state_dict(), load_checkpoint(tmp_path / "run").policy.state_dict()
    assert {name.split(".")[0] for name in old if not old[name].equal(new[name])} == {"expert"}


class Normed(LinearPolicy):
    def __init__(self, request):
        super().__init__(request)
        self.norm = torch.nn.BatchNorm1d(1)

    def forward(self, batch):
        return {"Loss": super().forward(batch)["Loss"] + self.norm(batch["state"][:, :1])[:, 0]}


def test_a_users_own_policy_carries_over_as_far_as_shapes_match(mixed, tmp_path):
    arm, both = mixed("zarm", n_obs_history=None), mixed("zarm", "hand", n_obs_history=None)
    named = f"{__name__}:Normed"
    first = first_run(arm, tmp_path / "first", policy=named, images=False)
    settings = QUICK | {"init": first.folder, "freeze": ["norm"]}
    with pytest.raises(ConfigError, match="Fine-tuning would import and call"):
        train(arm, tmp_path / "same", **settings)
    assert_starts_as(train(arm, tmp_path / "same", policy=Normed, **settings), first, "zarm")
    with pytest.raises(ConfigError, match=r"initialized: layer\.weight, layer\.bias"):
        train(both, tmp_path / "wider", policy=named, **settings)
    wider = train(both, tmp_path / "wider", policy=named, allow_partial=True, **settings)
    assert wider.policy.norm.running_mean.equal(first.policy.norm.running_mean)


def test_an_episode_that_any_ancestor_trained_on_is_never_held_out(child, mixed, roots, tmp_path):
    # The child only watched zarm, so this comes from the lineage. The dataset has moved since.
    moved = {"root": shutil.copytree(roots["zarm"]["root"], tmp_path / "renamed"), "name": "zarm"}
    settings = QUICK | {"steps": 1, "init": child.folder}
    with pytest.raises(ConfigError, match=r"zarm: val_episodes names episode 3,.* among episode 1"):
        train(mixed(moved | {"val_episodes": [1, 3]}), tmp_path / "refused", **settings)
    rows = roots["rows"] | {"val_split_ratio": 0.99}
    mixture, run = mixed(moved, rows, val_split_ratio=0.9), tmp_path / "run"
    with pytest.raises(ConfigError, match="zarm: the bundle holds out"):
        train(mixture, tmp_path / "refused", bundle=small_bundle(mixture), **settings)
    train(mixture, run, **settings)
    train(mixture, run, resume=True, steps=2)
    assert list(validate(run, mixture=mixture).by_episode("Loss", "zarm")) == [1]


def test_a_checkpoint_without_a_lineage_is_judged_by_its_bundle(parent, mixed, roots, tmp_path):
    old = shutil.copytree(parent.folder / "checkpoints/last", tmp_path / "old")
    record = json.loads((old / "checkpoint.json").read_text()) | {"format_version": 2, "history": 2}
    del record["trained_on"], record["ancestors"], record["features"]
    (old / "checkpoint.json").write_text(json.dumps(record))
    with pytest.raises(ConfigError, match=r"episode 0,.* among episode 1"):
        train(mixed(roots["zarm"] | {"val_episodes": [0]}), tmp_path / "run", init=old, **QUICK)


@pytest.mark.parametrize("ids", [[], [4], [0, 1, 2, 5, 7, 8]])
def test_episode_ids_are_stored_as_runs(ids):
    assert read_ids(written_ids(np.array(ids, np.int64))).tolist() == ids

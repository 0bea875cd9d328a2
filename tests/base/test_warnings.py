import multiprocessing
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from robomix import DataError, Mixture, RobomixWarning, Stream, fit
from robomix.base.errors import (
    TOKEN_WARNINGS,
    flush_warnings,
    grouped_warnings,
    warn,
    without_any_warning,
    without_warnings,
)
from tests.support.datasets import edit_info, make_dataset


def texts(issued):
    return [str(warning.message) for warning in issued]


def test_outside_a_block_every_warning_is_issued_with_its_kind_and_dataset(issued):
    warn("a: first.", "short_video", "a")
    warn("a: second.", "short_video", "a")
    assert texts(issued) == ["a: first.", "a: second."]
    copy = pickle.loads(pickle.dumps(issued[0].message))
    assert (type(copy), copy.kind, copy.dataset) == (RobomixWarning, "short_video", "a")


def test_a_block_issues_one_warning_for_each_kind_when_it_ends(issued):
    with grouped_warnings():
        with grouped_warnings(), ThreadPoolExecutor(1) as pool:
            for episode, name in enumerate("aab"):
                pool.submit(warn, f"{name}, episode {episode}: short.", "short_video", name)
        warn("a: odd.", "unheard_of", "a")
        warn("a: odd.", "unheard_of", "a")
        for text in ("One.", "Two.", "One."):
            warn(text)
        assert not issued
    assert texts(issued) == [
        "a, episode 0: short. There are 3 such warnings, in a, b. See `robomix check`. "
        'An entry\'s "accept": ["short_video"] silences this.',
        "a: odd.",
        "One.",
        "Two.",
    ]
    assert [warning.message.dataset for warning in issued] == [None, "a", None, None]


def test_the_kinds_of_untidy_metadata_share_one_warning(issued):
    with grouped_warnings():
        warn("a: totals.", "stale_totals", "a")
        warn("b: lengths.", "wrong_length", "b")
    [text] = texts(issued)
    assert "2 such warnings, in a, b" in text
    assert '["stale_totals", "wrong_length"]' in text


def test_a_warning_that_explains_a_wait_is_never_held(issued):
    with grouped_warnings():
        warn("Waiting.", "wait", at_once=True)
        assert texts(issued) == ["Waiting."]
        warn("Waiting again.", "wait", at_once=True)
    assert texts(issued) == ["Waiting."]


def test_opening_many_untidy_datasets_gives_one_warning_for_each_kind(tmp_path, issued):
    for seed, name in enumerate("abcd"):
        edit_info(make_dataset(tmp_path / name, seed=seed), total_frames=1)
    Mixture.open({"datasets": [{"root": tmp_path / "*"}]})
    kinds = [warning.message.kind for warning in issued]
    assert len(kinds) == len(set(kinds))
    assert "4 such warnings, in a, b, c and 1 more" in texts(issued)[kinds.index("stale_totals")]


def test_a_command_prints_what_it_knows_before_its_long_work(tmp_path, cli):
    edit_info(make_dataset(tmp_path / "a"), total_frames=1)
    err = cli("fit", tmp_path / "a", "--out", tmp_path / "out", "--total-chunks", 100).err
    assert err.index("stale_totals") < err.index("Statistics ...")


def test_held_warnings_are_issued_when_the_block_fails(issued):
    with pytest.raises(DataError), grouped_warnings():
        warn("Odd.")
        raise DataError("Broken.")
    assert texts(issued) == ["Odd."]


def test_after_a_flush_only_new_kinds_are_issued_and_at_once(issued):
    with grouped_warnings():
        warn("Early.", "first")
        with grouped_warnings():
            flush_warnings()
        assert texts(issued) == ["Early."]
        warn("Again.", "first")
        warn("Late.", "second")
        assert texts(issued) == ["Early.", "Late."]
        warn("Later.", "second")
        with grouped_warnings():
            warn("One.", "third")
            warn("Two.", "third")
        assert texts(issued)[2:] == ["One. There are 2 such warnings."]
    warn("Outside.", "first")
    assert texts(issued)[3:] == ["Outside."]


def test_dropped_kinds_come_back_after_their_block(issued):
    with grouped_warnings():
        with without_warnings("first", "second"), without_warnings("first"), without_warnings():
            warn("Dropped.", "first")
            warn("Kept.")
        with without_any_warning():
            warn("Dropped too.")
        warn("Back.", "first")
    assert texts(issued) == ["Kept.", "Back."]


def _warn_in_a_worker(results):
    with warnings.catch_warnings(record=True) as issued:
        warn("Known.", "first")
        warn("New.", "second")
    results.put(texts(issued))


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_worker_does_not_hold_its_warnings_forever(issued):
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    with grouped_warnings():
        warn("Held by the parent.", "first")
        worker = context.Process(target=_warn_in_a_worker, args=[results])
        worker.start()
        worker.join()
    assert worker.exitcode == 0
    assert results.get() == ["New."]


def test_a_folder_of_real_datasets_gives_few_warnings(shared, tmp_path, cli, issued):
    pytest.importorskip("h5py")
    path = tmp_path / "mixture.yaml"
    assert cli("init", shared / "datasets", shared / "other-formats", "--out", path).code == 0
    with grouped_warnings(), without_warnings(*TOKEN_WARNINGS):
        mixture = Mixture.open(path)
        bundle = fit(mixture, 500, profile="lerobot", exact_stats=True, normalization="mean_std")
        Stream(mixture, bundle).require_videos()
    assert len(mixture.names) > 15
    assert 0 < len(issued) <= 7, texts(issued)


def test_a_warning_points_at_the_code_that_called_robomix(issued, tmp_path):
    warn("Outside a block.")
    Mixture.open(make_dataset(tmp_path / "arm", [np.zeros((4, 2))], robot_type=None))
    assert len(issued) > 1
    assert {warning.filename for warning in issued} == {__file__}

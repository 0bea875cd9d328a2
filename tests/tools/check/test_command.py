import json
import pickle

import numpy as np
import pytest

import robomix
from robomix.engine import LocalEngine
from robomix.mixture.config import load_mixture
from robomix.tools.check import check_mixture
from robomix.tools.check.finding import episodes_text
from tests.support.cameras import add_video
from tests.support.datasets import make_dataset, smooth, write_mixture


def with_nan(root, episode, seed=0):
    actions = [smooth(30, 3, [seed, number]) for number in range(5)]
    actions[episode][3, 1] = np.nan
    return make_dataset(root, actions)


@pytest.fixture
def untidy(tmp_path):
    with_nan(tmp_path / "data/a", 2)
    make_dataset(tmp_path / "data/b", seed=1)
    (tmp_path / "data/entry.json").write_text('{"root": "b"}')
    entries = [
        {"repo_id": "lab/a", "root": "data/lost"},
        {"repo_id": "lab/a", "root": "data/a", "excluded_episodes": [0]},
        {"$ref": "data/entry.json", "data_features_name_mapping": {"actions": "action"}},
        {"vqa": "dummy"},
    ]
    return write_mixture(tmp_path / "mix.json", entries, weights=[9, 2, 1, 1], val_split_ratio=0.3)


def test_findings_go_to_stdout_and_errors_set_the_exit_code(cli, untidy):
    outcome = cli("check", untidy)
    assert outcome.code == 1
    assert "not_finite in 1 episode of 1 dataset\n  lab/a#1: episode 2, frame 3: " in outcome.out
    assert outcome.out.endswith("Checked 4 datasets: 2 errors, 0 warnings, 0 notes.\n")


def test_a_wrong_mixture_file_is_a_wrong_call(cli, tmp_path):
    assert cli("check", write_mixture(tmp_path / "mix.json", [], weight=1)).code == 2


@pytest.mark.parametrize("name", ["clean.json", "clean.yaml"])
def test_the_mended_mixture_works_elsewhere_with_the_same_names(cli, untidy, tmp_path, name):
    mended = tmp_path / "far/away" / name
    outcome = cli("check", untidy, "--json", "--write", mended)
    assert (outcome.code, json.loads(outcome.out)["errors"]) == (1, 2)

    mixture = robomix.Mixture.open(mended)
    assert mixture.shares == {"lab/a#1": 0.5, "b": 0.25, "dummy": 0.25}
    assert mixture.entry("lab/a#1").whole.episodes.tolist() == [1, 3, 4]
    assert mixture.config.val_split_ratio == 0.3
    assert cli("check", mended).code == 0


def test_mending_sound_data_says_that_nothing_went(cli, tmp_path):
    outcome = cli("check", make_dataset(tmp_path / "a"), "--write", tmp_path / "clean.json")
    assert "Nothing had to be left out." in outcome.err


def test_mending_keeps_one_copy_of_a_duplicate_and_the_kind_of_weights(cli, tmp_path):
    roots = [with_nan(tmp_path / "a", 2), with_nan(tmp_path / "b", 4)]
    mixture = write_mixture(tmp_path / "mix.json", roots, weights={"power": 0.43})
    cli("check", mixture, "--write", tmp_path / "clean.json")
    mended = json.loads((tmp_path / "clean.json").read_text())
    assert [entry["excluded_episodes"] for entry in mended["datasets"]] == [[2], [0, 1, 3, 4]]
    assert mended["weights"] == {"power": 0.43}


@pytest.mark.parametrize("option", ["--write", "--report"])
@pytest.mark.parametrize("target", ["data/../mix.json", "data/entry.json", "data/b/meta/info.json"])
def test_no_input_is_ever_overwritten(cli, untidy, tmp_path, option, target):
    before = (tmp_path / target).read_bytes()
    outcome = cli("check", untidy, option, tmp_path / target)
    assert (outcome.code, (tmp_path / target).read_bytes()) == (2, before)


def test_nothing_is_written_when_nothing_is_usable(cli, tmp_path):
    mixture = write_mixture(tmp_path / "mix.json", [tmp_path / "absent"])
    outcome = cli("check", mixture, "--write", tmp_path / "clean.json")
    assert (outcome.code, (tmp_path / "clean.json").exists()) == (1, False)
    assert "root does not exist" in outcome.out


def test_the_report_holds_findings_shares_and_ranges(cli, untidy, tmp_path):
    cli("check", untidy, "--report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(f'id="{section}"' in page for section in ("findings", "mixture", "heads"))
    assert "is NaN" in page


def test_many_warnings_of_one_kind_are_counted_and_not_printed(cli, tmp_path):
    values = smooth(30, 2)
    roots = [
        make_dataset(tmp_path / str(n), [values * [1, 0] + [0, n]], states=[values])
        for n in range(23)
    ]
    outcome = cli("check", write_mixture(tmp_path / "mix.json", roots))
    assert outcome.out.count("is constant") == 20
    assert "3 more constant warnings" in outcome.out


def test_tasks_and_results_survive_another_process(untidy, tmp_path):
    class Pickling:
        def map(self, task, items):
            for item in items:
                sent, argument = pickle.loads(pickle.dumps((task, item)))
                yield pickle.loads(pickle.dumps(sent(argument)))

    add_video(tmp_path / "data/b", "observation.images.top")
    config = load_mixture(untidy)
    local, remote = (check_mixture(config, engine) for engine in (LocalEngine(), Pickling()))
    assert local.findings == remote.findings != []


@pytest.mark.parametrize(
    ("episodes", "text"),
    [
        ([17], "episode 17"),
        ([2, 1, 5, 6, 7, 8], "episodes 1, 2, 5-8"),
        (range(0, 40, 2), "episodes 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22 and 8 more"),
    ],
)
def test_places_stay_short(episodes, text):
    assert episodes_text(episodes) == text

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robomix import ConfigError, DataError, RobomixWarning, Validation
from robomix.reports.validation import METRICS


def validated(shares, losses, **options):
    validation = Validation(shares, **options)
    for name, values in losses.items():
        validation.add([name] * len(values), {"Loss": values})
    return validation


def test_equal_weights_average_the_dataset_means():
    result = validated({"A#0": 0.5, "A#1": 0.5}, {"A#0": [1, 3], "A#1": [6]}).result()
    assert result == {"Validation/Loss": 4, "Validation/A#0/Loss": 2, "Validation/A#1/Loss": 6}


def test_unequal_weights_need_not_sum_to_one():
    result = validated({"A": 3, "B": 1}, {"A": [1.0], "B": [5.0]}).result()
    assert result["Validation/Loss"] == 2


def test_a_huge_subset_does_not_dominate():
    result = validated({"few": 1, "many": 1}, {"few": np.ones(10), "many": np.zeros(990)}).result()
    assert result["Validation/Loss"] == 0.5


def test_weights_are_renormalized_over_the_datasets_present():
    result = validated({"A": 0.1, "B": 0.3, "absent": 0.6}, {"A": [4.0], "B": [8.0]}).result()
    assert result["Validation/Loss"] == pytest.approx(7)
    assert "Validation/absent/Loss" not in result


def test_all_five_metrics_are_weighted_alike():
    validation = Validation({"A": 0.75, "B": 0.25})
    validation.add(["A", "B"], {metric: [n, n + 4] for n, metric in enumerate(METRICS)})
    result = validation.result()
    assert [result[f"Validation/{metric}"] for metric in METRICS] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("shares", "losses", "cause"),
    [({"A": 1}, {}, "no samples"), ({"A": 0, "B": 0}, {"A": [3.0]}, "weight 0"), ({}, {}, "no sa")],
)
def test_nothing_to_weigh_gives_zeros_and_a_warning(shares, losses, cause):
    validation = validated(shares, losses)
    with pytest.warns(RobomixWarning, match=cause):
        result = validation.result()
    assert [result[f"Validation/{metric}"] for metric in METRICS] == [0.0] * 5
    assert result.get("Validation/A/Loss") == (3 if losses else None)
    assert not validation.measured()


def test_a_vqa_entry_counts_for_ce_and_not_for_mse():
    validation = Validation({"robot": 0.5, "vqa": 0.5})
    metrics = {"CE Loss": [1.0, 3.0], "MSE Loss": [4.0, np.nan]}
    validation.add(["robot", "vqa"], metrics, masks={"MSE Loss": [True, False]})
    result = validation.result()
    assert (result["Validation/CE Loss"], result["Validation/MSE Loss"]) == (2, 4)
    assert "Validation/vqa/MSE Loss" not in result


def test_heads_weigh_their_datasets_by_share():
    class Shares(dict):
        heads = dict(A="arm::joint", B="arm::joint", C="C")  # noqa: C408, RUF012

    result = validated(Shares(A=3, B=1, C=0), {"A": [0.0] * 9, "B": [4.0], "C": [7.0]}).result()
    assert result["Validation/by_head/arm::joint/Loss"] == 1
    assert result["Validation/by_head/C/Loss"] == 7
    assert result["Validation/Loss"] == 1


@given(batch_size=st.integers(1, 60), ranks=st.integers(1, 8), seed=st.integers(0, 99))
def test_batch_size_order_and_ranks_do_not_matter(batch_size, ranks, seed):
    shares = {"one": 0.2, "three": 0.3, "fifty": 0.5}
    names = np.repeat(list(shares), [1, 3, 50])
    rng = np.random.default_rng(seed)
    losses, episodes = rng.random(54), rng.integers(0, 4, 54)
    whole, merged = Validation(shares), Validation(shares)
    whole.add(names, {"Loss": losses}, episodes=episodes)
    for part in np.array_split(rng.permutation(54), ranks):
        own = Validation(shares)
        for first in range(0, len(part), batch_size):
            rows = part[first : first + batch_size]
            own.add(names[rows], {"Loss": losses[rows]}, episodes=episodes[rows])
        merged.merge(json.loads(json.dumps(own.state_dict())))
    formula = sum(share * losses[names == name].mean() for name, share in shares.items())
    assert merged.result()["Validation/Loss"] == pytest.approx(formula, rel=1e-12)
    assert merged.result() == pytest.approx(whole.result(), rel=1e-12)
    assert merged.standard_errors() == pytest.approx(whole.standard_errors(), rel=1e-9)


def test_the_standard_error_counts_episodes_not_frames():
    means = np.array([1.0, 2.0, 6.0])
    validation = Validation({"A": 1, "B": 1})
    for name in "AB":
        episodes = np.repeat([0, 1, 2], 100)
        validation.add([name] * 300, {"Loss": means[episodes]}, episodes=episodes)
    errors = validation.standard_errors()
    assert errors["Validation/A/Loss"] == pytest.approx(means.std(ddof=1) / np.sqrt(3))
    assert errors["Validation/Loss"] == pytest.approx(errors["Validation/A/Loss"] / np.sqrt(2))


def test_one_episode_gives_no_standard_error_nor_does_its_aggregate():
    validation = Validation({"A": 1, "B": 1})
    validation.add(["A", "A", "B", "B"], {"Loss": [1, 2, 3, 4]}, episodes=[0, 1, 0, 0])
    assert list(validation.standard_errors()) == ["Validation/A/Loss"]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_nan_names_its_dataset_and_spoils_nothing(bad):
    validation = validated({"good": 1, "bad": 1}, {"good": [1.0]})
    with pytest.raises(DataError, match=r"CE Loss is not finite for bad \(.*episode 7\)"):
        validation.add(["good", "bad"], {"Loss": [9, 9], "CE Loss": [0, bad]}, episodes=[1, 7])
    assert validation.result()["Validation/Loss"] == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda v: v.add(["A"], {"Loss": [1]}), "Did you mean 'A#0'|Choose from: A#0"),
        (lambda v: v.add(["A#0"] * 2, {"Loss": 1.5}), "one value for each of the 2 samples"),
        (lambda v: v.add("A#0", {"Loss": [1]}), "one name per sample"),
        (lambda v: v.add(["A#0"], {"Loss": [1]}, masks={"MSE": [1]}), "not one of the metrics"),
        (lambda v: v.merge({"Validation/Loss": 1}), "state_dict"),
        (lambda v: Validation({"A": -1}), "0 or more"),
    ],
)
def test_wrong_calls_say_how_to_mend_them(call, message):
    with pytest.raises(ConfigError, match=message):
        call(Validation({"A#0": 1}))


def test_tensors_with_gradients_are_accepted():
    torch = pytest.importorskip("torch")
    losses = torch.tensor([1.0, 2.0], dtype=torch.bfloat16, requires_grad=True)
    assert validated({"A": 1}, {"A": losses}).result()["Validation/Loss"] == 1.5


def test_it_needs_no_torch():
    code = "import robomix, sys; robomix.Validation({}); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_a_dataset_named_like_a_heads_scope_keeps_a_key_of_its_own():
    validation = Validation({"by_head/arm": 1, "B": 1}, heads={"B": "arm"})
    validation.add(["by_head/arm", "B"], {"Loss": [1.0, 3.0]})
    assert validation.result() == {
        "Validation/Loss": 2.0,
        "Validation/by_head%2Farm/Loss": 1.0,
        "Validation/B/Loss": 3.0,
        "Validation/by_head/arm/Loss": 3.0,
    }


def test_one_figure_never_replaces_another_under_the_same_key():
    validation = Validation({"A": 1, "B": 1})
    validation.add(["A", "B"], {"Loss": [1.0, 2.0], "A/Loss": [5.0, 6.0]})
    with pytest.raises(ConfigError, match="'Validation/A/Loss'"):
        validation.result()


def test_a_state_of_a_later_version_is_refused_with_the_version():
    with pytest.raises(ConfigError, match=r"version 99.*Upgrade"):
        Validation({"A": 1}).merge({"version": 99, "sums": []})

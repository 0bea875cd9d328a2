import json
import shutil

import pytest

from robomix import ConfigError
from robomix.reports.validation import metric_key
from robomix.training import load_checkpoint, train, validate
from tests.support.policies import LinearPolicy, losses

# With batches of 8, this falls within step 4. Validations are at steps 3 and 6.
STAGE = {"from": 29, "weights": [0, 1, 3, 0]}


@pytest.fixture(scope="module")
def staged(mixture_file):
    return lambda *stages: json.loads(mixture_file.read_text()) | {"stages": list(stages)}


@pytest.fixture(scope="module")
def whole(quick_train, staged, tmp_path_factory):
    return quick_train(tmp_path_factory.mktemp("staged"), staged(STAGE))


def test_a_stage_added_on_a_resume_gives_the_run_that_always_had_it(
    whole, quick_train, staged, tmp_path
):
    quick_train(tmp_path, staged({"from": 24, "weights": "uniform"}), steps=3)
    steered = train(staged(STAGE), tmp_path, resume=True, steps=6)
    assert losses(steered.metrics) == losses(whole.metrics)


def test_a_resume_refuses_another_past(whole, staged, tmp_path):
    run = shutil.copytree(whole.folder, tmp_path / "run")
    with pytest.raises(ConfigError, match=r'Cannot resume.* sample 29 .*"from": 48 or later'):
        train(staged(), run, resume=True, steps=9)


def test_the_aggregate_has_the_shares_in_force(whole, finished, staged):
    before, after = (row for row in whole.metrics if "Validation/Loss" in row)
    assert losses([before]).items() <= losses(finished.metrics).items()
    hand, arm = (after[metric_key("Loss", name)] for name in ("hand", "lab/arm#1"))
    assert after["Validation/Loss"] == pytest.approx(0.25 * hand + 0.75 * arm)
    again = validate(whole.folder, "last", mixture=staged(STAGE)).result()
    assert again["Validation/Loss"] == pytest.approx(after["Validation/Loss"])
    page = (whole.folder / "report.html").read_text()
    assert "<title>Stage 2</title>" in page and "<h3>Stages</h3>" in page


class Worsening(LinearPolicy):
    def forward(self, batch):
        self.steps = getattr(self, "steps", 0) + self.training
        return {"Loss": 0 * super().forward(batch)["Loss"] + self.steps}


@pytest.mark.parametrize(("weights", "best"), [([0, 1, 3, 0], 4), ([8, 6, 2, 4], 1)])
def test_best_is_chosen_among_aggregates_of_the_same_shares(
    quick_train, staged, tmp_path, weights, best
):
    mixture = staged(STAGE | {"weights": weights})
    run = quick_train(tmp_path, mixture, policy=Worsening, val_every=1, images=False, steps=5)
    assert run.best_step == best
    # The best of the first stage stays, and loads as any checkpoint does.
    kept = list(tmp_path.glob("checkpoints/best-*"))
    assert [folder.name for folder in kept] == ["best-step-00000001"] * (best != 1)
    for folder in kept:
        assert load_checkpoint(folder, policy=Worsening).step == 1

"""Training and serving on a CUDA device, held against the same work on the CPU."""

import json
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from websockets.sync.client import connect

import robomix
from robomix.serving.protocol import pack, unpack
from robomix.serving.server import Server
from robomix.training import load_checkpoint, validate
from tests.support.policies import TINY, TINY_EXPERT, losses, save_tiny_vlm
from tests.support.runs import running

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="for `make gpu`, on CUDA")

FULL = {"mixed_precision": "no"}


@pytest.fixture(params=["baseline", "precise", "small", "pretrained"])
def train_each_type(request, quick_train, config_file, tmp_path):
    options = TINY
    if request.param == "pretrained":
        options = {"model": save_tiny_vlm(tmp_path / "vlm"), "frozen": False, **TINY_EXPERT}
    # Without noise, since the two devices draw other noise from one seed when they serve.
    policy = {"type": request.param, "options": options | {"noise_scale": 0}}
    config = tmp_path / "train.json"
    config.write_text(json.dumps(json.loads(config_file.read_text()) | {"policy": policy}))
    return partial(quick_train, config=config)


def loss_curve(run):
    return {at: value for at, value in losses(run.metrics).items() if at[1].endswith("/Loss")}


def device_of(run):
    return next(run.policy.parameters()).device.type


@pytest.mark.parametrize(("precision", "within"), [("no", 0.002), ("bf16", 0.03), ("fp16", 0.03)])
def test_the_losses_are_the_cpus(train_each_type, tmp_path, precision, within):
    on_cpu = train_each_type(tmp_path / "cpu", device="cpu")
    on_gpu = train_each_type(tmp_path / "gpu", mixed_precision=precision)
    assert (device_of(on_cpu), device_of(on_gpu)) == ("cpu", "cuda")
    found, expected = loss_curve(on_gpu), loss_curve(on_cpu)
    if precision == "bf16":
        # A standard error is a small difference between two losses, which bf16 cannot resolve.
        for at in [at for at in expected if at[1].startswith("Standard Error/")]:
            del found[at], expected[at]
    assert found == pytest.approx(expected, rel=within)


@pytest.mark.parametrize("devices", [("auto", "auto"), ("auto", "cpu"), ("cpu", "auto")])
def test_a_run_resumes_on_either_device(quick_train, tmp_path, devices):
    whole = quick_train(tmp_path / "whole", device="cpu")
    quick_train(tmp_path / "parts", steps=3, device=devices[0], **FULL)
    parts = quick_train(tmp_path / "parts", resume=True, device=devices[1], **FULL)
    assert loss_curve(parts) == pytest.approx(loss_curve(whole), rel=0.002)


def test_fp16_resumes_with_its_loss_scale(quick_train, tmp_path):
    whole = quick_train(tmp_path / "whole", mixed_precision="fp16")
    quick_train(tmp_path / "parts", steps=3, mixed_precision="fp16")
    parts = quick_train(tmp_path / "parts", resume=True, mixed_precision="fp16")
    assert loss_curve(parts) == pytest.approx(loss_curve(whole), rel=0.002)


def test_a_checkpoint_validates_the_same_on_both(train_each_type, tmp_path):
    train_each_type(tmp_path / "run")
    checkpoint, results = load_checkpoint(tmp_path / "run"), []
    for setting, device in [("auto", "cuda"), ("cpu", "cpu")]:
        settings = checkpoint.settings.model_copy(update={"device": setting})
        results.append(validate(replace(checkpoint, settings=settings)).result()["Validation/Loss"])
        assert device_of(checkpoint) == device
    assert results[0] == pytest.approx(results[1], rel=0.002)


def test_a_step_waits_for_the_gpu_once(quick_train, tmp_path):
    counts = []
    with warnings.catch_warnings(record=True) as waits:
        warnings.filterwarnings("always", "called a synchronizing CUDA operation")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            options = {"steps": 4, "val_every": 4, "log_every": 1}
            quick_train(tmp_path, on_log=lambda row: counts.append(len(waits)), **options)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    places = [f"{wait.filename}:{wait.lineno}" for wait in waits[counts[0] : counts[2]]]
    assert len(places) == 2, places


@pytest.mark.parametrize("method", ["flow", "tokens"])
def test_the_server_answers_as_the_cpu_does(train_each_type, tmp_path, method):
    train_each_type(tmp_path / "run")
    on_gpu, on_cpu = (
        robomix.Policy.load(tmp_path / "run", head="hand", method=method, device=device)
        for device in ("auto", "cpu")
    )
    image = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    observation = {"state": np.linspace(0, 1, 5), "prompt": "move", "images": [image]}
    with running(Server(on_gpu)) as address, connect(address) as client:
        client.recv(30)
        client.send(pack(observation))
        served = unpack(client.recv(30))["actions"]
    np.testing.assert_allclose(served, on_cpu.infer(observation)["actions"], atol=0.005)

"""What matters on a GPU or on MPS, shown on a CPU by watching the calls that reach torch."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from robomix.policy import Policy, SmallOptions
from robomix.torch import to_tensors
from robomix.training.distributed import make_accelerator
from robomix.training.settings import TrainSettings
from tests.support.policies import LENGTHS, SHAPES, TINY, synthetic_batch

READS = {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__"}
# The size of these results depends on the values, so the host must wait for them too.
SIZED_BY_VALUES = {"nonzero", "bincount", "masked_select", "unique"}


class Fetched(torch.Tensor):
    """The result of `cpu()` and all that is computed from it. Reading these costs no wait."""


class Synchronizations(TorchFunctionMode):
    """Lists the calls that would wait for a device, if every tensor lay on one."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, result = func.__name__, func(*args, **kwargs or {})
        if args and isinstance(args[0], Fetched):
            return result
        if name in READS | SIZED_BY_VALUES or (name.endswith("etitem__") and has_mask(args[1])):
            self.calls.append(name)
        return result.as_subclass(Fetched) if name == "cpu" else result


def has_mask(index):
    parts = index if isinstance(index, tuple) else [index]
    return any(isinstance(part, torch.Tensor) and part.dtype == torch.bool for part in parts)


@pytest.mark.parametrize("accumulation", [1, 2])
def test_a_step_waits_for_the_device_once(quick_train, tmp_path, accumulation):
    watch, counts = Synchronizations(), []
    options = {"steps": 4, "val_every": 4, "log_every": 1, "val_samples": 1}
    with watch:
        quick_train(
            tmp_path,
            accumulation=accumulation,
            on_log=lambda row: counts.append(len(watch.calls)),
            **options,
        )
    assert watch.calls[counts[0] : counts[2]] == ["cpu", "cpu"]


class Transfers(TorchFunctionMode):
    """Stands in for a device: notes how tensors are sent to it, and leaves them where they are."""

    def __init__(self):
        super().__init__()
        self.pinned, self.sent = [], []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func.__name__ == "pin_memory":
            self.pinned.append(args[0].clone())
            return self.pinned[-1]
        if func.__name__ == "to":
            pinned = any(args[0] is tensor for tensor in self.pinned)
            self.sent.append((args[0].dtype, pinned, (kwargs or {}).get("non_blocking", False)))
            return args[0]
        return func(*args, **kwargs or {})


def test_batches_reach_a_gpu_from_pinned_memory_without_blocking():
    with Transfers() as device:
        to_tensors({"state": np.zeros(3, np.float32), "prompt": ["lift"]}, "cuda:1")
    assert device.sent == [(torch.float32, True, True)]


def test_float64_is_not_sent_to_mps():
    with Transfers() as device:
        to_tensors({"state": np.zeros(3)}, "mps:0")
    assert device.sent == [(torch.float32, False, False)]


class OnMps(torch.Tensor):
    is_mps = True

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            if isinstance(result, torch.Tensor) and result.dtype == torch.float64:
                raise TypeError("MPS has no float64")
        return result


@pytest.mark.parametrize("temperature", [1e-300, 1])
def test_tokens_are_sampled_without_float64_on_mps(temperature):
    policy = Policy(SHAPES, SmallOptions(**TINY))
    policy.action_tokens.output.register_forward_hook(lambda _, __, out: out.as_subclass(OnMps))
    wide = {key: values[1:2] for key, values in synthetic_batch().items()}
    (ids,) = policy.generate_tokens(wide, temperature=temperature)
    assert sum(LENGTHS[token] for token in ids) == 24


def test_arrays_and_tensors_give_the_same_metrics():
    policy, batch = Policy(SHAPES, SmallOptions(**TINY)).eval(), synthetic_batch()
    torch.testing.assert_close(policy(to_tensors(batch)), policy(batch), rtol=0, atol=0)


# Prints OpenMP's wait policy at the moment when torch would be loaded, and loads nothing more.
UNTIL_TORCH = """
import os, sys
def stop(event, arguments):
    if event == "import" and arguments[0].partition(".")[0] == "torch":
        print(os.environ.get("OMP_WAIT_POLICY"), flush=True)
        os._exit(0)
sys.addaudithook(stop)
import robomix
"""


@pytest.mark.parametrize(
    ("use", "own", "expected"),
    [
        ("robomix.train", {}, "PASSIVE"),
        ("robomix.ChunkLogitsProcessor", {}, "PASSIVE"),
        ("robomix.Policy.load('run')", {}, "PASSIVE"),
        ("robomix.train", {"OMP_WAIT_POLICY": "ACTIVE"}, "ACTIVE"),
    ],
)
def test_openmp_waits_passively_unless_the_user_chose(use, own, expected):
    env = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"} | own
    printed = subprocess.check_output([sys.executable, "-c", UNTIL_TORCH + use], env=env, text=True)
    assert printed.strip() == expected


def test_a_second_run_in_one_process_gets_its_own_device(monkeypatch):
    # The meta device stands in for a GPU.
    monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", "meta")
    first = make_accelerator(TrainSettings()).device
    monkeypatch.delenv("ACCELERATE_TORCH_DEVICE")
    second = make_accelerator(TrainSettings(device="cpu")).device
    assert (first.type, second.type) == ("meta", "cpu")

import pytest
import torch

from robomix.policy import Policy, PretrainedOptions, SmallOptions
from tests.support.policies import SHAPES, TINY, TINY_EXPERT, save_tiny_vlm


@pytest.fixture(scope="session")
def tiny_vlm(tmp_path_factory):
    return save_tiny_vlm(tmp_path_factory.mktemp("vlm"))


@pytest.fixture(params=["small", "pretrained"])
def policy(request):
    """An untrained policy in eval mode, once for each backbone."""
    options = SmallOptions(**TINY)
    if request.param == "pretrained":
        model = request.getfixturevalue("tiny_vlm")
        options = PretrainedOptions(model=model, frozen=False, **TINY_EXPERT)
    torch.manual_seed(0)
    return Policy(SHAPES, options).eval()

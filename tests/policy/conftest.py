import pytest
import torch

from robomix.policy import BaselineOptions, Policy, PreciseOptions, PretrainedOptions, SmallOptions
from tests.support.policies import SHAPES, TINY, TINY_EXPERT, save_tiny_vlm


@pytest.fixture(scope="session")
def tiny_vlm(tmp_path_factory):
    return save_tiny_vlm(tmp_path_factory.mktemp("vlm"))


@pytest.fixture(params=["baseline", "precise", "small", "pretrained"])
def policy(request):
    """An untrained policy in eval mode, once for each type."""
    kinds = {"baseline": BaselineOptions, "precise": PreciseOptions}
    options = kinds.get(request.param, SmallOptions)(**TINY)
    if request.param == "pretrained":
        model = request.getfixturevalue("tiny_vlm")
        options = PretrainedOptions(model=model, frozen=False, **TINY_EXPERT)
    torch.manual_seed(0)
    return Policy(SHAPES, options).eval()


@pytest.fixture
def logits(policy, monkeypatch):
    """All the (tokens, vocabulary) logits of action tokens that `policy` has computed."""
    seen, head = [], policy.action_tokens
    if isinstance(policy.options, PreciseOptions):
        computed = head._logits
        monkeypatch.setattr(head, "_logits", lambda x: seen.append(computed(x)) or seen[-1])
    else:
        head.output.register_forward_hook(lambda _, __, out: seen.append(out))
    return seen

"""These tests run in an environment that has LeRobot: `make lerobot`, or `make interop`."""

import importlib
import os
from unittest.mock import patch

import pytest

os.environ |= {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "disabled"}


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))


@pytest.fixture(scope="session")
def _shrunk_models():
    from tests.interop.scripts import stand_ins

    stand_ins.shrink_paligemma()
    for kind in ("pi0", "pi05", "pi0_fast"):
        module = importlib.import_module(f"lerobot.policies.{kind}.modeling_{kind}")
        small = module.GemmaConfig(32, 1, 32, 8, 1, 4)
        patch.object(module, "get_gemma_config", lambda _, small=small: small).start()
    return stand_ins


@pytest.fixture
def small_models(_shrunk_models, in_its_own_folder):
    """Local stand-ins for the models and tokenizers that LeRobot would download."""
    _shrunk_models.smolvlm("smolvlm")
    _shrunk_models.text_tokenizer(_shrunk_models.PALIGEMMA)

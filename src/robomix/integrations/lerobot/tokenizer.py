"""Where pi0_fast finds the bundle's tokenizer.

Its config names the tokenizer by a path, which LeRobot opens from the working directory. A saved
config gives the path from the policy's folder, which stays true when that folder is moved.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from robomix.integrations.lerobot.processors import Processors
from robomix.runs import FOLDER

_SETTING = "action_tokenizer_name"
_IN_A_FOLDER = f"{FOLDER}/bundle/tokenizer"


def takes_our_tokenizer(config: Any) -> bool:
    """True for a fresh pi0_fast with the default tokenizer, and for one that has had a bundle's."""
    if config.type != "pi0_fast":
        return False
    name = getattr(config, _SETTING)
    is_default = name == getattr(type(config), _SETTING) and not config.pretrained_path
    return is_default or Path(name).as_posix().endswith(_IN_A_FOLDER)


@contextmanager
def tokenizer_at(config: Any, folder: Path) -> Iterator[None]:
    """Inside the block, `config` names the tokenizer in `folder`, if it takes ours."""
    if not takes_our_tokenizer(config):
        yield
        return
    setattr(config, _SETTING, str(folder.resolve()))
    try:
        yield
    finally:
        setattr(config, _SETTING, _IN_A_FOLDER)


def name_as_saved(processors: Processors, config: Any) -> None:
    """Have the steps that have loaded a tokenizer name it as `config` does."""
    for step in processors[0].steps:
        if hasattr(step, _SETTING):
            setattr(step, _SETTING, getattr(config, _SETTING))

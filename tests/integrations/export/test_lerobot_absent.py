from importlib.util import find_spec

import pytest

from robomix import ConfigError
from robomix.integrations.lerobot import build


@pytest.mark.skipif(find_spec("lerobot") is not None, reason="LeRobot is installed")
def test_a_lerobot_policy_without_lerobot_names_the_extra():
    with pytest.raises(ConfigError, match=r"pip install '\.\[lerobot\]'"):
        build(None)

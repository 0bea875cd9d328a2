import pytest

from tests.support.hub import mock_hub


@pytest.fixture
def hub(tmp_path):
    with mock_hub(tmp_path) as hub:
        yield hub

import pytest

from benchmarks.measure import peer
from tests.support.auto_processor import check_saved_processor


@pytest.mark.parametrize(
    ("name", "version"), [("transformers453", "4.53."), ("transformers457", "4.57.")]
)
def test_the_saved_folder_serves_consumers_on_transformers_4(name, version, tmp_path):
    environment = peer(name)
    if environment is None:
        pytest.skip(f"needs the {name} environment; see `make interop`")
    assert check_saved_processor(environment.python, tmp_path).startswith(version)

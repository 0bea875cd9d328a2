import pytest

from tests.support.runs import tiny_run, two_robots


@pytest.fixture(scope="session")
def mixture_file(tmp_path_factory):
    return two_robots(tmp_path_factory.mktemp("robots"))


@pytest.fixture(scope="session")
def run(mixture_file):
    return tiny_run(mixture_file, mixture_file.parent / "run")

import pytest

from robomix import Tokenizer
from tests.support.tokens import smooth_chunks


@pytest.fixture(scope="session")
def tokenizer():
    return Tokenizer.fit([smooth_chunks(400), smooth_chunks(200, dims=7, seed=1)], vocab_size=600)


@pytest.fixture(scope="session")
def saved(tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    tokenizer.save(folder)
    return folder

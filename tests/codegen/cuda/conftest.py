import pytest

from tests.harness import HAS_CUDA


@pytest.fixture
def target():
    if not HAS_CUDA:
        pytest.skip("built without the CUDA Toolkit")
    return "cuda"

import itertools

import pytest

from tests.harness import HAS_CUDA, CompiledModel


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow tests")
    parser.addoption("--graphs", type=int, default=25, help="how many short random graphs to run")


def pytest_runtest_setup(item):
    if item.get_closest_marker("full") and not item.config.getoption("--full"):
        pytest.skip("slow: pass --full")
    if item.get_closest_marker("cuda") and not HAS_CUDA:
        pytest.skip("built without the CUDA Toolkit")


@pytest.fixture(scope="session", autouse=True)
def _private_kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TECC_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def target(request):
    return request.param


@pytest.fixture
def compile_model(target, tmp_path):
    """Makes a CompiledModel from a model and flags. The test runs once per target."""
    numbers = itertools.count()

    def compile_for_target(model, *flags, **options):
        return CompiledModel(model, tmp_path / f"model{next(numbers)}", target, *flags, **options)

    return compile_for_target

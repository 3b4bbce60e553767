import pytest

from tests.codegen.cpu.small_models import architectures
from tests.harness import CompiledModel


@pytest.fixture(params=architectures())
def compile_cpu(request, tmp_path):
    return lambda model, *flags: CompiledModel(
        model, tmp_path, "cpu", "--arch", request.param, *flags
    )

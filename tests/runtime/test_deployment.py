"""The runtime in a C program: linked by the user's compiler, under load, and under sanitizers."""

import re
import shutil

import pytest

from tests.harness import BUILD, ROOT, launcher, run
from tests.runtime.recording import build_stress, record_lookups, sanitizing_compiler, stress

HERE = ROOT / "tests/runtime"
PROGRAMS = BUILD / "tests/programs"
SHIPPED = BUILD / "share/tecc"
LOOKUP_SOURCES = [HERE / "programs/lookup.c", HERE / "programs/cpu_launch.c"]
LIBRARIES = ["-lm", "-lpthread", "-ldl"]
STRICT = ["-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Werror"]


@pytest.fixture(params=["cc", "clang"])
def user_cc(request):
    return shutil.which(request.param) or pytest.skip(f"{request.param} is not installed")


def link_model(compiler, library, *inputs):
    shared = ["-shared", "-fPIC", "-fvisibility=hidden", "-Wl,--no-undefined"]
    run(compiler, *shared, "-I", ROOT, *LOOKUP_SOURCES, *inputs, "-o", library, *LIBRARIES)
    return library


def build_every_call(folder, library):
    program = folder / "every_call"
    source = HERE / "callers/every_call.c"
    run(
        "cc",
        "-std=c99",
        "-pedantic",
        *STRICT,
        "-I",
        ROOT,
        source,
        library,
        "-o",
        program,
        "-pthread",
    )
    return program


def test_the_archive_links_into_a_plain_library(user_cc, tmp_path):
    library = link_model(user_cc, tmp_path / "model.so", BUILD / "lib/tecc/libtecc_runtime.a")
    exported = run("nm", "-D", "--defined-only", "-j", library).stdout.split()
    headers = [ROOT / "runtime/model_abi.h", ROOT / "runtime/state/model_state.h"]
    declared = re.findall(r"\b(model_\w+)\(", "".join(path.read_text() for path in headers))
    assert set(exported) == set(declared)
    needed = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", library).stdout)
    assert all(re.match(r"lib(c|m|dl|pthread)\.so|ld-linux", name) for name in needed)
    assert b"libcuda" not in library.read_bytes()
    run(build_every_call(tmp_path, library))


def test_the_shipped_sources_compile_without_warnings(user_cc):
    sources = sorted((SHIPPED / "runtime").rglob("*.c"))
    assert len(sources) == len(list((ROOT / "runtime").rglob("*.c")))
    run(user_cc, "-std=c11", *STRICT, "-fsyntax-only", "-I", SHIPPED, *sources)


def test_every_call_with_two_contexts(target, tmp_path):
    run(*launcher(target), build_every_call(tmp_path, PROGRAMS / f"lookup_{target}.so"))


@pytest.fixture
def lookups(tmp_path):
    return record_lookups(tmp_path)


def test_two_models_under_load_keep_memory_flat(lookups, tmp_path):
    first = PROGRAMS / "lookup_cpu.so"
    second = shutil.copy(first, tmp_path)
    growth, _ = stress("calls", 10_000, first, lookups, second, lookups)
    # More overlap than in the warm-up adds implicit contexts: at most 8, of under 10 KB each.
    assert growth < 80_000


@pytest.mark.cuda
@pytest.mark.parametrize("calls", [400, pytest.param(10_000, marks=pytest.mark.full)])
def test_a_cuda_model_and_a_cpu_model_share_a_process(calls, lookups):
    files = [PROGRAMS / "lookup_cuda.so", lookups, PROGRAMS / "lookup_cpu.so", lookups]
    stress("calls", calls, *files, target="cuda")


def test_reloading_leaks_no_memory_or_threads(lookups):
    stress("reload", 200, PROGRAMS / "lookup_cpu.so", lookups)


@pytest.mark.full
@pytest.mark.parametrize("threads", [2, 5])
@pytest.mark.parametrize("sanitizer", ["thread", "address,undefined"])
def test_sanitizers_find_nothing(sanitizer, threads, lookups, tmp_path):
    compiler, *flags = sanitizing_compiler(sanitizer)
    sources = [
        *ROOT.glob("runtime/*.c"),
        *ROOT.glob("runtime/cpu/*.c"),
        *ROOT.glob("runtime/state/*.c"),
    ]
    library = link_model(
        compiler, tmp_path / "model.so", "-O1", "-isystem", SHIPPED, *flags, *sources
    )
    program = build_stress(tmp_path, sanitizer)
    stress("calls", 10_000, library, lookups, threads=threads, program=program)
    stress("reload", 200, library, lookups, threads=threads, program=program)

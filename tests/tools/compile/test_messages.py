"""What a compile says: its progress, its summary, its help and its version."""

import contextlib
import os
import pty
import re
import shlex
import subprocess

import onnx

from tests.harness import one_arch, parse_model, run, tool

MODEL = """g (float[rows, 3] x) => (float[rows, 2] y)
  <float[3, 2] weights = {1, 2, 3, 4, 5, 6}> { y = MatMul(x, weights) }"""


def command_for(folder, target):
    onnx.save(parse_model(MODEL), folder / "m.onnx")
    flags = ["--target", target, *one_arch(target), "--cache", "off"]
    return [tool("tecc-compile"), folder / "m.onnx", "-o", folder / "m.so", *flags]


def on_a_terminal(command):
    """What the command draws, with standard error on a terminal."""
    ours, theirs = pty.openpty()
    drawn = b""
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment):
        os.close(theirs)
        with contextlib.suppress(OSError):  # how a terminal says that the other end has closed
            while chunk := os.read(ours, 4096):
                drawn += chunk
    os.close(ours)
    return drawn.decode()


def test_a_terminal_gets_progress_on_one_line_that_is_left_empty(target, tmp_path):
    drawn = on_a_terminal(command_for(tmp_path, target))
    assert "reading the model" in drawn
    assert re.search(r"compiling \[#+\] 100%", drawn)
    assert ("assembling [" in drawn) == (target == "cuda")
    assert "\n" not in drawn
    assert drawn.endswith("\r\033[K")


def test_the_tuner_shares_that_line(tmp_path):
    drawn = on_a_terminal([*command_for(tmp_path, "cpu"), "--tune", "--tune-budget", "0"])
    assert re.search(r"\rtuning \[[# ]+\] \d+%: compiling \d+%", drawn)


def test_an_error_starts_on_a_clean_line(tmp_path):
    drawn = on_a_terminal([*command_for(tmp_path, "cpu"), "--cc", "false"])
    assert "\r\033[Ktecc-compile: error: " in drawn


def test_a_log_gets_only_the_summary(tmp_path):
    done = run(*command_for(tmp_path, "cpu"))
    assert done.stderr == ""
    summary = r".*m\.so: \d+ kB, 1 kernel in fp32 for \S+\ncompiled in \d+\.\d s\n"
    assert re.fullmatch(summary, done.stdout)


def test_the_version_and_examples_that_parse(tmp_path):
    assert re.fullmatch(r"tecc\S* \d+\.\d+\.\d+\n", run(tool("tecc-compile"), "--version").stdout)
    help_text = run(tool("tecc-compile"), "--help").stdout
    examples = re.findall(
        r"^  tecc-compile (.*)", help_text.partition("Examples:")[2], re.MULTILINE
    )
    assert len(examples) >= 3
    for example in examples:
        done = run(tool("tecc-compile"), *shlex.split(example), status=1, cwd=tmp_path)
        assert "No such file" in done.stderr

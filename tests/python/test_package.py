"""The package as a whole: importing it, its command, and its exit."""

import signal
import subprocess
import sys

import tilecast


def run_python(*arguments, **options):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def test_importing_loads_no_framework_and_no_cuda():
    script = """
import sys, tilecast
print([name for name in ("torch", "jax", "numpy") if name in sys.modules])
print([line for line in open("/proc/self/maps") if "libcuda" in line or "libnvrtc" in line])
"""
    result = run_python("-c", script)
    assert (result.returncode, result.stdout, result.stderr) == (0, "[]\n[]\n", "")


def test_the_command_runs_from_any_folder(tmp_path):
    result = run_python("-m", "tilecast", "--version", cwd=tmp_path)
    assert result.returncode == 0
    assert tilecast.__version__ in result.stdout
    refused = run_python("-m", "tilecast", "no such command", cwd=tmp_path)
    assert refused.returncode > 0
    assert "no such command" in refused.stderr


def test_the_command_ends_quietly_when_its_reader_has_gone():
    command = [sys.executable, "-m", "tilecast", "--help"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode in (0, -signal.SIGPIPE)

"""Arm's kernels, under qemu-user, give the bits that this processor's do. Those are held to transformers."""

import shutil
import subprocess

import pytest
from harness import BUILD, ROOT, SANITIZE

COMPILER, QEMU = "aarch64-linux-gnu-gcc", "qemu-aarch64"
pytestmark = [
    pytest.mark.skipif(
        not (shutil.which(COMPILER) and shutil.which(QEMU)), reason="run deploy/packages.sh arm"
    ),
    pytest.mark.skipif(bool(SANITIZE), reason="the Arm build has no sanitizers"),
]


def call(*words):
    return subprocess.run(words, capture_output=True, text=True, timeout=600)


@pytest.fixture(scope="module")
def on_arm():
    folder = BUILD / "arm"
    options = {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": "aarch64",
        "CMAKE_C_COMPILER": COMPILER,
        "CMAKE_EXE_LINKER_FLAGS": "-static",
        "LLM_ARM_CHECK_ONLY": "ON",
        "LLM_CUDA": "OFF",
        "LLM_WERROR": "ON",
    }
    build = call(ROOT / "deploy/build.sh", folder, *(f"-D{name}={value}" for name, value in options.items()))
    assert build.returncode == 0, build.stderr
    return lambda processor, isa: call(QEMU, "-cpu", processor, folder / "bin/answers", isa)


@pytest.mark.parametrize(("processor", "isa"), [("neoverse-n1", "neon"), ("cortex-a72", "auto")])
def test_the_same_bits(on_arm, processor, isa):
    expected = call(BUILD / "tests/bin/answers", "auto").stdout.splitlines()
    assert len(expected) == 10 * 8 + 10 and {len(line.split()) for line in expected} == {2 + 20 + 3 + 3}
    assert on_arm(processor, isa).stdout.splitlines() == expected


def test_neon_needs_the_dot_product(on_arm):
    assert "cannot run --cpu-isa neon" in on_arm("cortex-a72", "neon").stderr

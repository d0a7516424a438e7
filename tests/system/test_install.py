"""What is installed: the .deb's files, the client's packages, the completion and the systemd units."""

import os
import shlex
import shutil
import subprocess

import pytest
from harness import BIN, BUILD, ROOT, SANITIZE, TINY, Cluster, Process, cli, flags

pytestmark = [
    pytest.mark.skipif(bool(SANITIZE), reason="a build with sanitizers is not packed"),
    pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="run deploy/packages.sh package"),
]
PROMPT = {"prompt": "Once upon a time", "max_tokens": 8}
PROJECT = """cmake_minimum_required(VERSION 3.20)
project(app C)
find_package(llmclient 0.1 REQUIRED)
add_executable(app example.c)
target_link_libraries(app llmclient::llmclient)
"""


def output(*words, **options):
    result = subprocess.run(words, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """The .deb, unpacked where it would not be installed."""
    folder = tmp_path_factory.mktemp("deb")
    output("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    (package,) = folder.glob("llm-cluster_*.deb")
    assert {"openmpi-bin,", "libzmq5"} <= set(output("dpkg-deb", "--field", package, "Depends").split())
    output("dpkg-deb", "--extract", package, folder / "root")
    return folder / "root/usr"


def test_the_programs_run_from_there(prefix, tmp_path):
    assert {path.name for path in (prefix / "bin").iterdir()} == {
        "llm-cluster",
        "llm-coordinator",
        "llm-worker",
    }
    assert str(BUILD) not in output("ldd", prefix / "bin/llm-cluster")
    command = [prefix / "bin/llm-cluster", "run", prefix / "share/llm-cluster/tiny", *flags(n=2, **PROMPT)]
    assert Process(command, cwd=tmp_path).wait().stdout == cli("run", TINY, **PROMPT).stdout


def test_the_library_exports_only_its_api(prefix):
    (library,) = prefix.rglob("libllmclient.so.0")
    assert "[libllmclient.so.0]" in output("readelf", "-d", library)
    header = (prefix / "include/llmclient.h").read_text()
    names = output("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
    assert names and all(f"{name}(" in header for name in names)


@pytest.mark.parametrize("tool", ["pkg-config", "cmake"])
def test_the_example_builds_against_it(prefix, tmp_path, tool):
    shutil.copy(prefix / "share/llm-cluster/example.c", tmp_path)
    (found,) = prefix.rglob("pkgconfig")
    if tool == "cmake":
        (tmp_path / "CMakeLists.txt").write_text(PROJECT)
        output("cmake", ".", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
        output("cmake", "--build", tmp_path)
    else:
        words = output(tool, "--cflags", "--libs", "llmclient", env=os.environ | {"PKG_CONFIG_PATH": found})
        output(
            "cc", "example.c", "-o", "app", *shlex.split(words), f"-Wl,-rpath,{found.parent}", cwd=tmp_path
        )
    with Cluster(TINY) as cluster:
        story = output(tmp_path / "app", PROMPT["prompt"], cluster.endpoint)
    assert story.startswith(cli("run", TINY, **PROMPT).stdout.rstrip("\n"))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("llm-cluster p", "perplexity plan"),
        ("llm-cluster serve --max-co", "--max-context --max-concurrent-requests --max-connections"),
        ("llm-cluster run m --dtype int", "int8 int4"),
        ("llm-cluster run m --device = c", "cpu cuda"),
        ("llm-cluster run m --hostfile h", ""),
        ("llm-worker --qu", "--quiet"),
    ],
)
def test_completion(prefix, line, expected):
    script = '. "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _llm_cluster; echo "${COMPREPLY[*]}"'
    source = prefix / "share/bash-completion/completions" / line.split()[0]
    env = os.environ | {"PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    assert output("bash", "-c", script, source, *line.split(), env=env).strip() == expected


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_units(prefix, tmp_path):
    for unit in (prefix / "lib/systemd/system").iterdir():
        (tmp_path / unit.name).write_text(unit.read_text().replace("ExecStart=llm-", f"ExecStart={BIN}/llm-"))
    units = ["llm-cluster.service", "llm-coordinator.service", "llm-replica@8.service"]
    assert "llm-" not in output("systemd-analyze", "verify", *(tmp_path / name for name in units))


def test_the_slurm_script_gives_a_slot_for_each_task(tmp_path):
    """Slurm's name for this node is not its hostname."""
    (tmp_path / "srun").write_text('#!/bin/sh\n"$@"; "$@"; "$@"')
    (tmp_path / "srun").chmod(0o755)
    command = ["bash", ROOT / "deploy/llm-cluster.sbatch", "run", TINY, *flags(**PROMPT)]
    env = {"PATH": f"{tmp_path}:{BIN}:{os.environ['PATH']}", "SLURMD_NODENAME": "n1"}
    result = Process(command, env=env).wait()
    assert result.status == 0 and "on 3 ranks" in result.stderr, result.stderr

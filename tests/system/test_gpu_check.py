"""The GPU check's choice of cases, its limits and its file of results, and the way to it through doctor."""

import json
import shutil
import sys

import pytest
from harness import BIN, Process, refusal
from simulated import gpus, needs_gpusim

ONE_STEP = "step toy-llama bf16 decode layers=2 rows=1"


def check(*words, options=(), expect=0, program=BIN / "gpu-check", **where):
    machine = gpus(1, *options)
    result = Process([*machine["under"], program, *words], env=machine["env"], **where).wait()
    assert result.status == expect, result.stdout + result.stderr
    return result


def results_in(path, part):
    return [each for each in json.loads(path.read_text()) if each["part"] == part]


@needs_gpusim
def test_runs_add_to_one_file(tmp_path):
    output = tmp_path / "results.json"
    check("--small", "--output", output, "--only", ONE_STEP, "speed")
    output.write_text(json.dumps(json.loads(output.read_text()), indent=4))  # as a tool might leave it
    check("--small", "--output", output, "--programs", tmp_path, "--python", sys.executable, "serve")
    check("--small", "--output", output, "--python", 'no "such" python', "torch")
    check("--small", "--output", output, "ops:streams")
    hosts = results_in(output, "host")
    assert len({host["run"] for host in hosts}) == 4
    assert all(host["simulated"] and host["gpu"] == "Simulated GPU" for host in hosts)
    (step,) = [each for each in results_in(output, "speed") if each["case"].startswith("step")]
    assert step["case"] == f"{ONE_STEP} context=40" and step["seconds"] > 0 and step["cublas_seconds"] > 0
    assert "no llm-cluster" in results_in(output, "serve")[0]["reason"]
    assert 'no "such" python' in results_in(output, "torch")[0]["reason"]
    assert [each["status"] for each in results_in(output, "ops")] == ["ok", "ok"]


@needs_gpusim
def test_another_file_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text('{"a": [1]}\n')
    assert "not a file of results" in check("--output", tmp_path / "notes", "speed", expect=1).stderr
    assert (tmp_path / "notes").read_text() == '{"a": [1]}\n'


@needs_gpusim
def test_what_does_not_fit_is_skipped(tmp_path):
    """Llama-3-8B has 8,030,261,248 weights, which take 15.0 GiB in bf16, and 128 KiB of cache for a token."""
    case = "step llama-3-8b bf16 decode layers=32 rows=64 context=2048"
    check("--output", tmp_path / "r.json", "--only", case, "speed")
    (skipped,) = [each for each in results_in(tmp_path / "r.json", "speed") if each["status"] == "skipped"]
    assert skipped["case"] == case and "needs 31." in skipped["reason"]
    assert "too little time" in check("--small", "--seconds", "14", "--only", ONE_STEP, "speed").stdout
    assert "too little time" in check("--small", "--seconds", "14", "ops:streams", expect=1).stdout


@needs_gpusim
def test_a_step_is_held_against_the_models_own_arithmetic():
    """Every weight but the embedding's and the norms', and two products with each cached key."""
    lines = check("--list", "--only", "step llama-3-8b bf16 decode rows=1 context=32768", "speed").stdout
    (line,) = lines.splitlines()
    expected = 8_030_261_248 - 128_256 * 4096 + 2 * 32 * 4096 * 32768
    assert float(line.split("\t")[1].split()[0]) == pytest.approx(expected / 1e9, abs=0.05)
    assert "no case has" in check("--small", "--only", "rows=3 top-p", "speed", expect=2).stderr


@needs_gpusim
def test_doctor_runs_it(tmp_path):
    words = ["doctor", "--gpu-check", "--part", "ops:rowz"]
    assert (
        "'ops:rowz' is unknown" in check(*words, program=BIN / "llm-cluster", cwd=tmp_path, expect=2).stderr
    )
    words[-1] = "nccl"
    result = check(*words, program=BIN / "llm-cluster", cwd=tmp_path)
    assert result.stdout.endswith("Passed\n") and results_in(tmp_path / "gpu-check.json", "nccl")


def test_doctor_finds_it_installed_or_says_that_it_is_absent(tmp_path):
    for folder in ("bin", "libexec"):
        (tmp_path / folder).mkdir()
    command = [shutil.copy(BIN / "llm-cluster", tmp_path / "bin"), "doctor", "--gpu-check", "--output=a b"]
    result = Process(command).wait()
    assert result.status == 2 and "make the bundle with --cuda" in result.stderr
    (tmp_path / "libexec/gpu-check").write_text('#!/bin/sh\nprintf "%s\\n" "$@"; exit 1\n')
    (tmp_path / "libexec/gpu-check").chmod(0o755)
    result = Process(command).wait()
    assert (result.status, result.stdout.splitlines()) == (1, ["--seconds", "470", "--output", "a b"])


@pytest.mark.parametrize(
    "words",
    [["--gpu-check", "--json"], ["--gpu-check", "--timeout=3"], ["--gpu-check", "model"], ["--part=ops"]],
)
def test_doctor_ignores_no_option(words):
    assert "--gpu-check" in refusal("doctor", *words)

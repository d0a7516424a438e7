"""The GPU simulator itself: each kind of bug is planted, and seen beside its clean control."""

import json
import re
import signal
import sys

import pytest
from harness import BUILD, GPUSIM, ROOT, Process, wait_for

CASES = BUILD / "tests" / "bin" / "gpusim_cases"
SOURCES = {path.name: path.read_text() for path in (ROOT / "tests" / "gpusim" / "cases").glob("*.cu")}
DIAGNOSTIC = 86

pytestmark = pytest.mark.skipif(not CASES.exists(), reason="gpusim's cases need the CUDA Toolkit 13 and NCCL")

# A case's name: the kind of its diagnostic, and words that explain it.
BUGS = {
    "read_past_end": ("out-of-bounds access", "thread 63: 4 bytes at offset 256 of the 256 bytes"),
    "write_before_start": ("out-of-bounds access", "thread 0: 4 bytes at offset -4 of the 256 bytes"),
    "shared_overrun": ("out-of-bounds access", "offset 256 of the 256 bytes of .shared"),
    "local_overrun": ("out-of-bounds access", "offset 32 of the 32 bytes of .local"),
    "inlined_read": ("out-of-bounds access", "kernel inlined_read_kernel"),
    "host_pointer": ("out-of-bounds access", "is not in device memory"),
    "use_after_free": ("out-of-bounds access", "since freed"),
    "other_gpu": ("out-of-bounds access", "GPU 1 touches memory of GPU 0"),
    "copy_too_long": ("out-of-bounds access", "129 bytes at offset 0 of the 128 bytes"),
    "blas_overrun": ("out-of-bounds access", "20 bytes at offset 0 of the 16 bytes"),
    "misaligned_vector": ("misaligned access", "16 bytes at address"),
    "unwritten_global": ("uninitialized read", "of the 256 bytes from cudaMalloc"),
    "unwritten_shared": ("uninitialized read", "of shared memory"),
    "copy_of_unwritten": ("uninitialized read", "offset 127 of the 128 bytes"),
    "missing_event": ("uninitialized read", "nothing that is ordered before this has written"),
    "blas_on_wrong_stream": ("uninitialized read", "cublasGemmEx"),
    "missing_barrier": ("shared-memory race", "with no barrier since"),
    "tile_reused": ("shared-memory race", "with no barrier since"),
    "missing_syncwarp": ("shared-memory race", "wrote with no barrier since"),
    "two_writers": ("shared-memory race", "thread 1: writes byte 0, which thread 0 wrote"),
    "byte_in_vector": ("shared-memory race", "thread 1: reads byte 0, which thread 0 wrote"),
    "vector_over_byte": ("shared-memory race", "writes byte 15 before the wait for the cp.async"),
    "copy_not_awaited": ("shared-memory race", "before the wait for the cp.async"),
    "global_without_barrier": ("global-memory race", "with no barrier since"),
    "blocks_overlap": ("global-memory race", "another block wrote"),
    "missing_fence": ("global-memory race", "another block wrote with no fence"),
    "stale_cache": ("global-memory race", "through the read-only cache"),
    "read_before_sync": ("host access", "touches pinned memory before a sync with cudaMemcpyAsync"),
    "write_before_sync": ("host access", "overwrites pinned memory before a sync with cudaMemcpyAsync"),
    "device_pointer": ("host access", "offset 20 of the 128 bytes of device memory"),
    "barrier_in_branch": ("divergence", "another warp"),
    "lane_outside_mask": ("divergence", "lanes 0xffff0000 are not in their own mask"),
    "gives_up": ("trap", "the kernel gave up"),
    "counts_differ": ("collective mismatch", "is in ncclAllReduce of 50000 x float32"),
    "types_differ": ("collective mismatch", "8 x float32, but rank 0 is in ncclSend/ncclRecv of 8 x int32"),
    "order_differs": ("collective mismatch", "ncclAllReduce of 1 x float32, but rank 0 is in ncclSend"),
    "exchange_not_grouped": ("collective mismatch", "the ranks wait for each other"),
    "double_free": ("invalid call", "freed twice"),
    "wrong_direction": ("invalid call", "the direction does not match"),
    "destroyed_stream": ("invalid call", "has been destroyed"),
    "block_too_large": ("invalid call", "takes up to 32 threads"),
    "shared_not_requested": ("invalid call", "60000 bytes of dynamic shared memory"),
    "sync_in_capture": ("invalid call", "is being captured"),
    "malloc_in_capture": ("invalid call", "is being captured"),
    "fork_after_start": ("invalid call", "before this process was forked"),
    "blas_in_place": ("invalid call", "C overlaps A or B"),
    "gather_out_of_place": ("invalid call", "the operation is not in place"),
    "call_not_settled": ("invalid call", "returned ncclInProgress"),
    "float_atomic": ("not modelled", "atom.global.add.f32"),
    "unknown_argument": ("not modelled", "cudaStreamPerThread"),
}

# The cases that check their own results, with gpusim's options.
CHECKS = {
    "integers": [],
    "floats": [],
    "halves": [],
    "mathematics": [],
    "lanes": [],
    "tensor_cores": [],
    "blas_products": [],
    "default_stream_orders_blocking_streams": [],
    "memory_runs_out": ["--memory=1M"],
    "sum_in_graph": [],
    "ranks_share_gpu": [],
    "hosts_share_gpu": [],
    "connections_take_memory": ["--nccl-memory=10M"],
    "dead_peer_stalls": [],
    "dead_peer_fails": ["--dead-peer=error"],
}

COUNTED = ["count_sectors", "count_banks", "count_work", "count_steps"]


def gpusim(*words, visible="0,1,2"):
    """The simulator never frees a handle, so that it knows a stale one."""
    env = {"CUDA_VISIBLE_DEVICES": visible, "ASAN_OPTIONS": "detect_leaks=0"}
    return Process([GPUSIM, "--gpus=3", *words], env=env).wait()


def marked_lines(mark):
    """The lines that end with a comment that has the mark, as {"file.cu:12"}."""
    return {
        f"{name}:{number}"
        for name, text in SOURCES.items()
        for number, line in enumerate(text.split("\n"), 1)
        if (comment := re.search(r"; /\* (.*) \*/$", line)) and mark in comment[1].split()
    }


def test_every_case_is_run():
    names = {name for text in SOURCES.values() for name in re.findall(r"^\w*CASE\((\w+)", text, re.MULTILINE)}
    assert names == {*BUGS, *CHECKS, *COUNTED, "print_gpus", "print_order"}


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_named_with_its_line(name):
    control = gpusim(CASES, name)
    assert (control.status, control.stderr) == (0, "")

    kind, words = BUGS[name]
    result = gpusim(CASES, name, "bug")
    line = result.stderr.split("\n")[0]
    assert result.status == DIAGNOSTIC, result.stderr
    assert line.startswith(f"gpusim: {kind}: ")
    assert words in line
    places = re.findall(r"\w+\.cuh?:\d+", line)
    assert places[0] in marked_lines(name)
    assert marked_lines(name) | marked_lines(name + "+") <= set(places)


@pytest.mark.parametrize(
    "name", ["missing_barrier", "tile_reused", "global_without_barrier", "missing_fence"]
)
def test_a_race_is_found_in_any_order(name):
    for seed in range(1, 6):
        assert gpusim(f"--seed={seed}", CASES, name).status == 0
        assert gpusim(f"--seed={seed}", CASES, name, "bug").stderr.startswith(f"gpusim: {BUGS[name][0]}: ")


def test_skip_races_keeps_the_other_diagnostics():
    assert gpusim("--skip-races", CASES, "missing_syncwarp", "bug").status == 0
    for name in ("shared_overrun", "unwritten_global"):
        assert gpusim("--skip-races", CASES, name, "bug").stderr.startswith(f"gpusim: {BUGS[name][0]}: ")


def test_a_kernel_gets_no_more_shared_memory_than_the_gpu_has():
    """The case asks for 60,000 bytes."""
    assert gpusim("--shared-kib=59", CASES, "shared_not_requested").status == 0
    assert gpusim("--shared-kib=58", CASES, "shared_not_requested").status != 0


@pytest.mark.parametrize("name", CHECKS)
def test_results_are_right(name):
    result = gpusim(*CHECKS[name], CASES, name)
    assert (result.status, result.stderr) == (0, "")


def counts(folder, name):
    result = gpusim(f"--counts={folder}", CASES, name)
    assert (result.status, result.stderr) == (0, "")
    (file,) = folder.iterdir()
    return [json.loads(line) for line in file.read_text().splitlines()]


def launches(folder, name):
    return [line for line in counts(folder, name) if line["kind"] == "kernel"]


def pick(lines, *keys):
    return [tuple(line[key] for key in keys) for line in lines]


def blamed(launch, key):
    return {re.findall(r"\w+\.cu:\d+", line["at"])[0]: line[key] for line in launch["lines"] if line[key]}


def test_counts_of_sectors(tmp_path):
    found = launches(tmp_path, "count_sectors")
    assert pick(found, "read", "read_distinct", "uncoalesced", "written") == [
        (128, 128, 0, 128),  # 32 floats in a row
        (160, 128, 1, 128),  # which begin 4 bytes into a sector
        (256, 128, 4, 128),  # every other float
        (1024, 128, 28, 128),  # a sector each
        (32, 4, 0, 128),  # one float for all
        (64, 8, 1, 128),  # two floats, a sector apart
        (512, 512, 0, 512),  # vectors
        (512, 128, 0, 512),  # four warps read the same
        (128, 32, 3, 0),  # 8 lanes copy 4 of their 16 bytes, and the others none
    ]
    assert pick(found[7]["memory"], "allocation", "size", "read", "written_distinct") == [
        (0, 4096, 512, 0),
        (1, 512, 0, 512),
    ]
    assert blamed(found[3], "uncoalesced") == dict.fromkeys(marked_lines("gather"), 28)


def test_counts_of_bank_conflicts(tmp_path):
    found = launches(tmp_path, "count_banks")
    assert [(launch["shared_passes"] - 32, launch["conflicts"]) for launch in found] == [
        *[(1, 0), (2, 1), (32, 31), (1, 0)],  # words, 1, 2, 32 and 33 apart
        *[(1, 0), (3, 2)],  # one word for all; three words of one bank
        (1, 0),  # bytes, four to a word
        *[(2, 0), (4, 2)],  # 64 bits go by halves of the warp
        *[(4, 0), (8, 4), (32, 28)],  # 128 bits go by quarters
        *[(32, 28), (4, 0)],  # ldmatrix, with rows 128 and 80 bytes apart
        *[(4, 0), (16, 12)],  # cp.async, to places 16 and 64 bytes apart
        (4, 3),  # four atomics on each word
    ]
    assert blamed(found[2], "conflicts") == dict.fromkeys(marked_lines("read_tile"), 31)
    assert not any(launch["main_loop_conflicts"] for launch in found)


def test_counts_of_work_and_of_the_main_loop(tmp_path):
    """Each of 600 turns has one conflict. Three blocks then have three in both turns of another loop."""
    (launch,) = launches(tmp_path, "count_work")
    assert pick([launch], "name", "blocks", "working_blocks", "mma") == [("multiply", 4, 2, 600)]
    assert (launch["conflicts"], launch["main_loop_conflicts"]) == (618, 600)
    assert blamed(launch, "main_loop_conflicts") == dict.fromkeys(marked_lines("multiply_main"), 600)
    assert blamed(launch, "conflicts")[marked_lines("multiply_after").pop()] == 18
    assert 0.75 < launch["busiest_share"] < 500 / 600
    assert (
        launch["busiest_share_of_bytes"] == 5 / 16
    )  # a sector is read by four blocks, and four written by three


def test_counts_tell_steps_apart_and_follow_graphs(tmp_path):
    found = [line for line in counts(tmp_path, "count_steps") if line["step"] > 0]
    step = [*[("copy", "cudaMemcpyAsync")] * 2, ("kernel", "gather<float>"), ("cublas", "cublasGemmEx")]
    assert pick(found, "step", "kind", "name") == [(number, *line) for number in (1, 2) for line in step]
    assert pick(found[-1]["memory"], "read", "written") == [(2 * 5 * 4, 0), (5 * 3 * 4, 0), (0, 2 * 3 * 4)]


def test_counts_list_collectives(tmp_path):
    assert gpusim(f"--counts={tmp_path}", CASES, "sum_in_graph").status == 0
    lines = [json.loads(line) for file in tmp_path.iterdir() for line in file.read_text().splitlines()]
    assert any(line["kind"] == "nccl" and line["read"] == line["written"] > 0 for line in lines)


def test_the_seed_chooses_the_order_of_blocks():
    first, again, other = (gpusim(f"--seed={seed}", CASES, "print_order").lines for seed in (1, 1, 2))
    assert first == again != other
    assert sorted(first) == sorted(other) == list(range(100))


@pytest.mark.parametrize(("visible", "gpus"), [("2,0", [2, 0]), ("1,7,0", [1]), ("", []), ("-1,0", [])])
def test_cuda_visible_devices(visible, gpus):
    result = gpusim(CASES, "print_gpus", visible=visible)
    assert (result.status, result.lines) == (0, gpus)


def test_load_all_refuses_a_kernel_that_is_never_launched():
    result = gpusim("--load-all", CASES, "print_gpus")
    assert result.status == DIAGNOSTIC
    assert result.stderr.startswith("gpusim: not modelled: kernel add_float")


def test_the_command_s_status_and_signals_pass_through():
    assert gpusim("sh", "-c", "exit 7").status == 7
    waits = "import time; print(flush=True); time.sleep(600)"
    process = Process([GPUSIM, sys.executable, "-c", waits])
    wait_for(lambda: process.stdout, "the command to start")
    process.signal(signal.SIGTERM)
    assert process.wait().status == 128 + signal.SIGTERM


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "no command to run"),
        (["--gpus", "17", "true"], "--gpus"),
        (["--memory"], "--memory needs a value"),
        (["--fast", "true"], "unknown option --fast"),
        (["no-such-program"], "cannot run no-such-program"),
    ],
)
def test_bad_usage_gets_one_message(words, message):
    result = gpusim(*words)
    assert result.status == 2
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1

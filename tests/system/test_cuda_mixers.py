"""The mixers other than plain attention, on gpusim."""

import struct

import counted
import pytest
from counted import MULTIPROCESSORS, ONCE
from folders import copy_model, golden, read_tensors, write_tensors
from harness import BIN, Process
from simulated import answers, gpus, mean_error, needs_gpusim

pytestmark = needs_gpusim


def scale_bf16(tensor, factor):
    """By a power of two, which is exact."""
    assert tensor["dtype"] == "BF16"
    data = tensor["data"]
    for at in range(0, len(data), 2):
        (value,) = struct.unpack("<f", b"\0\0" + data[at : at + 2])
        data[at : at + 2] = struct.pack("<f", value * factor)[2:]


def test_cached_entries_have_the_range_of_bf16(tmp_path):
    """The copy is the same function, with latents that fp16 cannot hold and queries that it rounds to 0."""
    folder = copy_model("deepseek_v3", tmp_path)
    tensors = read_tensors(folder / "model.safetensors")
    scale_bf16(tensors["model.layers.0.self_attn.kv_a_layernorm.weight"], 2**24)
    scale_bf16(tensors["model.layers.0.self_attn.kv_b_proj.weight"], 2**-24)
    write_tensors(folder / "model.safetensors", tensors)
    case = golden("deepseek_v3")["cases"][-1]
    (answer,) = answers(folder, [case], dtype="bf16", **gpus(1))
    assert mean_error(answer["prompt_logprobs"], case["prompt_logprobs"]) < 0.06


def test_the_mixers_match_the_cpu_on_many_multiprocessors():
    """Their number decides how entries are dealt out, and which scan a prompt gets. The GPU has as little
    shared memory as any."""
    machine = gpus(1, f"--multiprocessors={MULTIPROCESSORS}", "--shared-kib=99")
    check = [BIN / "gpu-check", "--small", "ops:entries", "ops:recurrent"]
    result = Process([*machine["under"], *check], env=machine["env"]).wait(120)
    assert result.status == 0, result.stdout + result.stderr


# ---- Counts, on one of 8 ranks ----


def count(model, *steps):
    return counted.count(f"{model}/8", "bf16", steps, options=["--skip-races"])


def launches(step, *prefixes):
    return [launch for launch in step.launches if launch["name"].startswith(prefixes)]


def check_streaming(launch, needed, blocks=MULTIPROCESSORS):
    """It reads `needed` bytes of one tensor once, in whole sectors, and shares the work evenly."""
    tensor = max(launch["memory"], key=lambda part: part["read_distinct"])
    assert needed <= tensor["read_distinct"] <= tensor["read"] <= needed * ONCE
    assert tensor["uncoalesced"] == launch["main_loop_conflicts"] == 0
    assert launch["working_blocks"] >= blocks
    assert launch["busiest_share_of_bytes"] <= 1.5 / blocks


def test_latent_attention_is_dealt_by_length():
    for step in count("deepseek-v3", "1x1@8192", "16x1@512", "1x1@16384,63x1@64"):
        (attention,), (join,) = launches(step, "attend_entries"), launches(step, "join")
        check_streaming(attention, sum(context for _, context in step.sequences) * 576 * 2)
        assert join["working_blocks"] >= MULTIPROCESSORS

        (route,) = launches(step, "route", "sort")
        assert route["main_loop_conflicts"] <= step.rows


@pytest.mark.parametrize(
    ("model", "keys", "entry_bytes"),
    [("deepseek-v3.2", 32768, 2048 * 576 * 2), ("deepseek-v4", 8192, 512 * 512 * 2)],
)
def test_one_long_row_is_indexed_by_many_blocks(model, keys, entry_bytes):
    alone, crowded = count(model, "1x1@32768", "1x1@32768,63x1@16")
    for step in alone, crowded:
        (scoring,), (selection,) = launches(step, "score_keys"), launches(step, "select_keys")
        check_streaming(scoring, keys * 128 * 2, blocks=keys // 256)
        assert selection["working_blocks"] > 1
    check_streaming(*launches(alone, "attend_entries"), entry_bytes, blocks=entry_bytes // (32 * 576 * 2))


@pytest.mark.parametrize(
    ("model", "state_bytes"), [("qwen3-next", 4 * 128 * 128 * 4), ("nemotron-h", 16 * 64 * 128 * 4)]
)
def test_a_scan_fills_the_card(model, state_bytes):
    decoding, prompt = count(model, "16x1@100", "1x64@64")
    check_streaming(*launches(decoding, "scan"), 16 * state_bytes)
    (scan,) = launches(prompt, "scan")
    assert scan["working_blocks"] >= min(
        state_bytes // (4 * 128 * 4), MULTIPROCESSORS
    )  # a warp for each channel
    assert scan["main_loop_conflicts"] == 0

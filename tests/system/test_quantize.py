"""`llm-cluster quantize`. test_real_models.py holds it to beating plain rounding."""

import json
import shutil
import signal

import numpy as np
import pytest
from folders import read_tensors, write_tensors
from harness import FIXTURES, MODELS, TINY, cli, refusal, run, start, wait_for

TEXT = FIXTURES / "tiny.txt"
SMALL = {"calibration": TEXT, "calibration_tokens": 512}


def quantize(model, out, **options):
    cli("quantize", model, out, method="awq", **(SMALL | options))
    return out


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def tensors_of(folder):
    return {name: t for path in folder.glob("*.safetensors") for name, t in read_tensors(path).items()}


def array(tensor):
    kind = {"F32": "<f4", "F16": "<f2", "I32": "<u4", "BF16": "<u2"}[tensor["dtype"]]
    values = np.frombuffer(tensor["data"], kind).reshape(tensor["shape"])
    return (values.astype("<u4") << 16).view("<f4") if tensor["dtype"] == "BF16" else values


def unpack(tensor):
    """Nibbles 0 to 7 of a word hold its outputs 0, 2, 4, 6, 1, 3, 5 and 7."""
    shifts = 4 * np.argsort([0, 2, 4, 6, 1, 3, 5, 7]).astype("<u4")
    return (array(tensor)[:, :, None] >> shifts & 15).reshape(tensor["shape"][0], -1).astype("<f4")


def dequantize(folder, out, transposed=False):
    """Writes the plain checkpoint that AutoAWQ's layout says the folder holds."""
    tensors, plain = tensors_of(folder), {}
    config = json.loads((folder / "config.json").read_text())
    size = config.pop("quantization_config")["group_size"]
    for name, tensor in tensors.items():
        module, kind = name.rsplit(".", 1)
        if kind == "qweight":
            zeros, scales = unpack(tensors[module + ".qzeros"]), array(tensors[module + ".scales"])
            weights = (unpack(tensor) - zeros.repeat(size, 0)) * scales.astype("<f4").repeat(size, 0)
            weights = weights if transposed else weights.T
            plain[module + ".weight"] = {"dtype": "F32", "shape": weights.shape, "data": weights.tobytes()}
        elif kind in ("weight", "bias"):
            plain[name] = tensor
    out.mkdir()
    write_tensors(out / "model.safetensors", plain)
    (out / "config.json").write_text(json.dumps(config))
    return out


def scores(folder, **options):
    ids = [(37 * i + 11) % 97 for i in range(40)]
    (answer,) = run(folder, [{"prompt_ids": ids}], max_tokens=1, prompt_logprobs=True, **options)
    return np.array(answer["prompt_logprobs"])


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    return quantize(TINY, tmp_path_factory.mktemp("awq") / "out")


def test_it_writes_the_standard_layout(quantized, tmp_path):
    config = json.loads((quantized / "config.json").read_text())["quantization_config"]
    assert config.items() >= {"quant_method": "awq", "version": "gemm", "bits": 4, "zero_point": True}.items()
    index = json.loads((quantized / "model.safetensors.index.json").read_text())
    assert set(index["weight_map"]) == set(tensors_of(quantized))
    assert (quantized / "tokenizer.json").read_bytes() == (TINY / "tokenizer.json").read_bytes()
    plain = dequantize(quantized, tmp_path / "plain")
    assert scores(quantized, dtype="fp32", n=3) == pytest.approx(scores(plain, dtype="fp32"), abs=2e-4)


def test_the_files_do_not_depend_on_threads_or_line_ends(quantized, tmp_path):
    text = tmp_path / "windows.txt"
    text.write_text(TEXT.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert contents(quantize(TINY, tmp_path / "out", threads=3, calibration=text)) == contents(quantized)


def stop_after_a_layer(out, number, **options):
    process = start("quantize", TINY, out, threads=1, **options)
    wait_for(lambda: (out / "calibration.state").exists() or not process.running, "the first layer")
    process.signal(number)
    assert process.wait().status == -number


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_it_resumes(tmp_path, number):
    out, options = tmp_path / "out", {"calibration": TEXT, "calibration_tokens": 4096}
    stop_after_a_layer(out, number, **options)
    assert "is unfinished" in refusal("run", out, prompt="Once")
    before = contents(out)
    assert "unfinished work for another" in refusal("quantize", TINY, out, **SMALL)
    assert contents(out) == before
    assert "resuming at layer" in cli("quantize", TINY, out, **options).stderr
    assert contents(out) == contents(quantize(TINY, tmp_path / "whole", **options))


def changed_copy(tmp_path, change):
    folder = shutil.copytree(TINY, tmp_path / "model")
    tensors = read_tensors(folder / "model.safetensors")
    change(tensors)
    write_tensors(folder / "model.safetensors", tensors)
    return folder


def test_zero_groups_and_dead_channels(tmp_path):
    def clear(tensors):
        for name, share in [("0.mlp.up_proj", 1), ("1.self_attn.v_proj", 2), ("1.input_layernorm", 2), ("2.input_layernorm", 1)]:
            data = tensors[f"model.layers.{name}.weight"]["data"]
            data[: len(data) // share] = bytes(len(data) // share)

    model = changed_copy(tmp_path, clear)
    out = quantize(model, tmp_path / "out")
    assert all(np.isfinite(array(tensor)).all() for tensor in tensors_of(out).values())
    assert np.abs(scores(out) - scores(model)).mean() < 0.5


def test_a_weight_that_is_not_finite_is_named(tmp_path):
    name = "model.layers.1.mlp.down_proj.weight"

    def damage(tensors):
        tensors[name]["data"][:2] = b"\xff\x7f"

    message = refusal("quantize", changed_copy(tmp_path, damage), tmp_path / "out", **SMALL)
    assert name in message and "model.safetensors" in message and "NaN" in message


def test_bad_input_writes_nothing(tmp_path):
    short, out = tmp_path / "short.txt", tmp_path / "out"
    short.write_text("Once upon a time")
    assert "--calibration" in refusal("quantize", TINY, out)
    assert "too few" in refusal("quantize", TINY, out, calibration=short)
    assert "absent.txt" in refusal("quantize", TINY, out, calibration=tmp_path / "absent.txt")
    assert "Use one of: awq" in refusal("quantize", TINY, out, method="gptq", **SMALL)
    assert "cannot hold this model" in refusal("quantize", MODELS / "llama", out, **SMALL)
    assert not out.exists()
    before = contents(tmp_path)
    assert "nothing is written over" in refusal("quantize", TINY, tmp_path, **SMALL)
    assert contents(tmp_path) == before

"""`llm-cluster quantize`. test_real_models.py holds it to beating plain rounding."""

import json
import re
import shutil
import signal
import sys

import numpy as np
import pytest
from folders import read_tensors, write_tensors
from harness import FIXTURES, MODELS, TINY, cli, refusal, run, thinned
from layouts import random_model, renamed, write_huggingface, write_safetensors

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
    shutil.copy(folder / "tokenizer.json", out)
    return out


def scores(folder, **options):
    text = TEXT.read_text()
    requests = [{"prompt": text[start : start + 120]} for start in range(0, 4000, 120)]
    answers = run(folder, requests, max_tokens=1, prompt_logprobs=True, **options)
    return np.concatenate([answer["prompt_logprobs"] for answer in answers])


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


def write_codegen(bloom, folder):
    """From a random BLOOM's tensors, which have the same shapes."""
    names = {
        "word_embeddings.w": "wte.w",
        "input_layernorm": "ln_1",
        "self_attention.query_key_value.w": "attn.qkv_proj.w",
        "self_attention.dense.w": "attn.out_proj.w",
        "dense_h_to_4h": "fc_in",
        "dense_4h_to_h": "fc_out",
    }
    tensors = {renamed(name, names): value for name, value in bloom.tensors.items()}
    tensors = {
        name: value for name, value in tensors.items() if not re.search("layernorm|self_attention", name)
    }
    tensors |= {
        "lm_head.weight": tensors["wte.weight"][::-1].copy(),
        "lm_head.bias": np.zeros(764, "float16"),
    }
    folder.mkdir()
    write_safetensors(tensors, folder / "model.safetensors")
    sizes = {"n_embd": 64, "n_head": 4, "n_layer": 2, "n_positions": 64, "rotary_dim": 8, "vocab_size": 764}
    (folder / "config.json").write_text(json.dumps({"model_type": "codegen", **sizes}))


def test_its_fp16_files_say_that_they_were_made_from_bf16(quantized, tmp_path):
    """A GPU takes its activations' type from that."""
    folder = shutil.copytree(TINY, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text()) | {"dtype": "bfloat16"}
    (folder / "config.json").write_text(json.dumps(config))
    written = json.loads((quantize(folder, tmp_path / "out") / "config.json").read_text())
    assert (written["dtype"], written["original_dtype"]) == ("float16", "bfloat16")
    assert "original_dtype" not in json.loads((quantized / "config.json").read_text())


def rewrite_llama(folder, family):
    """As a Granite, with multipliers, or as a Phi-3, with fused matrices."""
    config = json.loads((folder / "config.json").read_text()) | {"model_type": family}
    tensors = read_tensors(folder / "model.safetensors")
    if family == "granite":
        config |= {"embedding_multiplier": 2, "residual_multiplier": 0.7, "attention_multiplier": 0.2}
    for fused, parts in {"qkv": "qkv", "gate_up": ["gate", "up"]}.items() if family == "phi3" else ():
        for name in [name for name in tensors if f".{parts[0]}_proj" in name]:
            pieces = [tensors.pop(name.replace(f".{parts[0]}_proj", f".{part}_proj")) for part in parts]
            shape = [sum(piece["shape"][0] for piece in pieces), pieces[0]["shape"][1]]
            data = b"".join(piece["data"] for piece in pieces)
            tensors[name.replace(f".{parts[0]}_proj", f".{fused}_proj")] = pieces[0] | {
                "shape": shape,
                "data": data,
            }
    write_tensors(folder / "model.safetensors", tensors)
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    "family",
    thinned(
        ["qwen3", "llama", "phi3", "mistral", "bloom", "qwen2", "codegen", "granite", "gpt2", "gpt_neox"], 2
    ),
)
def test_every_family_beats_plain_rounding_where_channels_stand_out(family, tmp_path):
    """A scale that is folded into the wrong rows would do far more harm than rounding."""
    like = {"codegen": "bloom", "granite": "llama", "phi3": "llama"}.get(family, family)
    kv_heads = 2 if like in ("llama", "mistral", "qwen2", "qwen3") else 4
    model = random_model(like, 64, 4, 256, 2, 764, kv_heads)
    for name, value in model.tensors.items():
        if re.search(r"\d\.(ln_\d|\w+_layernorm)\.", name):
            value *= np.where(np.arange(64) % 16 == 3, 4, 0.25).astype(value.dtype)
    folder = tmp_path / "model"
    (write_codegen if family == "codegen" else write_huggingface)(model, folder)
    if family in ("granite", "phi3"):
        rewrite_llama(folder, family)
    shutil.copy(TINY / "tokenizer.json", folder)
    out = quantize(folder, tmp_path / "out")
    exact, found = scores(folder, dtype="fp32"), scores(out, dtype="fp32", n=3)
    assert np.abs(found - exact).mean() < np.abs(scores(folder, dtype="int4", group_size=64) - exact).mean()
    plain = dequantize(out, tmp_path / "plain", transposed=family == "gpt2")
    assert found == pytest.approx(scores(plain, dtype="fp32"), abs=2e-4)


def test_the_files_do_not_depend_on_threads_or_line_ends(quantized, tmp_path):
    text = tmp_path / "windows.txt"
    text.write_text(TEXT.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert contents(quantize(TINY, tmp_path / "out", threads=3, calibration=text)) == contents(quantized)


# Runs a command, which the kernel sends a signal at the first renaming of a file in a folder.
SIGNAL_AT_A_RENAMING = """
import fcntl, os, sys
path, number, *command = sys.argv[1:]
folder = os.open(path, os.O_RDONLY)
os.set_inheritable(folder, True)
fcntl.fcntl(folder, fcntl.F_SETSIG, int(number))
fcntl.fcntl(folder, fcntl.F_NOTIFY, fcntl.DN_RENAME)
os.execv(command[0], command)
"""


def stop_after_a_layer(out, number, **options):
    """A layer ends by renaming its state into place. A signal from here could come after the last layer."""
    out.mkdir()
    under = [sys.executable, "-c", SIGNAL_AT_A_RENAMING, out, int(number)]
    cli("quantize", TINY, out, threads=1, under=under, expect=-number, **options)
    assert (out / "calibration.state").exists()


@pytest.mark.parametrize("number", thinned([signal.SIGKILL, signal.SIGINT], 2))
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
        for name, share in [
            ("0.mlp.up_proj", 1),
            ("1.self_attn.v_proj", 2),
            ("1.input_layernorm", 2),
            ("2.input_layernorm", 1),
        ]:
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

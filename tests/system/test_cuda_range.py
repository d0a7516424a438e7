"""A quantized model that was made in bf16 keeps that range on a GPU."""

import json
import shutil
import struct

import numpy
import pytest
from folders import read_tensors, write_tensors
from gguf_editor import Gguf
from harness import FIXTURES, TINY, cli, refusal, run
from simulated import BF16_TOLERANCE, answers, gpus, mean_error, needs_gpusim
from test_speculation import draft_models_score
from web import Site

pytestmark = needs_gpusim

REQUEST = {"prompt": "Once upon a time there was", "max_tokens": 4}
LAST_MLP = "model.layers.3.mlp"


def set_stated_dtype(folder, dtype):
    config = json.loads((folder / "config.json").read_text()) | {"dtype": dtype}
    (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if v is not None}))


def stretched(folder, power=14, stored="BF16", stated="bfloat16", gain=0):
    """The tiny model, with an MLP whose inner values are 2^power times as large, and its output 2^gain."""
    shutil.copytree(TINY, folder)
    factors = {
        f"{LAST_MLP}.up_proj.weight": 2.0**power,
        f"{LAST_MLP}.down_proj.weight": 2.0 ** (gain - power),
    }
    tensors = read_tensors(folder / "model.safetensors")
    for name, tensor in tensors.items():
        values = numpy.frombuffer(tensor["data"], "float16").astype("float32")
        values *= numpy.float32(factors.get(name, 1))
        if stored == "BF16":
            values = ((values.view("uint32") + 0x8000) >> 16).astype("uint16")
        tensor.update(dtype=stored, data=values.tobytes())
    write_tensors(folder / "model.safetensors", tensors)
    set_stated_dtype(folder, stated)
    return folder


def text_on_a_gpu(folder, **options):
    (answer,) = run(folder, [REQUEST], device="cuda", max_requests=1, **options, **gpus(1))
    return answer["text"]


@pytest.fixture(scope="module")
def right_text():
    (answer,) = run(TINY, [REQUEST], device="cpu", dtype="fp32")
    return answer["text"]


@pytest.mark.parametrize(("dtype", "power"), [("int8", 14), ("int4", 14), ("nf4", 40), ("fp8", 40)])
def test_a_model_quantized_while_loading_has_the_range_of_its_files(tmp_path, right_text, dtype, power):
    """At 2^40 the weights themselves are far outside fp16, on both sides."""
    assert text_on_a_gpu(stretched(tmp_path / "model", power), dtype=dtype) == right_text


def test_a_bf16_model_in_fp16_keeps_wide_sums_between_gpus(tmp_path):
    """Gemma's MLPs give such outputs."""
    folder = stretched(tmp_path / "model", power=6, gain=18)
    (expected,) = run(folder, [REQUEST], device="cpu", dtype="fp32")
    (found,) = run(folder, [REQUEST], device="cuda", dtype="fp16", n=2, max_requests=1, **gpus(2))
    assert found["text"] == expected["text"]


@pytest.mark.parametrize("stated", ["bfloat16", "float32", None])
def test_saved_shards_keep_the_range(tmp_path, right_text, stated):
    cli("reshard", stretched(tmp_path / "model", stated=stated), tmp_path / "shards", dtype="int8")
    assert json.loads((tmp_path / "shards" / "shards.json").read_text())["version"] == 1
    if stated is None:  # as an older release wrote it
        shutil.copy(tmp_path / "model" / "config.json", tmp_path / "shards")
    assert text_on_a_gpu(tmp_path / "shards") == right_text


def test_a_draft_model_has_its_own_range(tmp_path):
    """The replica computes in fp16. In that type the draft would overflow, and make no right guess."""
    draft = stretched(tmp_path / "draft")
    with Site(TINY, dtype="int8", device="cuda", max_requests=1, draft_model=draft, **gpus(1)) as site:
        site.generate([REQUEST | {"max_tokens": 6}])
        right, guesses = draft_models_score(site)
    assert right > guesses / 2


def test_another_model_keeps_fp16_and_is_cured_as_advised(tmp_path, right_text):
    folder = stretched(tmp_path / "model", stored="F32", stated="float16")
    message = cli("run", folder, **REQUEST, dtype="int8", device="cuda", expect=1, **gpus(1)).stderr
    assert "overflowed" in message and 'set "dtype" to "bfloat16" in its config.json' in message
    set_stated_dtype(folder, "bfloat16")
    assert text_on_a_gpu(folder, dtype="int8") == right_text


def test_a_scale_that_fp16_cannot_hold_is_refused(tmp_path):
    folder = stretched(tmp_path / "model", 24, stored="F32", stated="float16")
    message = refusal("run", folder, prompt="Once", dtype="int8", device="cuda", **gpus(1))
    assert "too large for fp16" in message and '"bfloat16"' in message and "--dtype bf16" in message


def test_a_gguf_block_may_pass_fp16(tmp_path):
    folder = FIXTURES / "gguf" / "every_type"
    file = Gguf(folder / "model.gguf")
    q8_0 = next(tensor for tensor in file.tensors.values() if tensor.type == 8)
    q8_0.data[:2] = struct.pack("<e", 1000)
    path, case = file.save(tmp_path / "large.gguf"), json.loads((folder / "golden.json").read_text())
    (found,) = answers(path, [case], max_tokens=1, **gpus(1))
    (exact,) = answers(path, [case], max_tokens=1, device="cpu", dtype="fp32")
    assert mean_error(found["prompt_logprobs"], exact["prompt_logprobs"]) < BF16_TOLERANCE

"""Random models, and a writer for each checkpoint layout.

    model = random_model("bloom", hidden=128, heads=16, mlp=512, layers=2, vocabulary=256)
    write_deepspeed(model, folder, tp=8, int8=True, groups=32)

A model's tensors have Hugging Face's names and shapes, less the base. As in torch_files, uint16 is bfloat16.
"""

import json
import re
from argparse import Namespace
from dataclasses import dataclass, replace

import numpy
from folders import write_tensors
from torch_files import save

# What each family calls: attention norm, QKV, output, MLP norm, up, down
BLOCKS = {
    "bloom": "input_layernorm self_attention.query_key_value self_attention.dense post_attention_layernorm "
    "mlp.dense_h_to_4h mlp.dense_4h_to_h",
    "gpt2": "ln_1 attn.c_attn attn.c_proj ln_2 mlp.c_fc mlp.c_proj",
}
BLOCKS["gpt_neox"] = BLOCKS["bloom"]  # until write_huggingface gives it its own names
BLOOM_TO_NEOX = {
    r"^h\.": "layers.",
    "self_attention": "attention",
    "word_embeddings": "embed_in",
    "ln_f": "final_layer_norm",
    "lm_head": "embed_out",
}
LLAMA_TO_META = {
    "embed_tokens": "tok_embeddings",
    "lm_head": "output",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.(.)_proj": r"attention.w\1",
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.down_proj": "feed_forward.w2",
    "mlp.up_proj": "feed_forward.w3",
}
BLOOM_TO_DEEPSPEED = {
    "input_layernorm.": "norm_",
    "self_attention.query_key_value.": "attention.attn_qkv",
    "self_attention.dense.": "attention.attn_o",
    "post_attention_layernorm.": "mlp.attn_n",
    "mlp.dense_h_to_4h.": "mlp.inter_",
    "mlp.dense_4h_to_h.": "mlp.output_",
    "weight$": "w",
    "bias$": "b",
}
LEGACY_TO_CORE = {
    "input_layernorm.": "self_attention.linear_qkv.layer_norm_",
    "post_attention_layernorm.": "mlp.linear_fc1.layer_norm_",
    "query_key_value": "linear_qkv",
    "dense_h_to_4h": "linear_fc1",
    "dense_4h_to_h": "linear_fc2",
    "dense": "linear_proj",
}


@dataclass
class Model:
    family: str  # llama, mistral, qwen2, qwen3, bloom, gpt2 or gpt_neox
    hidden: int
    heads: int
    kv_heads: int
    mlp: int
    layers: int
    vocabulary: int
    tensors: dict

    @property
    def config(self):
        return {
            "model_type": self.family,
            "hidden_size": self.hidden,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.hidden // self.heads,
            "intermediate_size": self.mlp,
            "num_hidden_layers": self.layers,
            "vocab_size": self.vocabulary,
            "max_position_embeddings": 64,
            "rms_norm_eps": 1e-5,
            "sliding_window": 5 if self.family == "mistral" else None,
        } | ({"rotary_pct": 0.5, "use_parallel_residual": False} if self.family == "gpt_neox" else {})

    def under(self, prefix):
        return {name[len(prefix) :]: value for name, value in self.tensors.items() if name.startswith(prefix)}


def shapes_of(model):
    hidden, mlp, keys = model.hidden, model.mlp, model.hidden // model.heads * model.kv_heads
    table, norm = (model.vocabulary, hidden), (hidden,)
    if model.family not in BLOCKS:
        block = {"input_layernorm": norm, "post_attention_layernorm": norm, "mlp.down_proj": (hidden, mlp)}
        block |= {f"self_attn.{x}_proj": (keys if x in "kv" else hidden, hidden) for x in "qkvo"}
        block |= {f"mlp.{x}_proj": (mlp, hidden) for x in ("gate", "up")}
        block |= {f"self_attn.{x}_norm": (hidden // model.heads,) for x in "qk" if model.family == "qwen3"}
        parts = {f"layers.{i}.{name}": shape for i in range(model.layers) for name, shape in block.items()}
        parts |= {"embed_tokens": table, "norm": norm, "lm_head": table}
        biased = [name for name in parts if model.family == "qwen2" and re.search("[qkv]_proj", name)]
        biases = {f"{name}.bias": parts[name][:1] for name in biased}
        return {f"{name}.weight": shape for name, shape in parts.items()} | biases
    bloom = model.family != "gpt2"
    sizes = [norm, (3 * hidden, hidden), (hidden, hidden), norm, (mlp, hidden), (hidden, mlp)]
    block = dict(zip(BLOCKS[model.family].split(), sizes, strict=True))
    parts = {f"h.{i}.{name}": shape for i in range(model.layers) for name, shape in block.items()}
    parts |= {"ln_f": norm} | ({"word_embeddings_layernorm": norm} if model.family == "bloom" else {})
    shapes = {"word_embeddings.weight": table} if bloom else {"wte.weight": table, "wpe.weight": (64, hidden)}
    shapes |= {"lm_head.weight": table} if model.family == "gpt_neox" else {}
    for name, shape in parts.items():
        shapes |= {f"{name}.weight": shape if bloom else shape[::-1], f"{name}.bias": shape[:1]}
    return shapes


def random_model(family, hidden, heads, mlp, layers, vocabulary, kv_heads=None, dtype="float16", seed=0):
    model = Model(family, hidden, heads, kv_heads or heads, mlp, layers, vocabulary, {})
    dice = numpy.random.default_rng(seed)
    for name, shape in shapes_of(model).items():
        value = dice.standard_normal(shape, "float32") * (shape[-1] ** -0.5 if len(shape) == 2 else 0.2)
        value += len(shape) == 1 and name.endswith("weight")
        bf16 = dtype == "bfloat16"
        model.tensors[name] = (value.view("uint32") >> 16).astype("uint16") if bf16 else value.astype(dtype)
    return model


def renamed(name, rules):
    for pattern, replacement in rules.items():
        name = re.sub(pattern, replacement, name)
    return name


def cut(name, value, tp, rank):
    """A rank's part of a tensor, as Megatron cuts it."""
    by_columns = re.search(r"(o_proj|down_proj|dense|4h_to_h)\.", name)
    if re.search(r"norm|ln_|position|^(weight|bias)", name) or (by_columns and value.ndim == 1):
        return value
    return numpy.split(value, tp, axis=1 if by_columns else 0)[rank]


def padded(table, tp):
    return numpy.pad(table, [(0, -len(table) % (8 * tp)), (0, 0)], mode="edge")


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def write_safetensors(tensors, path):
    types = {"float32": "F32", "float16": "F16", "uint16": "BF16"}
    entries = {
        n: {"dtype": types[v.dtype.name], "shape": v.shape, "data": v.tobytes()} for n, v in tensors.items()
    }
    write_tensors(path, entries)


def write_huggingface(model, folder):
    write_json(folder / "config.json", model.config)
    rules = BLOOM_TO_NEOX if model.family == "gpt_neox" else {}
    tensors = {renamed(name, rules): value for name, value in model.tensors.items()}
    write_safetensors(tensors, folder / "model.safetensors")


def write_bins(model, folder, files=1, legacy=False, transposed=False):
    write_json(folder / "config.json", model.config)
    names = [f"pytorch_model-{i + 1:05}-of-{files:05}.bin" for i in range(files)]
    places = {tensor: names[i % files] for i, tensor in enumerate(model.tensors)}
    order = "F" if transposed else "K"
    for name in names:
        own = {
            t: numpy.asarray(value, order=order) for t, value in model.tensors.items() if places[t] == name
        }
        save(own, folder / (name if files > 1 else "pytorch_model.bin"), legacy)
    if files > 1:
        write_json(folder / "pytorch_model.bin.index.json", {"weight_map": places})


def quantize(shard, groups):
    """DeepSpeed's [codes, scales]. Of the scales' three runs only the first counts; the others are junk."""
    values = shard.astype("float32").reshape(groups, -1)
    scales = abs(values).max(axis=1) / numpy.float32(128)
    codes = (values / scales[:, None]).round().clip(-128, 127).astype("int8")
    return [codes.reshape(shard.shape), numpy.concatenate([scales, scales * 2, scales / 3]).reshape(-1, 3)]


def dequantized(model, tp, groups):
    """The fp32 model that write_deepspeed's int8 shards stand for."""
    tensors = {name: value.astype("float32") for name, value in model.tensors.items()}
    for name, value in tensors.items():
        for rank in range(tp if name.startswith("h.") and value.ndim == 2 else 0):
            shard = cut(name, value, tp, rank)
            codes, scales = quantize(shard, groups or len(shard))
            shard[:] = (codes.reshape(len(scales), -1) * scales.ravel()[: len(scales), None]).reshape(
                shard.shape
            )
    return replace(model, tensors=tensors)


def write_deepspeed(model, folder, tp, int8=False, groups=None, flat=False, parts=8):
    """`groups` of scales in each shard of a matrix; one a row by default. `flat` is 0.7.2's form."""
    write_json(folder / "config.json", model.config)
    whole = {
        f"transformer.{name}": value for name, value in model.tensors.items() if not name.startswith("h.")
    }
    save(whole | {"lm_head.weight": model.tensors["word_embeddings.weight"]}, folder / "non-tp.pt")
    parts = 1 if flat else parts
    files = [
        f"tp_{rank:02}.pt" if flat else f"tp_{rank:02}_{part:02}.pt"
        for part in range(parts)
        for rank in range(tp)
    ]
    layers = list(model.under("h.").items())
    for number, file in enumerate(files):
        part, rank = divmod(number, tp)
        shard = {}
        for name, value in layers[len(layers) * part // parts : len(layers) * (part + 1) // parts]:
            value = cut(name, value, tp, rank)
            if value.ndim == 2 and int8:
                value = quantize(value, groups or len(value))
            elif value.ndim == 2:
                value = numpy.ascontiguousarray(value.T)
                value = value if flat else [value, numpy.full(1, numpy.nan, "float32")]
            shard["transformer.h." + renamed(name, BLOOM_TO_DEEPSPEED)] = value
        save(shard, folder / file)
    manifest = {"type": "BLOOM", "base_dir": "/elsewhere", "version": 1.0, "parallelization": "tp"}
    if flat:
        manifest |= {"checkpoints": ["non-tp.pt"] * tp + files, "mp_size": tp}
    else:
        manifest |= {"checkpoints": {"non_tp": ["non-tp.pt"], "tp": files}, "tp_size": tp}
    write_json(folder / "ds_inference_config.json", manifest | {"dtype": "int8" if int8 else "float16"})


def write_meta(model, folder, tp=1, llama3=False, safetensors=False):
    """Llama 3 cuts the embedding by rows, and earlier ones by columns."""
    params = {"dim": model.hidden, "n_layers": model.layers, "n_heads": model.heads, "norm_eps": 1e-5}
    params |= {"n_kv_heads": model.kv_heads, "vocab_size": model.vocabulary if llama3 else -1}
    if model.family == "mistral":
        params |= {"hidden_dim": model.mlp, "sliding_window": model.config["sliding_window"]}
    else:
        params |= {"multiple_of": 1, "ffn_dim_multiplier": (model.mlp + 0.5) / (8 * model.hidden // 3)}
    write_json(folder / "params.json", params)
    half, kv_shards = model.hidden // model.heads // 2, min(tp, model.kv_heads)
    for rank in range(tp):
        shard = {}
        for name, value in model.tensors.items():
            if re.search("[qk]_proj", name):
                value = value.reshape(-1, 2, half, model.hidden).swapaxes(1, 2).reshape(value.shape)
            if re.search("[kv]_proj", name):
                value = cut(name, value, kv_shards, rank * kv_shards // tp)
            elif name.startswith("embed") and not llama3:
                value = numpy.split(value, tp, axis=1)[rank]
            else:
                value = cut(name, value, tp, rank)
            shard[renamed(name, LLAMA_TO_META)] = value
        if safetensors:
            write_safetensors(shard, folder / "consolidated.safetensors")
        else:
            save(shard, folder / f"consolidated.{rank:02}.pth")


def megatron_block(model, layer, tp, rank, version=3):
    """One rank's part of a layer, under Megatron's older names, which are BLOOM's."""
    _, qkv, output, _, up, down = BLOCKS["bloom"].split()
    if model.family not in BLOCKS:
        own = {name: cut(name, value, tp, rank) for name, value in model.under(f"layers.{layer}.").items()}
        block = {}
        for kind in ["weight", "bias"][: 1 + (model.family == "qwen2")]:
            qkv_parts = [own.pop(f"self_attn.{x}_proj.{kind}") for x in "qkv"]
            groups = [numpy.split(value, model.kv_heads // tp) for value in qkv_parts]
            block[f"{qkv}.{kind}"] = numpy.concatenate(
                [x for group in zip(*groups, strict=True) for x in group]
            )
        block[f"{up}.weight"] = numpy.concatenate([own.pop(f"mlp.{x}_proj.weight") for x in ("gate", "up")])
        names = {
            "self_attn.o_proj": output,
            "mlp.down_proj": down,
            "self_attn.(.)_norm": r"self_attention.\1_layernorm",
        }
        return block | {renamed(name, names): value for name, value in own.items()}
    names = dict(zip(BLOCKS[model.family].split(), BLOCKS["bloom"].split(), strict=True))
    block = {}
    for name, value in model.under(f"h.{layer}.").items():
        name, value = renamed(name, names), value.T if model.family == "gpt2" else value
        if not name.startswith(qkv):
            block[name] = cut(name, value, tp, rank)
            continue
        rest, size = value.shape[1:], model.hidden // model.heads
        stacked = value.reshape(3, model.heads, size, -1).swapaxes(0, 1)
        heads = cut(name, stacked if model.family == "gpt2" else value.reshape(stacked.shape), tp, rank)
        axes = {0: (1, 0, 2, 3), 1: (0, 2, 1, 3)}.get(version, (0, 1, 2, 3))
        block[name] = heads.transpose(axes).reshape(-1, *rest)
    return block


def megatron_ends(model, tp, rank):
    """One rank's embedding, final norm and head."""
    names = {"^(wte|embed_tokens)": "word_embeddings", "^wpe": "position_embeddings", "_layernorm": ".norm"}
    ends = {
        renamed(name, names): value for name, value in model.tensors.items() if not re.search(r"\d", name)
    }
    for name in {"word_embeddings.weight", "lm_head.weight"} & set(ends):
        ends[name] = cut(name, padded(ends[name], tp), tp, rank)
    norm = {name.split(".")[1]: ends.pop(name) for name in list(ends) if re.match("ln_f|norm", name)}
    head = ends.pop("lm_head.weight", None)
    return ends, norm, head


def write_megatron_deepspeed(model, folder, tp, step=None):
    write_json(folder / "config.json", model.config)
    if step:
        (folder / "latest").write_text(step)
    for rank in range(tp):
        embedding, norm, _ = megatron_ends(model, tp, rank)
        modules = {layer + 3: megatron_block(model, layer, tp, rank) for layer in range(model.layers)}
        for number, module in (modules | {1: embedding, model.layers + 4: norm}).items():
            save(module, folder / (step or "") / f"layer_{number:02}-model_{rank:02}-model_states.pt")


def megatron_arguments(model, tp, pp):
    sizes = {"num_layers": model.layers, "hidden_size": model.hidden, "num_attention_heads": model.heads}
    sizes |= {"ffn_hidden_size": model.mlp, "vocab_size": model.vocabulary, "max_position_embeddings": 64}
    llama = {"normalization": "RMSNorm", "swiglu": True, "position_embedding_type": "rope"}
    llama |= {"add_bias_linear": False, "untie_embeddings_and_output_weights": True}
    llama |= {"group_query_attention": True, "num_query_groups": model.kv_heads}
    bloom = {"position_embedding_type": "alibi", "embed_layernorm": True}
    neox = {
        "position_embedding_type": "rope",
        "rotary_percent": 0.5,
        "untie_embeddings_and_output_weights": True,
    }
    qwens = {"qwen2": llama | {"add_qkv_bias": True}, "qwen3": llama | {"qk_layernorm": True}}
    family = ({"llama": llama, "bloom": bloom, "gpt_neox": neox} | qwens).get(model.family, {})
    degrees = {"tensor_model_parallel_size": tp, "pipeline_model_parallel_size": pp}
    return sizes | family | degrees | {"bias_gelu_fusion": model.family != "gpt_neox"}


def write_megatron(model, folder, tp, pp, core=False, version=3, chunks=1, iteration=7, **arguments):
    """`chunks` of layers in each stage, which may be unequal. `core` picks Megatron Core's names."""
    args = Namespace(**megatron_arguments(model, tp, pp) | arguments)
    turns = numpy.array_split(range(model.layers), pp * chunks)
    for stage, rank in numpy.ndindex(pp, tp):
        state = {"args": args, "iteration": iteration, "checkpoint_version": float(version)}
        embedding, norm, head = megatron_ends(model, tp, rank)
        for chunk in range(chunks):
            turn, stack, own = chunk * pp + stage, "decoder" if core else "encoder", {}
            for number, layer in enumerate(turns[turn]):
                for name, value in megatron_block(model, layer, tp, rank, version).items():
                    own[f"{stack}.layers.{number}.{renamed(name, LEGACY_TO_CORE if core else {})}"] = value
            if turn == 0:
                own["embedding"] = embedding
            if turn == len(turns) - 1:
                own |= {f"{stack}.final_layernorm": norm, "output_layer.weight": head}
            state[f"model{chunk}" if chunks > 1 else "model"] = own if core else {"language_model": own}
        name = f"mp_rank_{rank:02}" + (f"_{stage:03}" if pp > 1 else "")
        save(state, folder / "iter_0000007" / name / "model_optim_rng.pt")
    (folder / "latest_checkpointed_iteration.txt").write_text("7\n")

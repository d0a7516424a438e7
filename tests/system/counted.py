"""Counts what the GPU's kernels do in whole steps of one layer, at one rank's real shapes, and judges that.

As a program it prints each step as a table, and the bounds that it breaks:

    python3 tests/system/counted.py llama-70b/8 int4 1x1@2048 64x1@512 1x512@8192
"""

import argparse
import json
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from subprocess import run

from harness import BIN, GPUSIM

MULTIPROCESSORS = 132  # of an H100
SECTOR = 32
FOLDERS = re.compile(r"/[\w./-]*/")
ONCE = 1.05
MOST_UNCOALESCED = 0.05  # of the sectors of a product or of attention
MOST_KERNELS = 7
SMALLEST_MATRIX = 128 << 10  # bytes; norms' weights and tables are smaller, and come from the cache
BYTES_A_WEIGHT = {"fp16": 2, "bf16": 2, "int8": 1 + 4 / 128, "int4": 1 / 2 + 4 / 128}  # with scales


def llama(hidden, mlp, heads):
    return {
        "model_type": "llama",
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_attention_heads": heads,
        "num_key_value_heads": 8,
        "head_dim": 128,
    }


# Any family's config will do. Each gets one layer and a small vocabulary.
CONFIGS = {
    "llama-8b": llama(4096, 14336, 32),
    "llama-70b": llama(8192, 28672, 64),
    "qwen3-30b-a3b": llama(2048, 6144, 32)
    | {
        "model_type": "qwen3_moe",
        "num_key_value_heads": 4,
        "moe_intermediate_size": 768,
        "num_experts": 128,
        "num_experts_per_tok": 8,
    },
}

# These have their models' mixers and routers, between matrices that are small, to save time.
SMALL = {"hidden_size": 128, "intermediate_size": 128, "moe_intermediate_size": 16}
DEEPSEEK = SMALL | {"q_lora_rank": 128, "qk_rope_head_dim": 64, "n_routed_experts": 256}
CONFIGS["deepseek-v3"] = DEEPSEEK | {
    "model_type": "deepseek_v3",
    "num_attention_heads": 128,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "v_head_dim": 128,
    "num_experts_per_tok": 8,
    "n_group": 8,
    "topk_group": 4,
    "first_k_dense_replace": 0,
}
INDEXER = {"index_n_heads": 64, "index_head_dim": 128}
CONFIGS["deepseek-v3.2"] = (
    CONFIGS["deepseek-v3"] | INDEXER | {"model_type": "deepseek_v32", "index_topk": 2048}
)
CONFIGS["deepseek-v4"] = (
    DEEPSEEK
    | INDEXER
    | {
        "model_type": "deepseek_v4",
        "num_attention_heads": 64,
        "head_dim": 512,
        "o_groups": 8,
        "o_lora_rank": 16,
        "sliding_window": 128,
        "compress_ratios": [4],
        "index_topk": 512,
        "hc_mult": 4,
        "num_experts_per_tok": 6,
        "num_hash_layers": 0,
    }
)
CONFIGS["qwen3-next"] = SMALL | {
    "model_type": "qwen3_next",
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "num_experts": 512,
    "num_experts_per_tok": 10,
    "shared_expert_intermediate_size": 128,
}
CONFIGS["nemotron-h"] = SMALL | {
    "model_type": "nemotron_h",
    "hybrid_override_pattern": "M",
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "mamba_num_heads": 128,
    "mamba_head_dim": 64,
    "n_groups": 8,
    "ssm_state_size": 128,
}
COMMON = {"num_hidden_layers": 1, "vocab_size": 1024, "max_position_embeddings": 32768}


@dataclass
class Step:
    config: dict
    ranks: int
    dtype: str
    text: str  # as gpu-steps takes it
    launches: list  # each with the `weights` among its memory

    @property
    def sequences(self):
        """Each as (rows, context)."""
        runs = [map(int, run.replace("@", "x").split("x")) for run in self.text.split(",")]
        return [(rows, context) for count, rows, context in runs for _ in range(count)]

    @property
    def rows(self):
        return sum(rows for rows, _ in self.sequences)

    @property
    def decodes(self):
        return self.rows == len(self.sequences)

    @property
    def layer(self):
        """From its first product to the head's, so the last norm stands for the next layer's first."""
        weights = [launch["weights"] if "embed" not in launch["name"] else [] for launch in self.launches]
        matrices = [parts[0]["allocation"] if parts else None for parts in weights]
        first, *_, head = filter(None, matrices)
        return self.launches[matrices.index(first) : matrices.index(head)]

    @property
    def products(self):
        return [launch for launch in self.layer if launch["weights"]]

    @property
    def attention(self):
        return [launch for launch in self.layer if "attend" in launch["name"] and launch["mma"]]


def written_by(lines):
    return {part["allocation"] for line in lines for part in line["memory"] if part["written"]}


def count(model, dtype, texts, changes=None, options=()):
    """Runs the steps, in one process. `model` is a name in CONFIGS, or NAME/RANKS for one rank's share."""
    name, _, ranks = model.partition("/")
    config, ranks = CONFIGS[name] | COMMON | (changes or {}), int(ranks or 1)
    with tempfile.TemporaryDirectory() as folder:
        machine = [f"--multiprocessors={MULTIPROCESSORS}", "--memory=80G", f"--counts={folder}", *options]
        steps = [BIN / "gpu-steps", json.dumps(config), str(ranks), dtype, *texts]
        run([GPUSIM, *machine, *steps], check=True, env={"CUDA_VISIBLE_DEVICES": "0"})
        lines = [
            json.loads(FOLDERS.sub("", line))
            for file in Path(folder).iterdir()
            for line in file.read_text().splitlines()
        ]

    first = lines[-1]["step"] + 1 - len(texts)
    loaded = written_by(line for line in lines if line["step"] < first and line["kind"] != "fill")
    constant = loaded - written_by(line for line in lines if line["step"] >= first)
    steps = [Step(config, ranks, dtype, text, []) for text in texts]
    for line in lines:
        if line["step"] >= first and line["kind"] != "copy":
            large = [part for part in line["memory"] if part["size"] >= SMALLEST_MATRIX]
            line["weights"] = [part for part in large if part["allocation"] in constant]
            steps[line["step"] - first].launches.append(line)
    return steps


def weight_bytes(launches, key="read"):
    return sum(part[key] for launch in launches for part in launch["weights"])


# ---- The bounds. Each yields what is wrong with a step ----


def needed_weights(step):
    """From the config alone: the bytes that every row needs, and those of one expert."""
    config, each = step.config, BYTES_A_WEIGHT[step.dtype] / step.ranks
    hidden, heads = config["hidden_size"], config["num_attention_heads"] + config["num_key_value_heads"]
    attention = 2 * heads * config["head_dim"] * hidden * each
    if "num_experts" not in config:
        return attention + 3 * config["intermediate_size"] * hidden * each, 0
    router = config["num_experts"] * hidden * 4
    return attention + router, 3 * config["moe_intermediate_size"] * hidden * each


def weights_are_read_once(step):
    if not step.decodes:
        return
    needed, expert = needed_weights(step)
    read, distinct = weight_bytes(step.layer), weight_bytes(step.layer, "read_distinct")
    if expert:
        # Rows choose at random, so about this many experts are needed.
        experts, chosen = step.config["num_experts"], step.config["num_experts_per_tok"]
        expected = experts * (1 - (1 - chosen / experts) ** step.rows)
        used = round((distinct - needed) / expert)
        if not chosen <= used <= 1.1 * expected:
            yield f"it reads {used} experts, where about {expected:.0f} are chosen"
        needed += used * expert
    if not needed / ONCE <= distinct <= read <= needed * ONCE:
        yield f"it reads {read / needed:.2f} times the weights, {distinct / needed:.2f} of them distinct"


def the_cache_is_read_once(step):
    positions = sum(context for _, context in step.sequences)
    needed = positions * 2 * 2 * step.config["head_dim"] * step.config["num_key_value_heads"] / step.ranks
    caches = [
        max(launch["memory"], key=lambda part: part["read"] - part["written"]) for launch in step.attention
    ]
    read = sum(cache["read"] for cache in caches)
    if step.decodes and not needed / ONCE <= read <= needed * ONCE:
        yield f"attention reads {read / needed:.2f} times the keys and values"


def worst_line(launch, key):
    return max(launch["lines"], key=lambda line: line[key])["at"]


def main_loops_have_no_conflicts(step):
    """Routing looks up each choice's expert in a table, where the data decide the banks."""
    for launch in step.layer:
        allowed = step.rows * step.config["num_experts_per_tok"] if launch["name"].startswith("route") else 0
        if (conflicts := launch.get("main_loop_conflicts", 0)) > allowed:
            yield f"{launch['name']} has {conflicts}, most at {worst_line(launch, 'main_loop_conflicts')}"


def accesses_are_coalesced(step):
    for launch in step.products + step.attention:
        share = launch["uncoalesced"] * SECTOR / (launch["read"] + launch["written"])
        if share > MOST_UNCOALESCED:
            yield f"{launch['name']} wastes {share:.0%}, most at {worst_line(launch, 'uncoalesced')}"


def every_multiprocessor_works(step):
    """A router's matrix is too small to share among all. cuBLAS chooses its own blocks."""
    if not step.attention:
        yield "there is no attention"
    for launch in step.products + step.attention:
        is_router = (
            0
            < weight_bytes([launch], "size")
            <= step.config.get("num_experts", 0) * step.config["hidden_size"] * 4
        )
        if launch["kind"] == "kernel" and not is_router and launch["working_blocks"] < MULTIPROCESSORS:
            yield f"{launch['name']} has {launch['working_blocks']} working blocks"


def a_layer_takes_few_kernels(step):
    """Experts take three more: the router's product, the choice, and the sum of the chosen."""
    if step.decodes and len(step.layer) > MOST_KERNELS + 3 * ("num_experts" in step.config):
        yield f"it takes {len(step.layer)}: " + ", ".join(
            launch["name"].split("<")[0] for launch in step.layer
        )


def no_weight_is_written(step):
    """Whatever reads codes multiplies by them. It has no room to write them out in 16 bits."""
    if step.dtype in ("int8", "int4"):
        for launch in step.products:
            weights = weight_bytes([launch], "read_distinct") / BYTES_A_WEIGHT[step.dtype]
            if not launch.get("mma") and launch["written_distinct"] >= weights:
                yield f"{launch['name']} writes {launch['written_distinct']} bytes for {weights:.0f} weights"


BOUNDS = [
    weights_are_read_once,
    the_cache_is_read_once,
    main_loops_have_no_conflicts,
    accesses_are_coalesced,
    every_multiprocessor_works,
    a_layer_takes_few_kernels,
    no_weight_is_written,
]


def faults(step):
    return [f"{step.text}: {bound.__name__}: {fault}" for bound in BOUNDS for fault in bound(step)]


def print_table(step):
    titles = {"working_blocks": "working", "busiest_share": "busiest", "instructions": "issued"}
    keys = ["blocks", *titles, "mma", "read", "written", "uncoalesced", "conflicts"]
    print(f"\n{step.text:<40}", *(f"{titles.get(key, key):>9.9}" for key in [*keys, "weights"]))
    for launch in step.launches:
        cells = [*(launch.get(key, "") for key in keys), weight_bytes([launch])]
        print(f"{launch['name'].replace(' ', ''):<40.40}", *(f"{cell:>9}" for cell in cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("model", help=f"NAME or NAME/RANKS, of {', '.join(CONFIGS)}")
    parser.add_argument("dtype", choices=BYTES_A_WEIGHT)
    parser.add_argument("steps", nargs="+", metavar="SEQUENCESxROWS@CONTEXT[,...]")
    parser.add_argument("--config", type=json.loads, help="JSON that overrides the model's config")
    parser.add_argument("--races", action="store_true", help="look for races too, which is slower")
    parser.add_argument("--lines", action="store_true", help="list the source lines that waste anything")
    words = parser.parse_args()
    for step in count(
        words.model, words.dtype, words.steps, words.config, [] if words.races else ["--skip-races"]
    ):
        print_table(step)
        for launch in step.launches if words.lines else []:
            for line in launch.get("lines", []):
                print(launch["name"].split("<")[0], line)
        if not SMALL.items() <= step.config.items():  # test_cuda_mixers.py has the bounds for those
            print(*faults(step) or ["It is within every bound."], sep="\n")


if __name__ == "__main__":
    main()

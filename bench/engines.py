"""Runs llm-cluster and its peers once each, for the benchmarks."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

OURS = "llm-cluster"
WARM_UP = 16  # tokens of a prompt that goes first, as in `llm-cluster bench`

# The ways in which Open MPI moves a message inside a host. A container often allows no single copy.
TRANSPORTS = {
    "one copy": {},
    "two copies": {"OMPI_MCA_btl_vader_single_copy_mechanism": "none", "OMPI_MCA_smsc": "^cma,xpmem,knem"},
    "TCP": {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"},
}


def call(*words: object, with_log: bool = False) -> str:
    command = list(map(str, words))
    try:
        result = subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
        return result.stdout + result.stderr * with_log
    except subprocess.CalledProcessError as failure:
        sys.exit(f"{shlex.join(command)} failed:\n{failure.stderr[-2000:]}")
    except OSError as failure:
        sys.exit(f"{shlex.join(command)}: {failure}")


def measure(command: list[str]) -> tuple[str, float, int]:
    """What it prints, the seconds that it takes, and the peak bytes of its largest process."""
    start = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{shlex.join(command)} failed")
    return printed, time.monotonic() - start, usage.ru_maxrss * 1024


@contextlib.contextmanager
def input_file(lines: Sequence[object]) -> Iterator[str]:
    """The name of a file for --input."""
    with tempfile.NamedTemporaryFile("w") as file:
        print(*map(json.dumps, lines), sep="\n", file=file, flush=True)
        yield file.name


@dataclass
class Ours:
    build: Path
    model: Path
    threads: int
    transport: str = "one copy"
    cpu_isa: str = "auto"

    def command(self, name: str, **options: object) -> list[str]:
        """It speculates only if `options` say so. One that is None is left out."""
        usual = {"dtype": "int8", "threads": self.threads, "device": "cpu", "cpu_isa": self.cpu_isa}
        options = usual | {"speculate": "off", "json": True} | options
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items() if value is not None]
        env = ["env", *map("=".join, TRANSPORTS[self.transport].items())]
        return [*env, str(self.build / "bin" / OURS), name, str(self.model), "--quiet", *flags]

    def bench(self, prompt: int, new: int, **options: object) -> tuple[float, float]:
        """Tokens a second, in prefill and in decode."""
        result = json.loads(call(*self.command("bench", prompt_tokens=prompt, new_tokens=new, **options)))
        return result["prefill_tokens_per_s"], result["decode_tokens_per_s"]

    def bench_lines(self, lines: Sequence[object], **options: object) -> Any:
        """What `bench --input` prints."""
        with input_file(lines) as name:
            return json.loads(call(*self.command("bench", input=name, **options)))

    def tool(self, name: str, *words: object) -> Any:
        return json.loads(call(self.build / "bench" / f"bench-{name}", *words))

    def cost(self, requests: int, prompt: int, new: int, **options: object) -> tuple[float, int]:
        """The seconds that a whole run takes, and the peak bytes of its largest process."""
        lines = [{"prompt_ids": [(i + 7 * j) % 99 for j in range(prompt)]} for i in range(requests)]
        with input_file(lines) as name:
            command = self.command("run", input=name, max_tokens=new, ignore_eos=True, **options)
            return measure(command)[1:]

    def at_length(self, prompt: int, new: int) -> dict[str, float]:
        printed, _, peak = measure(self.command("bench", prompt_tokens=prompt, new_tokens=new))
        speeds = {phase: json.loads(printed)[f"{phase}_tokens_per_s"] for phase in ("prefill", "decode")}
        return speeds | {"MiB": peak / 2**20}

    def work_of_a_token(self, dtype: str, prompt: int) -> tuple[float, float]:
        """Operations in prefill, and bytes read in decode. The layers are alike."""
        config = json.loads((self.model / "config.json").read_text())
        model = json.loads(call(self.build / "bin" / OURS, "inspect", self.model, "--quick", "--json"))
        hidden, layers = model["hidden"], model["layers"]
        queries = model["heads"] * (config.get("head_dim") or hidden // model["heads"])
        tied = config["tie_word_embeddings"]
        table = model["vocabulary"] * hidden
        used = model.get("active_parameters", model["parameters"]) - table * (1 if tied else 2)

        held = json.loads(call(*self.command("plan", dtype=dtype, speculate=None, cpu_isa=None)))["ranks"][0][
            "weight_bytes"
        ]
        table_bytes = table * (2 if dtype == "fp16" else 1 + 4 / 128)
        router_bytes = layers * model.get("experts", 0) * hidden * 4
        layer_bytes = held - table_bytes * (1 if tied else 2) - router_bytes
        used_share = used / (model["parameters"] - table * (1 if tied else 2))
        return 2 * (used + layers * queries * prompt), layer_bytes * used_share + router_bytes + table_bytes


@dataclass
class Peer:
    name: str
    case: str
    command: list[str]

    def is_mainline(self) -> bool:
        """llama.cpp and its forks spell two flags differently."""
        return (
            "--n-depth" in subprocess.run([self.command[0], "--help"], capture_output=True, text=True).stdout
        )

    def tests(self, threads: int, *flags: object) -> list[float]:
        """With the peer's own warm-up, without which ik_llama.cpp's first token can take seconds."""
        text = call(*self.command, "-t", threads, "-r", 1, "-o", "json", *flags)
        return [test["avg_ts"] for test in json.loads(text[text.index("[\n") :])]

    def bench(self, threads: int, prompt: int, new: int) -> tuple[float, float]:
        _, prefill, decode = self.tests(threads, "-p", f"{WARM_UP},{prompt}", "-n", new)
        return prefill, decode

    def at_depth(self, threads: int, depth: int, new: int) -> float:
        flags = ["-n", new, "-d", depth] if self.is_mainline() else ["-n", 0, "-gp", f"{depth},{new}"]
        return self.tests(threads, "-p", 0, *flags)[0]

    def batched(self, threads: int, prompt: int, new: int, requests: int) -> float:
        """From llama-batched-bench's table, which a fork prints in its log."""
        sizes = ["-c", 4096, "-npp", prompt, "-ntg", new, "-npl", requests]
        text = call(*self.command, "-t", threads, *sizes, with_log=True)
        rows = [
            [cell.strip() for cell in line.split("|")] for line in text.splitlines() if line.startswith("|")
        ]
        return float(rows[-1][rows[0].index("S_TG t/s")])

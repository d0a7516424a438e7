#!/usr/bin/env python3
"""Measures the memory and the speed of loading, on the checkpoints that bench/load_models.py writes.

  mistral  a Mistral-7B shape in bf16 loads as int8 and answers within 9 GiB
  cache    a narrow model, where the KV cache and the work count for much
  bloom    a BLOOM-176B layer in DeepSpeed's int8 gives the same answer on 16 ranks as on 1
  deepseek, qwen  the layers that bench/published_models.py writes there do so too, as they are stored
  torch    a torch file over 4 GiB gives the same answer as safetensors files
  reshard  ten of its layers are saved as int8, and the memory that takes
  speed    loading 4.5 GiB as stored, beside plain reading of the same files

Example: bench/load.py /scratch/load mistral speed
"""

import argparse
import json
import mmap
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from engines import measure

MIB, GIB = 1 << 20, 1 << 30
THREADS = len(os.sched_getaffinity(0))


class Bench:
    def __init__(self, programs: Path, models: Path, rounds: int) -> None:
        self.programs, self.models, self.rounds = programs, models, rounds

    def call(self, *words: object) -> tuple[str, int]:
        """What llm-cluster prints, and the peak resident bytes of the largest process under it."""
        printed, _, peak = measure([str(word) for word in (self.programs / "llm-cluster", *words, "--quiet")])
        return printed, peak

    def answer(self, name: str | Path, *flags: object, tokens: int = 32, scores: bool = False) -> Any:
        """Fills a KV cache of `tokens`, and prints the largest rank's memory beside the plan's.

        The plan allows for scoring a prompt, whose logits take much room with a large vocabulary."""
        settings = [self.models / name, *flags, "--device", "cpu", "--json"]
        settings += ["--kv-tokens", tokens, "--max-batch-tokens", min(tokens, 512)]
        ranks = json.loads(self.call("plan", *settings)[0])["ranks"]
        planned = max(
            sum(rank.get(f"{use}_bytes", 0) for use in ("weight", "kv", "state", "work")) for rank in ranks
        )
        weights = max(rank["weight_bytes"] for rank in ranks)
        prompt = ",".join(str(3 + i % 400) for i in range(tokens - 4))
        request = ["--prompt-ids", prompt, "--max-tokens", 4, "--ignore-eos", *["--prompt-logprobs"] * scores]
        printed, peak = self.call("run", *settings, *request, "--speculate", "off")
        print(
            f"{name} {' '.join(map(str, flags))}: weights {weights / MIB:.0f} MiB, "
            f"planned {planned / MIB:.0f} MiB, peak {peak / MIB:.0f} MiB ({peak / planned - 1:+.1%})",
            flush=True,
        )
        return json.loads(printed)

    def cache(self) -> None:
        self.answer("narrow", tokens=4096)

    def mistral(self) -> None:
        self.answer("mistral-7b", "--dtype", "int8", "--memory", "9G")

    def bloom(self) -> None:
        require_same(self.answer("bloom-layer", "-n", 16), self.answer("bloom-layer", "-n", 1))

    def published(self, name: str) -> None:
        """With one request, whose recurrent state is all that the plan then counts."""
        answers = [
            self.answer(name, "-n", ranks, "--max-requests", 1, tokens=128, scores=True) for ranks in (16, 1)
        ]
        require_same(*answers)

    def deepseek(self) -> None:
        self.published("deepseek")

    def qwen(self) -> None:
        self.published("qwen")

    def torch(self) -> None:
        size = (self.models / "short-torch" / "pytorch_model.bin").stat().st_size
        print(f"pytorch_model.bin is {size / GIB:.2f} GiB")
        require_same(self.answer("short-torch", "-n", 2), self.answer("short", "-n", 1))

    def reshard(self) -> None:
        with tempfile.TemporaryDirectory(dir=self.models) as out:
            _, peak = self.call("reshard", self.models / "short", out, "--tp", 4, "--dtype", "int8")
        print(f"reshard short --tp 4 --dtype int8: peak {peak / MIB:.0f} MiB")

    def load_seconds(self, folder: Path) -> float:
        """Of one rank on all cores, between the lines that it logs before and after."""
        with tempfile.TemporaryDirectory() as scratch:
            command = [str(self.programs / "llm-worker"), str(folder), "--device", "cpu"]
            command += ["--threads", str(THREADS), "--coordinator", f"ipc://{scratch}/none"]
            environment = os.environ | {"OMPI_MCA_ess_singleton_isolated": "1", "OMPI_MCA_pml": "ob1"}
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as worker:
                start, line = 0.0, ""
                for line in worker.stderr or []:
                    if " loading " in line:
                        start = time.monotonic()
                    elif " ready after " in line:
                        seconds = time.monotonic() - start
                        worker.terminate()
                        return seconds
        sys.exit(f"the worker failed: {line}")

    def speed(self) -> None:
        for name in ("short", "short-saved"):
            folder = self.models / name
            if not (folder / "shards.json").exists() and name == "short-saved":
                self.call("reshard", self.models / "short", folder, "--tp", 2)
            files = sorted(folder.glob("*.safetensors"))
            ways: dict[str, Callable[[], float]] = {
                "read and discard": partial(read_seconds, files, keep=False),
                "read into memory": partial(read_seconds, files, keep=True),
                "load": partial(self.load_seconds, folder),
            }
            for cold in (True, False):
                times: dict[str, list[float]] = {way: [] for way in ways}
                for way in list(ways) * (1 if cold else self.rounds):
                    if cold:
                        evict(files)
                    times[way].append(ways[way]())
                size = sum(file.stat().st_size for file in files)
                rates = [f"{way} {size / statistics.median(found) / GIB:.2f}" for way, found in times.items()]
                print(f"{name}, {'disk' if cold else 'page cache'}, GiB/s: {', '.join(rates)}", flush=True)


def require_same(answer: Any, expected: Any) -> None:
    if answer != expected:
        sys.exit(f"the answers differ: {answer} and {expected}")
    print(f"the same answer: {answer['token_ids']}, {answer['logprobs']}")


def evict(files: list[Path]) -> None:
    for path in files:
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_file(path: Path, keep: bool) -> mmap.mmap:
    """Into new memory in huge pages, as a rank's is, or else through one small buffer."""
    memory = mmap.mmap(-1, path.stat().st_size if keep else MIB, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    with open(path, "rb", buffering=0) as file, memoryview(memory) as view:
        done = 0
        while count := file.readinto(view[done:] if keep else view):
            done += count
    return memory


def read_seconds(files: list[Path], keep: bool) -> float:
    start = time.monotonic()
    with ThreadPoolExecutor(THREADS) as pool:
        held = list(pool.map(partial(read_file, keep=keep), files))
    seconds = time.monotonic() - start
    held.clear()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument(
        "cases",
        nargs="+",
        choices=["mistral", "cache", "bloom", "deepseek", "qwen", "torch", "reshard", "speed"],
    )
    parser.add_argument(
        "--programs", type=Path, default=Path(__file__).resolve().parents[1] / "build" / "bin"
    )
    parser.add_argument("--rounds", type=int, default=3, help="from the page cache; the median counts")
    arguments = parser.parse_args()
    bench = Bench(arguments.programs, arguments.models, arguments.rounds)
    for case in arguments.cases:
        getattr(bench, case)()


if __name__ == "__main__":
    main()

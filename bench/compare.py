#!/usr/bin/env python3
"""Measures the machine's limits, and then llm-cluster beside its peers, in interleaved rounds.

  int8, fp16, int4  prefill and decode. A peer's command is llama-bench's, with its model
  fp8               the same, if it is asked for
  a --stored NAME   a checkpoint as it is stored, beside the peers of that case, or else beside MODEL in int4
  depth             decode after a long prompt, beside the peers of int8
  length            speed and memory at ten times --depth, beside those at --depth, if it is asked for
  batch             decode of 16 requests. A peer's command is llama-batched-bench's
  tensor, pipeline  two ranks of one thread, beside one rank. --hostfile adds two hosts
  crowd             the same tensor ranks with 64 requests, on a model with a large vocabulary
  transports        64 requests on two ranks, without single copy and over TCP, beside with it
  overhead          sampling, scheduling and messaging, as a share of a step
  growth            ten times the requests and the context, on models/tiny
  start             sixteen ranks, beside one

Speeds are tokens a second, without speculation. The model has layers that are alike, with gates.
The peers are neither fetched nor built.

Example: bench/compare.py MODEL --cases int8 --peer llama.cpp int8 '/opt/llama-bench -m q8_0.gguf -fa 1'
"""

import argparse
import json
import shlex
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import median

from engines import OURS, TRANSPORTS, Ours, Peer
from report import Row, chart, table
from rounds import ROOT, make_parser, processor, run_rounds

DTYPES = ["int8", "fp16", "int4", "fp8"]
CASES = [
    *DTYPES,
    "depth",
    "length",
    "batch",
    "tensor",
    "pipeline",
    "crowd",
    "transports",
    "overhead",
    "growth",
    "start",
]
SHORT = 8  # tokens of a prompt that is only there to be continued


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.ours = Ours(options.build, options.model, options.threads, cpu_isa=options.cpu_isa)
        self.tiny = replace(self.ours, model=ROOT / "models" / "tiny")
        self.peers = [Peer(name, case, shlex.split(command)) for name, case, command in options.peer]
        self.limits: dict[str, float] = {}
        self.all_limits: list[dict[str, float]] = []
        self.rows: dict[str, Row] = defaultdict(Row)

    def measure_limits(self) -> None:
        """A shared machine's limits drift, so each share is of those measured just before."""
        measured = self.ours.tool("limits", self.options.threads, self.options.cpu_isa)
        self.limits = {name: value for name, value in measured.items() if name != "isa"}
        self.all_limits.append(self.limits)

    def peers_of(self, case: str) -> list[Peer]:
        return [peer for peer in self.peers if peer.case == case]

    def dtype(self, dtype: str) -> None:
        """We decode after the prompt, and a peer from an empty context."""
        sizes = self.options.prompt_tokens, self.options.new_tokens
        self.measure_limits()
        speeds = {OURS: self.ours.bench(*sizes, dtype=dtype)}
        speeds |= {peer.name: peer.bench(self.options.threads, *sizes) for peer in self.peers_of(dtype)}
        work = self.ours.work_of_a_token(dtype, sizes[0])
        limits = (
            self.limits[f"{'int8' if dtype.startswith('int') else 'fp32'}_gop_per_s"],
            self.limits["read_gb_per_s"],
        )
        for i, phase in enumerate(["prefill", "decode"]):
            row = self.rows[f"{dtype} {phase}"]
            row.shares.append(speeds[OURS][i] * work[i] / limits[i] / 1e9)
            for engine, speed in speeds.items():
                row.add(engine, speed[i])

    def stored(self, name: str) -> None:
        sizes = self.options.prompt_tokens, self.options.new_tokens
        speeds = {OURS: replace(self.ours, model=self.options.stored[name]).bench(*sizes, dtype="auto")}
        speeds |= {peer.name: peer.bench(self.options.threads, *sizes) for peer in self.peers_of(name)}
        if not self.peers_of(name):
            speeds["int4"] = self.ours.bench(*sizes, dtype="int4")
        for engine, speed in speeds.items():
            self.add_phases(name, engine, speed)

    def run(self, case: str) -> None:
        if case in self.options.stored:
            self.stored(case)
        elif case in DTYPES:
            self.dtype(case)
        else:
            getattr(self, case)()

    def depth(self) -> None:
        depth, new = self.options.depth, self.options.new_tokens
        row = self.rows[f"int8 decode at {depth:,}"]
        self.measure_limits()
        speed = self.ours.bench(depth, new)[1]
        row.add(OURS, speed)
        row.shares.append(
            speed * self.ours.work_of_a_token("int8", 0)[1] / self.limits["read_gb_per_s"] / 1e9
        )
        for peer in self.peers_of("int8"):
            row.add(peer.name, peer.at_depth(self.options.threads, depth, new))

    def length(self) -> None:
        for engine, length in (("a tenth of it", self.options.depth), (OURS, 10 * self.options.depth)):
            for name, value in self.ours.at_length(length, self.options.new_tokens).items():
                self.rows[f"{10 * self.options.depth:,} tokens, {name}"].add(engine, value)

    def batch(self) -> None:
        row, new = self.rows["int8 decode, 16 requests"], max(self.options.new_tokens // 4, 2)
        row.add(OURS, self.ours.bench(SHORT, new, concurrency=16)[1])
        for peer in self.peers_of("batch"):
            row.add(peer.name, peer.batched(self.options.threads, SHORT, new, 16))

    def tensor(self) -> None:
        sizes = self.options.prompt_tokens // 4, self.options.new_tokens
        one = self.ours.bench(*sizes, threads=2)
        two = self.ours.bench(*sizes, threads=1, tp=2)
        pairs = {"prefill": (two[0], one[0]), "decode": (two[1], one[1])}
        if self.options.hostfile:
            apart = self.ours.bench(*sizes, threads=1, tp=2, hostfile=self.options.hostfile)
            pairs["decode on two hosts"] = apart[1], one[1]
        for name, (ours, base) in pairs.items():
            self.rows[f"2 tensor ranks, {name}"].add(OURS, ours)
            self.rows[f"2 tensor ranks, {name}"].add("1 rank of 2 threads", base)

    def pipeline(self) -> None:
        """Virtual cores may slow each other, so two ranks that share no work show what two can gain."""
        alone = "1 rank of 1 thread"

        def decode(requests: int, stages: int = 1) -> float:
            new = max(self.options.new_tokens // 8, 2)
            return self.ours.bench(1, new, threads=1, pp=stages, concurrency=requests)[1]

        for engine, stages in ((OURS, 2), (alone, 1)):
            prefill = self.ours.bench(self.options.prompt_tokens, 1, threads=1, pp=stages)[0]
            self.rows["2 stages, prefill"].add(engine, prefill)
        staged, single = decode(64, stages=2), decode(64)
        with ThreadPoolExecutor() as pool:
            separate = sum(pool.map(decode, [32, 32]))
        for name, speed in {"2 stages": staged, "2 separate ranks": separate}.items():
            self.rows[f"{name}, 64 requests"].add(OURS, speed)
            self.rows[f"{name}, 64 requests"].add(alone, single)

    def add_phases(self, name: str, engine: str, speeds: tuple[float, float]) -> None:
        for phase, speed in zip(("prefill", "decode"), speeds, strict=True):
            self.rows[f"{name}, {phase}"].add(engine, speed)

    def crowd(self) -> None:
        layouts = {"1 rank of 2 threads": {"threads": 2}, OURS: {"threads": 1, "tp": 2}}
        for engine, layout in layouts.items():
            speeds = self.ours.bench(SHORT, SHORT, concurrency=64, **layout)
            self.add_phases("2 tensor ranks, 64 requests", engine, speeds)

    def transports(self) -> None:
        for name, layout in {"2 tensor ranks": {"tp": 2}, "2 stages": {"pp": 2}}.items():
            speeds = {
                way: replace(self.ours, transport=way).bench(SHORT, 3, concurrency=64, threads=1, **layout)
                for way in TRANSPORTS
            }
            if hostfile := self.options.hostfile:
                apart = self.ours.bench(SHORT, 3, concurrency=64, threads=1, hostfile=hostfile, **layout)
                speeds["two hosts"] = apart
            base = speeds.pop(self.ours.transport)
            for way, speed in speeds.items():
                self.add_phases(f"{name}, {way}", OURS, speed)
                self.add_phases(f"{name}, {way}", self.ours.transport, base)

    def overhead(self) -> None:
        """Whatever rank 0 does between two decode steps, and sampling as if the vocabulary were large."""
        with tempfile.NamedTemporaryFile() as file:
            self.ours.bench(SHORT, self.options.new_tokens, trace=file.name)
            steps = [event for event in json.load(file)["traceEvents"] if event["name"] == "compute"]
        steps = steps[1 - self.options.new_tokens :]
        seconds = (steps[-1]["ts"] - steps[0]["ts"]) / (len(steps) - 1) / 1e6
        between = seconds - sum(step["dur"] for step in steps[:-1]) / (len(steps) - 1) / 1e6
        for name, sampling in self.ours.tool("sample").items():
            self.rows[f"% of a step outside the model, {name}"].add(
                OURS, 100 * (between + sampling) / seconds
            )

    def growth(self) -> None:
        for name, small, large in [
            ("requests", (200, 4, 32), (2000, 4, 32)),
            ("context", (64, 4, 96), (64, 40, 960)),
        ]:
            for engine, sizes in (("a tenth of it", small), (OURS, large)):
                seconds, peak = self.tiny.cost(*sizes, kv_tokens=65536 if name == "context" else 4096)
                self.rows[f"10 times the {name}, seconds"].add(engine, seconds)
                self.rows[f"10 times the {name}, MiB"].add(engine, peak / 2**20)

    def start(self) -> None:
        for engine, ranks in ((OURS, 16), ("1 rank", 1)):
            seconds, _ = self.ours.cost(
                1, 1, 1, ranks=ranks, dtype="auto", threads=max(self.options.threads // ranks, 1)
            )
            self.rows["16 ranks to the first token and exit, seconds"].add(engine, seconds)
        self.rows["the same with next to no weights"].add(
            OURS, self.tiny.cost(1, 1, 1, ranks=16, threads=1)[0]
        )


def parse_options() -> argparse.Namespace:
    parser = make_parser(__doc__, threads=2, prompt_tokens=512, new_tokens=64, depth=2048, rounds=5)
    parser.add_argument("--peer", nargs=3, action="append", default=[], metavar=("NAME", "CASE", "COMMAND"))
    parser.add_argument("--stored", nargs=2, action="append", default=[], metavar=("NAME", "CHECKPOINT"))
    parser.add_argument("--cases", nargs="+", metavar="CASE")
    parser.add_argument("--hostfile", help="two hosts with a slot each")
    parser.add_argument("--cpu-isa", choices=["auto", "avx2"], default="auto", help="ours, and the limits'")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the rows that have peers, as SVG")
    options = parser.parse_args()
    if options.new_tokens < 3 or options.prompt_tokens < 17:
        parser.error("give 3 new tokens and 17 prompt tokens at least")
    options.stored = {name: Path(path) for name, path in options.stored}
    known = [*CASES, *options.stored]
    options.cases = options.cases or [case for case in known if case not in ("fp8", "length")]
    if len(set(known)) < len(known) or not set(options.cases) <= set(known):
        parser.error(f"a case is one of {', '.join(CASES)}, or another name that --stored gives")
    with_peers = [*DTYPES, "batch", *options.stored]
    if any(case not in with_peers or name == OURS for name, case, _ in options.peer):
        parser.error(f"a peer's case is one of {', '.join(with_peers)}, and its name is not {OURS}")
    return options


def main() -> None:
    options = parse_options()
    bench = Benchmark(options)
    bench.measure_limits()
    run_rounds(options, bench.run, limits=bench.all_limits, rows=bench.rows)
    limits = {name: median(each[name] for each in bench.all_limits) for name in bench.limits}
    print(f"{processor()}, {options.threads} threads: {json.dumps(limits)}\n\n{table(bench.rows)}")
    if options.chart:
        names = {peer.name for peer in bench.peers}
        compared = {name: row for name, row in bench.rows.items() if names & set(row.values)}
        options.chart.write_text(
            chart(compared, f"Tokens a second on {options.threads} cores of an {processor()}")
        )


if __name__ == "__main__":
    main()

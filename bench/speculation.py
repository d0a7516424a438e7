#!/usr/bin/env python3
"""Measures what speculation gains on the prompts in bench/prompts, and checks that it changes no answer.

  editing, extraction, open  one request at a time, on one rank, beside the peer
  crowd                      64 requests of the open prompts at once, with answers of --crowd-tokens
  stages                     editing, on two stages of one thread on two hosts. It needs root

The model runs in int8, and needs a chat template. --peer is llama-server's command, with its model, and each
--peer-lookup gives flags that make it speculate. The peer is neither fetched nor built.

Example: bench/speculation.py MODEL --peer 'llama-server -m q8_0.gguf' --peer-lookup='--spec-type ngram-mod'
"""

import argparse
import contextlib
import json
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from engines import OURS, Ours
from hosts import Hosts, two_hosts
from report import Row, markdown, spread
from rounds import make_parser, positive, processor, run_rounds
from servers import peer_server

CASES = ["editing", "extraction", "open", "crowd", "stages"]
CROWD = 64
ON, OFF = "on", "off"


@dataclass
class Run:
    """One pass over the prompts."""

    prefill: float
    decode: float
    overall: float
    tokens: int
    drafted: int
    accepted: int
    answers: str  # equal where they are


@dataclass
class Pair:
    """An engine's runs with a way to speculate, and those without, one of each a round."""

    on: list[Run] = field(default_factory=list)
    off: list[Run] = field(default_factory=list)

    def row(self, figure: str) -> Row:
        sides = {ON: self.on, OFF: self.off}
        return Row({side: [getattr(run, figure) for run in runs] for side, runs in sides.items()})

    def cells(self) -> list[str]:
        decode = self.row("decode")
        drafted, accepted = sum(run.drafted for run in self.on), sum(run.accepted for run in self.on)
        return [
            spread(decode.values[OFF]),
            spread(decode.values[ON]),
            f"{decode.ratio(OFF, of=ON):.2f}",
            f"{self.row('overall').ratio(OFF, of=ON):.2f}",
            f"{accepted / drafted:.0%} of {drafted // len(self.on):,}" if drafted else "no drafts",
            f"{median(run.prefill / run.decode for run in self.off):.1f}",
            "the same" if len({run.answers for run in self.on + self.off}) == 1 else "differ",
        ]


class Benchmark:
    def __init__(self, options: argparse.Namespace, hosts: Hosts | None) -> None:
        self.options, self.hosts = options, hosts
        self.ours = Ours(options.build, options.model, options.threads)
        self.pairs: dict[str, dict[str, Pair]] = defaultdict(lambda: defaultdict(Pair))  # by case and engine

    def prompts(self, name: str) -> list[dict[str, Any]]:
        lines = (self.options.prompts / f"{name}.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines[: self.options.first]]

    def run_ours(self, prompts: list[dict[str, Any]], **options: object) -> Run:
        result = self.ours.bench_lines(prompts, **options)
        return Run(
            prefill=result["prefill_tokens_per_s"],
            decode=result["decode_tokens_per_s"],
            overall=result["answer_tokens_per_s"],
            tokens=result["answer_tokens"],
            drafted=result["draft_tokens"],
            accepted=result["accepted_tokens"],
            answers=result["rounds"][0]["answers_hash"],
        )

    def compare_ours(self, case: str, prompts: list[dict[str, Any]], **options: object) -> None:
        drafters: dict[str, dict[str, object]] = {OURS: {}}
        if self.options.draft_model:
            drafters[f"{OURS} --draft-model"] = {"draft_model": self.options.draft_model}
        off = self.run_ours(prompts, speculate="off", **options)
        for engine, drafter in drafters.items():
            on = self.run_ours(prompts, speculate="auto", **options, **drafter)
            if on.answers != off.answers:
                sys.exit(f"{case}: {engine} gives other answers when it speculates")
            self.add(case, engine, on, off)

    def run_peer(self, prompts: list[dict[str, Any]], flags: str) -> Run:
        """By the peer's own clock, in a new server, whose lookup has not yet seen the answers."""
        with peer_server(f"{self.options.peer} {flags}", self.options.threads) as server:
            server.complete(16, 2)
            fixed = {"temperature": 0, "cache_prompt": False}
            answers = [server.post("/v1/chat/completions", prompt | fixed) for prompt in prompts]

        def total(key: str) -> Any:
            return sum(answer["timings"].get(key, 0) for answer in answers)

        tokens = total("predicted_n")
        return Run(
            prefill=1000 * total("prompt_n") / total("prompt_ms"),
            decode=1000 * (tokens - len(answers)) / total("predicted_ms"),
            overall=1000 * tokens / (total("prompt_ms") + total("predicted_ms")),
            tokens=tokens,
            drafted=total("draft_n"),
            accepted=total("draft_n_accepted"),
            answers=json.dumps([answer["choices"][0]["message"]["content"] for answer in answers]),
        )

    def compare_peer(self, case: str, prompts: list[dict[str, Any]]) -> None:
        off = self.run_peer(prompts, "")
        for flags in self.options.peer_lookup:
            self.add(case, f"llama.cpp {flags}", self.run_peer(prompts, flags), off)

    def add(self, case: str, engine: str, on: Run, off: Run) -> None:
        self.pairs[case][engine].on.append(on)
        self.pairs[case][engine].off.append(off)

    def run(self, case: str) -> None:
        if case == "crowd":
            fixed = {"max_tokens": self.options.crowd_tokens, "ignore_eos": True}
            self.compare_ours(case, [prompt | fixed for prompt in self.prompts("open")], concurrency=CROWD)
        elif case == "stages":
            assert self.hosts
            self.compare_ours(case, self.prompts("editing"), threads=1, pp=2, hostfile=self.hosts.hostfile)
        else:
            self.compare_ours(case, self.prompts(case))
            if self.options.peer:
                self.compare_peer(case, self.prompts(case))

    def table(self) -> str:
        head = ["", "Engine", "Decode, off", "Decode, on", "Gain", "Gain with the prompts' time", "Accepted"]
        head += ["Prefill over decode", "Answers"]
        rows = [
            [case, engine, *pair.cells()]
            for case, engines in self.pairs.items()
            for engine, pair in engines.items()
        ]
        return markdown(head, rows)


def parse_options() -> argparse.Namespace:
    parser = make_parser(__doc__, threads=2, crowd_tokens=32, rounds=5)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--prompts", type=Path, default=Path(__file__).parent / "prompts", metavar="FOLDER")
    parser.add_argument("--first", type=positive, metavar="N", help="only so many prompts of each file")
    parser.add_argument("--draft-model", type=Path, metavar="FOLDER", help="adds rows that use it too")
    parser.add_argument("--round-trip", type=float, default=1, metavar="MS", help="between hosts; default 1")
    parser.add_argument("--peer", metavar="COMMAND")
    parser.add_argument("--peer-lookup", action="append", default=[], metavar="FLAGS")
    options = parser.parse_args()
    if bool(options.peer) != bool(options.peer_lookup):
        parser.error("--peer and --peer-lookup go together")
    if options.crowd_tokens < 2:
        parser.error("--crowd-tokens is 2 at least")
    return options


def main() -> None:
    options = parse_options()
    needs_hosts = "stages" in options.cases
    with two_hosts(options.build, options.round_trip) if needs_hosts else contextlib.nullcontext() as hosts:
        bench = Benchmark(options, hosts)
        run_rounds(options, bench.run, pairs=bench.pairs)
        link = f", a round trip of {hosts.round_trip_ms():.2f} ms" if hosts else ""
    print(f"{processor()}, {options.threads} threads{link}. Tokens a second:\n\n{bench.table()}")


if __name__ == "__main__":
    main()

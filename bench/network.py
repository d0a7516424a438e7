#!/usr/bin/env python3
"""Measures speed and traffic across two hosts that are --round-trip apart, with a thread on each. Needs root.

  prefill  a prompt of --prompt-tokens
  decode   an answer of --new-tokens
  batch    16 answers at once, of a quarter as many

Each is run in int8 without speculation: on one host, as two tensor ranks, and as two stages. A --peer is
llama-server's command, with its model. In it {first} and {second} stand for the addresses of the two hosts'
--rpc-server. The peers are neither fetched nor built.

Example: bench/network.py MODEL --rpc-server rpc-server --peer RPC 'llama-server -m q8_0.gguf --rpc {second}'
"""

import argparse
import contextlib
import shlex
import socket
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from engines import OURS, Ours
from hosts import FIRST, SECOND, Hosts, two_hosts
from report import Row, markdown, spread
from rounds import make_parser, processor, run_rounds
from servers import Server, our_server, peer_server, running

CASES = ["prefill", "decode", "batch"]
BATCH = 16
RPC_PORT = 50052


def is_listening(address: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


class Benchmark:
    """All the servers stay up, so that no round counts the bytes of a start. Idle ones send next to none."""

    def __init__(self, options: argparse.Namespace, hosts: Hosts, stack: contextlib.ExitStack) -> None:
        self.options, self.hosts, self.stack = options, hosts, stack
        self.speeds: dict[str, Row] = defaultdict(Row)
        self.traffic: dict[str, Row] = defaultdict(Row)
        self.servers: dict[str, Server] = {}

    def start_ours(self) -> None:
        ours = Ours(self.options.build, self.options.model, threads=1)
        apart = {"hostfile": self.hosts.hostfile}
        layouts: dict[str, dict[str, object]] = {
            "one host": {},
            "2 tensor ranks": {"tp": 2, **apart},
            "2 stages": {"pp": 2, **apart},
        }
        for name, layout in layouts.items():
            self.servers[f"{OURS}, {name}"] = self.stack.enter_context(our_server(ours, **layout))

    def start_peer(self, name: str, command: str) -> None:
        """An RPC server takes one client, so each peer has its own."""
        port = RPC_PORT + len(self.servers)
        for mark, address, enter in (("{first}", FIRST, []), ("{second}", SECOND, self.hosts.on_second)):
            if mark in command:
                rpc = shlex.split(f"{self.options.rpc_server} -H {address} -p {port} -t 1")
                self.stack.enter_context(running([*enter, *rpc], partial(is_listening, address, port)))
                command = command.replace(mark, f"{address}:{port}")
        requests = BATCH if "batch" in self.options.cases else 1
        self.servers[name] = self.stack.enter_context(peer_server(command, 1, requests))

    def run(self, case: str) -> None:
        """After a prompt of one token, every token of an answer costs one step of decode."""
        requests, prompt, new = {
            "prefill": (1, self.options.prompt_tokens, 1),
            "decode": (1, 1, self.options.new_tokens),
            "batch": (BATCH, 1, max(self.options.new_tokens // 4, 1)),
        }[case]
        tokens = requests * prompt * new
        for name, server in self.servers.items():
            with ThreadPoolExecutor(requests) as pool:
                if case != "prefill":  # The peer sends its graph again when the batch's shape changes.
                    list(pool.map(server.complete, [prompt] * requests, [2] * requests))
                bytes_before, start = self.hosts.settled_bytes(), time.monotonic()
                list(pool.map(server.complete, [prompt] * requests, [new] * requests))
                self.speeds[case].add(name, tokens / (time.monotonic() - start))
                self.traffic[case].add(name, (self.hosts.settled_bytes() - bytes_before) / tokens)

    def table(self) -> str:
        cases = self.options.cases
        head = [f"{case}, {unit}" for case in cases for unit in ("tokens a second", "bytes a token")]
        rows = [[name] for name in self.servers]
        for row in rows:
            for case in cases:
                speeds, traffic = self.speeds[case].values[row[0]], self.traffic[case].values[row[0]]
                row += [spread(speeds), f"{median(traffic):,.0f}"]
        return markdown(["", *head], rows)


def parse_options() -> argparse.Namespace:
    parser = make_parser(__doc__, prompt_tokens=256, new_tokens=64, rounds=5)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--round-trip", type=float, default=1, metavar="MS", help="default 1")
    parser.add_argument("--peer", nargs=2, action="append", default=[], metavar=("NAME", "COMMAND"))
    parser.add_argument("--rpc-server", default="rpc-server", metavar="COMMAND")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    with two_hosts(options.build, options.round_trip) as hosts, contextlib.ExitStack() as stack:
        bench = Benchmark(options, hosts, stack)
        bench.start_ours()
        for name, command in options.peer:
            bench.start_peer(name, command)
        for server in bench.servers.values():
            server.complete(16, 2)
        run_rounds(options, bench.run, speeds=bench.speeds, traffic=bench.traffic)
        print(f"{processor()}, a round trip of {hosts.round_trip_ms():.2f} ms:\n\n{bench.table()}")


if __name__ == "__main__":
    main()

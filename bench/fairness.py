#!/usr/bin/env python3
"""Measures how long a short request waits for its first token beside other work, in seconds and in steps.

  idle    beside nothing
  prompt  beside one prompt of --prompt-tokens
  batch   beside another client's --requests, whose answers have 8 to 32 tokens

A round is one short request. Those beside other work are spread over --seconds, or stop when the work does.
The steps are counted in the replica's trace, and include the one under way and the request's own.

Example: bench/fairness.py MODEL --rounds 10
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from engines import OURS, Ours, input_file
from report import markdown
from rounds import make_parser, processor
from servers import Server, free_port, our_server, random_ids

CASES = ["idle", "prompt", "batch"]
SHORT = 8

Span = tuple[float, float]  # when something began and ended, in seconds


def ask(server: Server) -> Span:
    start = time.monotonic()
    server.complete(SHORT, 1)
    return start, time.monotonic()


def other_work(options: argparse.Namespace, case: str) -> list[dict[str, object]]:
    if case == "prompt":
        return [{"prompt_ids": random_ids(options.prompt_tokens), "max_tokens": 1}]
    return [{"prompt_ids": random_ids(32), "max_tokens": 8 + i % 25} for i in range(options.requests)]


def ask_beside(options: argparse.Namespace, case: str, server: Server, coordinator: str) -> list[Span]:
    command = [options.build / "bin" / OURS, "generate", f"--coordinator={coordinator}", "--ignore-eos"]
    waits = []
    with (
        input_file(other_work(options, case)) as name,
        subprocess.Popen([*command, f"--input={name}"], stdout=subprocess.DEVNULL) as other,
    ):
        for _ in range(options.rounds):
            time.sleep(options.seconds / options.rounds)
            if other.poll() is not None:
                break
            waits.append(ask(server))
        if other.poll() or not waits:
            sys.exit(f"the {case} failed, or was over before the first short request. Lower --seconds")
        other.terminate()
    ask(server)  # This outlasts a long step, in which a replica would be killed before it wrote its trace.
    return waits


def read_steps(trace: Path, first_answer: float) -> list[Span]:
    """On our clock, which is set by the first short request: it was alone, and took one step."""
    events = [event for event in json.loads(trace.read_text())["traceEvents"] if event["name"] == "compute"]
    first = next(event for event in events if event["args"]["rows"] == SHORT)
    offset = first_answer - (first["ts"] + first["dur"]) / 1e6
    return [(offset + event["ts"] / 1e6, offset + (event["ts"] + event["dur"]) / 1e6) for event in events]


def count_steps(steps: list[Span], wait: Span) -> int:
    """The step after the answer's begins before the answer arrives, so a step's middle decides."""
    return sum(end > wait[0] and (begin + end) / 2 < wait[1] for begin, end in steps)


def main() -> None:
    parser = make_parser(__doc__, threads=2, prompt_tokens=8000, requests=2000, rounds=10)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--seconds", type=float, default=10, help="default 10")
    options = parser.parse_args()
    ours = Ours(options.build, options.model, options.threads)
    figures: dict[str, dict[str, list[float]]] = defaultdict(dict)
    for case in options.cases:
        coordinator = f"127.0.0.1:{free_port()}"
        with tempfile.NamedTemporaryFile() as trace:
            with our_server(ours, coordinator=coordinator, trace=trace.name) as server:
                _, first_answer = ask(server)
                if case == "idle":
                    waits = [ask(server) for _ in range(options.rounds)]
                else:
                    waits = ask_beside(options, case, server, coordinator)
            steps = read_steps(Path(trace.name), first_answer)
        figures[case]["seconds"] = [end - start for start, end in waits]
        figures[case]["steps"] = [count_steps(steps, wait) for wait in waits]
    if options.json:
        options.json.write_text(json.dumps({"processor": processor(), "waits": figures}) + "\n")
    head = ["Beside", "Short requests", "Seconds, median", "and longest", "Steps, median", "and most"]
    rows = [
        [case, str(len(waits["steps"]))]
        + [f"{pick(values):.3g}" for values in waits.values() for pick in (median, max)]
        for case, waits in figures.items()
    ]
    print(f"{processor()}, {options.threads} threads:\n\n{markdown(head, rows)}")


if __name__ == "__main__":
    main()

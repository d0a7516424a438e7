#!/usr/bin/env python3
"""Measures llm-cluster beside llama-bench programs, in interleaved rounds on the same cores.

Example: bench/compare.py MODEL --dtype int8 --peer 'llama.cpp=/opt/llama-bench -m model-q8_0.gguf'
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

OURS = "llm-cluster"


@dataclass
class Speed:
    """Tokens a second."""

    prefill: float
    decode: float


def run_json(command: list[str]) -> Any:
    try:
        return json.loads(subprocess.run(command, check=True, capture_output=True, text=True).stdout)
    except subprocess.CalledProcessError as failure:
        sys.exit(f"{shlex.join(command)} failed:\n{failure.stderr}")
    except (OSError, ValueError) as failure:
        sys.exit(f"{shlex.join(command)}: {failure}")


def measure_ours(options: argparse.Namespace) -> Speed:
    command = [options.program, "bench", options.model, "--json", "--repeat=1", "--device=cpu"]
    for name in ("dtype", "cpu_isa", "threads", "prompt_tokens", "new_tokens"):
        command.append(f"--{name.replace('_', '-')}={getattr(options, name)}")
    result = run_json(command)
    return Speed(result["prefill_tokens_per_s"], result["decode_tokens_per_s"])


def measure_peer(command: list[str], options: argparse.Namespace) -> Speed:
    sizes = ["-t", str(options.threads), "-p", str(options.prompt_tokens), "-n", str(options.new_tokens)]
    tests = run_json([*command, *sizes, "-r", "1", "-o", "json"])
    speeds = {bool(test["n_prompt"]): test["avg_ts"] for test in tests}
    return Speed(prefill=speeds[True], decode=speeds[False])


def summarize(rounds: list[dict[str, Speed]], engine: str, phase: str) -> str:
    """A ratio is the median of each round's own, so that a slow spell of the machine cancels out."""
    speeds = [getattr(one[engine], phase) for one in rounds]
    ratio = statistics.median(getattr(one[OURS], phase) / getattr(one[engine], phase) for one in rounds)
    cell = f"{statistics.median(speeds):.1f} ({min(speeds):.1f} to {max(speeds):.1f})"
    return f"{cell} | " + ("" if engine == OURS else f"{ratio:.2f}")


def parse_peer(text: str) -> tuple[str, list[str]]:
    name, _, command = text.partition("=")
    if not command or name == OURS:
        raise argparse.ArgumentTypeError("give NAME=COMMAND")
    return name, shlex.split(command)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="a model folder")
    parser.add_argument("--peer", type=parse_peer, action="append", default=[], metavar="NAME=COMMAND")
    parser.add_argument("--program", default=str(Path(__file__).resolve().parents[1] / "build/bin" / OURS))
    parser.add_argument("--dtype", default="int8")
    parser.add_argument("--cpu-isa", default="auto")
    for name, default in {"threads": 2, "prompt-tokens": 512, "new-tokens": 64, "rounds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default {default}")
    parser.add_argument("--json", action="store_true", help="print every round instead of the table")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")

    rounds = []
    for number in range(options.rounds):
        print(f"round {number + 1} of {options.rounds}", file=sys.stderr)
        speeds = {OURS: measure_ours(options)}
        rounds.append(speeds | {name: measure_peer(command, options) for name, command in options.peer})

    if options.json:
        print(json.dumps(rounds, default=asdict))
        return
    print(
        "| Engine | Prefill, tokens/s | Ours over it | Decode, tokens/s | Ours over it |\n" + "|---" * 5 + "|"
    )
    for engine in rounds[0]:
        print(
            f"| {engine} | {summarize(rounds, engine, 'prefill')} | {summarize(rounds, engine, 'decode')} |"
        )


if __name__ == "__main__":
    main()

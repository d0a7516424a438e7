"""What the benchmarks that run in interleaved rounds share: their options, and the loop."""

import argparse
import json
import re
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("give 1 at least")
    return int(text)


def make_parser(description: str, **counts: int) -> argparse.ArgumentParser:
    """`counts` are options that take a positive number, with their defaults. One is `rounds`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    for name, default in counts.items():
        flag = "--" + name.replace("_", "-")
        parser.add_argument(flag, type=positive, default=default, metavar="N", help=f"default {default}")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every round's figures")
    return parser


def processor() -> str:
    return str(re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0])


def run_rounds(options: argparse.Namespace, run: Callable[[str], None], **figures: object) -> None:
    """Runs each of `options.cases` in each round. `figures` grow meanwhile, and are saved after each."""
    for number in range(options.rounds):
        for case in options.cases:
            print(f"round {number + 1} of {options.rounds}: {case}", file=sys.stderr)
            run(case)
        if options.json:
            options.json.write_text(json.dumps({"processor": processor(), **figures}, default=asdict) + "\n")

"""What the parts that are written in Python share: the agenda that gpu-check hands them, and its results."""

from __future__ import annotations

import argparse
import fcntl
import json
import math
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from random_model import Shape

PASSED, FAILED, SKIPPED, NO_SUCH_CASE = 0, 1, 77, 78  # as in children.h


class Skip(Exception):
    """Says why a case, or a whole part, cannot run on this host."""


@dataclass
class Part:
    name: str
    check: Path  # the program that started this
    run: str
    gpus: int
    layers: int  # 0 for no limit
    seconds: float
    output: Path | None
    programs: Path | None
    small: bool
    simulated: bool
    lists: bool
    filters: list[str]
    began: float = field(default_factory=time.monotonic)
    statuses: set[str] = field(default_factory=set)

    def wanted(self, cases: list[str]) -> list[str]:
        """Those that have all the words of some filter."""

        def has_words(case: str, words: str) -> bool:
            return all(re.search(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", case) for word in words.split())

        return [case for case in cases if any(has_words(case, words) for words in self.filters or [""])]

    def need_time(self, seconds: float) -> None:
        if time.monotonic() - self.began + seconds > self.seconds:
            raise Skip("too little time is left. Run it with --only")

    def shape(self) -> Shape:
        """Llama-3-8B's, or a toy. It needs numpy."""
        from random_model import SHAPES

        shape = SHAPES["8b"]
        if self.small:
            shape = replace(shape, layers=2, hidden=64, heads=4, kv_heads=2, mlp=256, vocabulary=256)
        return replace(shape, layers=min(shape.layers, self.layers or shape.layers))

    def save(self, case: str, status: str, **fields: object) -> None:
        """Adds to the array as results.c does, and leaves the text before it alone."""
        self.statuses.add(status)
        if not self.output:
            return
        result = {"run": self.run, "part": self.name, "case": case, "status": status} | {
            key: None if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in fields.items()
        }
        with self.output.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            before = file.read().rstrip().removesuffix(b"]").rstrip()
            file.seek(len(before))
            file.write(b"," * before.endswith(b"}") + f"\n{json.dumps(result)}\n]\n".encode())
            file.truncate()

    def skip(self, case: str, reason: object) -> None:
        print(f"skipped: {case}: {reason}")
        self.save(case, "skipped", reason=str(reason))

    def fail(self, case: str, reason: object, **fields: object) -> None:
        print(f"FAILED: {case}: {reason}")
        self.save(case, "failed", reason=str(reason), **fields)

    def latest_times(self, part: str) -> dict[str, float]:
        """Of another part's cases, from this run or from an earlier one."""
        results: list[dict[str, Any]] = json.loads(self.output.read_bytes()) if self.output else []
        runs = {each["run"] for each in results if each.get("simulated") == self.simulated}
        own = (each for each in results if each["run"] in runs and each["part"] == part)
        return {each["case"]: each["seconds"] for each in own if "seconds" in each}


def run_part(
    name: str, list_cases: Callable[[Part], list[str]], run: Callable[[Part, list[str]], None]
) -> None:
    parser = argparse.ArgumentParser(description=f"Run this as `gpu-check {name}`.")
    parser.add_argument("--check", type=Path, required=True)
    parser.add_argument("--run", required=True)
    parser.add_argument("--gpus", type=int, required=True)
    parser.add_argument("--layers", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=math.inf)
    parser.add_argument("--output", type=Path)
    parser.add_argument("--programs", type=Path)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--simulated", action="store_true")
    parser.add_argument("--list", dest="lists", action="store_true")
    parser.add_argument("--only", dest="filters", action="append", default=[])
    part = Part(name, **vars(parser.parse_args()))
    cases = part.wanted(list_cases(part))
    if not cases:
        sys.exit(NO_SUCH_CASE)
    if part.lists:
        print(*(f"{case}\t{name}" for case in cases), sep="\n")
        sys.exit(PASSED)
    try:
        run(part, cases)
    except Skip as reason:
        part.skip(name, reason)
    sys.exit(FAILED if "failed" in part.statuses else PASSED if "ok" in part.statuses else SKIPPED)

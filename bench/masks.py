#!/usr/bin/env python3
"""Measures constrained output on MaskBench, beside llguidance if that is installed.

    bench/masks.py jsonschemabench/maskbench/data llama3/tokenizer.model

The tokenizer is a file of ranks for tiktoken, such as Llama 3's. Each instance is cut into tokens, and every
token must be in the mask before it, as must the end token after the last. A schema passes if it compiles and
all its instances are judged rightly. Each instance starts with nothing cached. A mask's time includes taking
the token and the call from Python.
"""

import argparse
import base64
import ctypes
import importlib
import importlib.util
import json
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

SPECIAL_TOKENS = 256
LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# From the best to the worst. A schema counts under the worst that befalls it.
OUTCOMES = ["passed", "refused", "failed", "wrongly rejected", "wrongly accepted"]


class GrammarError(Exception):
    pass


class Matcher(Protocol):
    def compile(self, schema: Any) -> None: ...

    def step(self, token: int) -> bool:
        """Makes a mask, and takes the token if it is allowed."""


class OurMatcher:
    def __init__(self, library: Path, encoding: Any, count: int) -> None:
        self.library = ctypes.CDLL(str(library.resolve()))
        self.library.masks_load.restype = self.library.masks_compile.restype = ctypes.c_bool
        self.library.masks_error.restype = ctypes.c_char_p
        tokens = [encoding.decode_single_token_bytes(token) for token in range(count)]
        sizes = (ctypes.c_int32 * count)(*map(len, tokens))
        if not self.library.masks_load(b"".join(tokens), sizes, count, SPECIAL_TOKENS):
            raise self.error()

    def error(self) -> GrammarError:
        return GrammarError(self.library.masks_error().decode(errors="replace"))

    def compile(self, schema: Any) -> None:
        description = json.dumps({"schema": schema}).encode()
        if not self.library.masks_compile(description, ctypes.c_size_t(len(description))):
            raise self.error()

    def step(self, token: int) -> bool:
        result: int = self.library.masks_step(token)
        if result < 0:
            raise self.error()
        return result == 1


class GuidanceMatcher:
    def __init__(self, encoding: Any, count: int) -> None:
        self.module = importlib.import_module("llguidance")
        adapter = importlib.import_module("llguidance.tiktoken")
        self.tokenizer = adapter.lltokenizer_from_encoding(encoding, eos_token=count)
        self.mask = (ctypes.c_uint32 * -(-encoding.n_vocab // 32))()
        self.place = ctypes.addressof(self.mask), ctypes.sizeof(self.mask)

    def compile(self, schema: Any) -> None:
        grammar = json.dumps({"grammars": [{"json_schema": schema}]})
        self.matcher = self.module.LLMatcher(self.tokenizer, grammar, log_level=0)
        if self.matcher.is_error():
            raise GrammarError(self.matcher.get_error())

    def step(self, token: int) -> bool:
        self.matcher.unsafe_compute_mask_ptr(*self.place)
        if self.mask[token // 32] >> token % 32 & 1:
            self.matcher.consume_token(token)
            return True
        if self.matcher.is_error():
            raise GrammarError(self.matcher.get_error())
        return False


@dataclass
class Result:
    """One matcher's result on one schema. Times are in nanoseconds."""

    outcome: str = "passed"
    reason: str = ""
    compile_time: int = 0
    mask_times: list[int] = field(default_factory=list)
    cpu_time: int = 0

    def note(self, outcome: str, reason: str) -> None:
        if OUTCOMES.index(outcome) > OUTCOMES.index(self.outcome):
            self.outcome, self.reason = outcome, reason


def follow(matcher: Matcher, tokens: list[int], result: Result) -> bool:
    cpu_start = time.thread_time_ns()
    try:
        for token in tokens:
            start = time.perf_counter_ns()
            allowed = matcher.step(token)
            result.mask_times.append(time.perf_counter_ns() - start)
            if not allowed:
                return False
        return True
    finally:
        result.cpu_time += time.thread_time_ns() - cpu_start


def run_schema(matcher: Matcher, schema: Any, instances: list[tuple[list[int], bool]]) -> Result:
    result = Result()
    try:
        start = time.perf_counter_ns()
        matcher.compile(schema)
        result.compile_time = time.perf_counter_ns() - start
    except GrammarError as error:
        return Result("refused", str(error))
    for index, (tokens, valid) in enumerate(instances):
        if index > 0:
            matcher.compile(schema)
        try:
            if follow(matcher, tokens, result) != valid:
                result.note("wrongly rejected" if valid else "wrongly accepted", f"instance {index}")
        except GrammarError as error:
            result.note("failed", str(error))
    return result


def spread(times: list[int], unit: float) -> str:
    times = sorted(times) or [0]
    figures = [sum(times) / len(times), times[len(times) // 2], times[len(times) * 99 // 100], times[-1]]
    return "mean {:.2f}, median {:.2f}, p99 {:.2f}, most {:.2f}".format(
        *(figure / unit for figure in figures)
    )


def report(name: str, results: list[Result], shared: list[bool]) -> None:
    counts = Counter(result.outcome for result in results)
    timed = [result for result, is_shared in zip(results, shared, strict=True) if is_shared]
    masks = [mask_time for result in timed for mask_time in result.mask_times]
    cpu_mean = sum(result.cpu_time for result in timed) / max(len(masks), 1)
    print(f"{name}: {counts['passed'] / len(results):.1%} of {len(results)} schemas pass")
    print("  " + ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES))
    print(f"  on the {len(timed)} schemas that all compile, with {len(masks)} masks:")
    print(f"  mask, µs: {spread(masks, 1e3)}; mean of CPU time {cpu_mean / 1e3:.2f}")
    print(f"  compile, ms: {spread([result.compile_time for result in timed], 1e6)}")


def read_encoding(path: Path) -> tuple[Any, int]:
    """The tokenizer, and the number of its tokens that are not special."""
    ranks = {
        base64.b64decode(text): int(rank) for text, rank in map(str.split, path.read_text().splitlines())
    }
    specials = {f"<|special_{index}|>": len(ranks) + index for index in range(SPECIAL_TOKENS)}
    tiktoken = importlib.import_module("tiktoken")
    encoding = tiktoken.Encoding(
        path.name, pat_str=LLAMA3_SPLIT, mergeable_ranks=ranks, special_tokens=specials
    )
    return encoding, len(ranks)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="MaskBench's folder of schemas, or one of its files")
    parser.add_argument("tokenizer", type=Path)
    parser.add_argument("--library", type=Path, default=Path("build/bench/bench-masks.so"))
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth schema")
    parser.add_argument("--indent", type=int, metavar="N", help="write instances on several lines")
    parser.add_argument("--alone", action="store_true", help="leave llguidance out")
    parser.add_argument("--details", action="store_true", help="print a line for each schema and engine")
    arguments = parser.parse_args()

    encoding, end = read_encoding(arguments.tokenizer)
    matchers: dict[str, Matcher] = {"llm-cluster": OurMatcher(arguments.library, encoding, end)}
    if not arguments.alone and importlib.util.find_spec("llguidance"):
        matchers["llguidance"] = GuidanceMatcher(encoding, end)
    paths = [arguments.data] if arguments.data.is_file() else sorted(arguments.data.glob("*.json"))
    if not paths:
        parser.error(f"{arguments.data} holds no schemas")
    results: dict[str, list[Result]] = {name: [] for name in matchers}
    for path in paths[:: arguments.every]:
        case = json.loads(path.read_text())
        instances = []
        for test in case.get("tests", []):
            text = json.dumps(test["data"], indent=arguments.indent, ensure_ascii=False)
            instances.append(([*encoding.encode_ordinary(text), end], test["valid"]))
        for name, matcher in matchers.items():
            result = run_schema(matcher, case["schema"], instances)
            results[name].append(result)
            if arguments.details:
                times = f"{result.compile_time // 1000}\t{result.cpu_time // 1000}\t{len(result.mask_times)}"
                print(f"{name}\t{path.name}\t{times}\t{result.outcome}\t{result.reason[:200]!r}")
    shared = [
        all(result.outcome != "refused" for result in row) for row in zip(*results.values(), strict=True)
    ]
    for name, column in results.items():
        report(name, column, shared)


if __name__ == "__main__":
    main()

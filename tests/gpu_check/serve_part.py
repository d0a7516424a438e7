"""The part `serve`: runs a random model through the coordinator, mpirun and llm-worker, as users do."""

from __future__ import annotations

import json
import math
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from part import Part, Skip, run_part

CASE_SECONDS = 60  # that one may take, with its loading
ENDING_SIGNALS = (signal.SIGALRM, signal.SIGHUP, signal.SIGINT, signal.SIGTERM)

# These bound the mean difference between log-probabilities. Beside the CPU backend's, it is this share of
# their spread for one layer, and grows as random errors do. Unrelated ones would differ by all of the spread.
TOLERANCE_SHARE = 0.02
# Beside transformers in fp32, we may be so many times as far off as it is in bf16, and a little more.
TOLERANCE_FACTOR, TOLERANCE_FLOOR = 2, 0.002


class Failure(Exception):
    pass


def list_cases(part: Part) -> list[str]:
    counts = sorted({1, max(part.gpus, 1)})
    many = 2 if part.small or part.simulated else 64
    speeds = [("bf16", 1), ("bf16", many), ("int8", 1), ("int4", 1)][: 1 if part.small else None]
    return [f"serve logprobs bf16 gpus={count}" for count in counts] + [
        f"serve speed {dtype} gpus={count} requests={requests}"
        for count in counts[: 1 if part.small else None]
        for dtype, requests in speeds
    ]


def find_cluster(part: Part) -> str:
    folders = (
        str(part.programs) if part.programs else f"{part.check.parents[1]}/bin:{os.environ.get('PATH', '')}"
    )
    found = shutil.which("llm-cluster", path=folders)
    if not found:
        raise Skip(
            f"there is no llm-cluster {f'in {part.programs}' if part.programs else 'on PATH'}. It needs Open "
            "MPI: build it with deploy/build.sh or unpack a bundle, and name its bin/ with --programs"
        )
    return found


def call(*words: object, stdin: str = "") -> subprocess.CompletedProcess[str]:
    """The user's own settings could send it to other hosts, or change what is measured."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("LLM_")}
    return subprocess.run(list(map(str, words)), input=stdin, capture_output=True, text=True, env=clean)


class Server:
    def __init__(self, part: Part, cluster: str, folder: Path) -> None:
        self.part, self.cluster, self.folder = part, cluster, folder
        self.is_brief = part.small or part.simulated

    def ask(self, command: str, device: str, ranks: int, *words: object, stdin: str = "") -> list[Any]:
        patience = ["--step-timeout=3600"] * self.part.simulated
        flags = ["--json", "--quiet", f"--device={device}", f"--ranks={ranks}", *patience, *words]
        ended = call(self.cluster, command, self.folder, *flags, stdin=stdin)
        if ended.returncode:
            message = ended.stderr.strip()[-1000:]
            raise (Skip if "does not fit" in message else Failure)(message)
        return [json.loads(line) for line in ended.stdout.splitlines()]

    def time_requests(self, case: str, dtype: str, gpus: int, requests: int) -> None:
        prompt, new, rounds = (12, 3, 1) if self.is_brief else (2048, 128, 3)
        sizes = [f"--prompt-tokens={prompt}", f"--new-tokens={new}", f"--concurrency={requests}"]
        room = [f"--max-context={prompt + new}", f"--max-requests={requests}"]
        (found,) = self.ask("bench", "cuda", gpus, f"--dtype={dtype}", f"--repeat={rounds}", *sizes, *room)
        figures = {key: found[key] for key in ("prefill_tokens_per_s", "decode_tokens_per_s", "ttft_ms")}
        print(
            "{}: {:.0f} tokens/s in prefill, {:.1f} in decode, the first after {:.0f} ms".format(
                case, *figures.values()
            )
        )
        self.part.save(case, "ok", prompt_tokens=prompt, new_tokens=new, **figures)

    def continue_texts(
        self, device: str, ranks: int, prompts: list[list[int]], new: int
    ) -> tuple[list[list[int]], list[float]]:
        """The texts, and the log-probability of each token but a text's first."""
        lines = "".join(json.dumps({"prompt_ids": prompt}) + "\n" for prompt in prompts)
        options = ["--input=-", f"--max-tokens={new}", "--ignore-eos", "--prompt-logprobs"]
        answers = self.ask(
            "run", device, ranks, *options, "--max-context=256", "--max-requests=2", stdin=lines
        )
        texts = [prompt + answer["token_ids"] for prompt, answer in zip(prompts, answers, strict=True)]
        return texts, [
            score for answer in answers for score in answer["prompt_logprobs"] + answer["logprobs"]
        ]

    def find_reference(self, texts: list[list[int]]) -> tuple[str, list[float], float]:
        """Its name, its log-probabilities, and how far from them ours may be."""
        try:
            import torch_peer

            peer = torch_peer.Peer(self.part)
            exact, rounded = peer.score_texts(self.folder, texts)
            peer.release()
            return "transformers", exact, TOLERANCE_FACTOR * distance(exact, rounded) + TOLERANCE_FLOOR
        except (ImportError, OSError, Skip) as reason:
            self.part.skip("the comparison with transformers", reason)
        scores = self.continue_texts("cpu", 1, texts, 0)[1]
        return (
            "the CPU backend",
            scores,
            TOLERANCE_SHARE * math.sqrt(self.part.shape().layers) * pstdev(scores),
        )

    def compare_logprobs(self, case: str, gpus: int) -> None:
        dice, vocabulary = random.Random(0), self.part.shape().vocabulary
        lengths, new = ((5, 20), 3) if self.part.small else ((20, 150), 8)
        prompts = [[dice.randrange(vocabulary) for _ in range(length)] for length in lengths]
        texts, ours = self.continue_texts("cuda", gpus, prompts, new)
        name, expected, tolerance = self.find_reference(texts)
        error = distance(ours, expected)
        figures = {"reference": name, "tokens": len(ours), "mean_error": error, "tolerance": tolerance}
        verdict = f"{len(ours)} tokens are {error:.4f} from {name} on average, and {tolerance:.4f} is allowed"
        if error <= tolerance:
            print(f"ok: {case}: {verdict}")
            self.part.save(case, "ok", **figures)
        else:
            self.part.fail(case, verdict, **figures)

    def run_case(self, case: str) -> None:
        _, kind, dtype, *sizes = case.split()
        counts = [int(size.partition("=")[2]) for size in sizes]
        try:
            self.part.need_time(CASE_SECONDS)
            if kind == "logprobs":
                self.compare_logprobs(case, *counts)
            else:
                self.time_requests(case, dtype, *counts)
        except Skip as reason:
            self.part.skip(case, reason)
        except Failure as reason:
            self.part.fail(case, reason)


def distance(found: list[float], expected: list[float]) -> float:
    return fmean(abs(a - b) for a, b in zip(found, expected, strict=True))


def end_cleanly(number: int, _: object) -> None:
    """So that the checkpoint is removed."""
    for each in ENDING_SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    sys.exit(f"FAILED: {'out of time' if number == signal.SIGALRM else signal.strsignal(number)}")


def run(part: Part, cases: list[str]) -> None:
    cluster = find_cluster(part)
    complaint = call(cluster, "doctor").stderr.strip()
    if "mpirun" in complaint:
        raise Skip(complaint)
    try:
        import random_model
    except ImportError as problem:
        raise Skip(
            f"the model is made with numpy: {problem}. Name a Python that has it with --python"
        ) from None
    shape = part.shape()
    needed = sum(2 * math.prod(size) for size in shape.tensors().values())
    if shutil.disk_usage(tempfile.gettempdir()).free < 1.05 * needed:
        raise Skip(
            f"the model needs {needed / 1e9:.1f} GB in {tempfile.gettempdir()}. Name another folder in TMPDIR"
        )
    for each in ENDING_SIGNALS:
        signal.signal(each, end_cleanly)
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
        random_model.write(shape, Path(folder))
        print(f"A random Llama: {shape.layers} layers, {shape.hidden} wide, {needed / 1e9:.1f} GB")
        server = Server(part, cluster, Path(folder))
        for case in cases:
            server.run_case(case)


if __name__ == "__main__":
    run_part("serve", list_cases, run)

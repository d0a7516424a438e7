"""The part `torch`: times PyTorch and transformers on the cases that `speed` has in bf16."""

from __future__ import annotations

import subprocess

from part import Part, Skip, run_part

COMPILING_SECONDS, KERNEL_SECONDS = 120, 15  # that a case may take
TARGET_STEPS = 3  # the first of `speed`'s


def list_cases(part: Part) -> list[str]:
    command = [str(part.check), "--list", "--layers", str(part.layers), "speed", *["--small"] * part.small]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    names = [line.split("\t")[0] for line in lines]
    products = [name for name in names if name.startswith("product ") and " bf16 " in name]
    attentions = [name for name in names if name.startswith("attend ") and " uneven " not in name]
    return names[:TARGET_STEPS] + products + attentions


def sizes_in(case: str) -> dict[str, int]:
    return {key: int(value) for key, _, value in (word.partition("=") for word in case.split()) if value}


def report_target(part: Part, case: str, seconds: float, ours: dict[str, float]) -> None:
    """transformers quantizes nothing by itself, so all our types are held against its bf16."""
    for dtype in ("bf16", "int8", "int4"):
        own_case = case.replace(" bf16 ", f" {dtype} ")
        if own_case in ours:
            gain = seconds / ours[own_case]
            verdict = "met" if gain > 1 else "missed"
            print(f"target {verdict}: ahead of transformers in bf16: {gain:.2f} times, in {own_case}")
            part.save(f"ahead of transformers in {own_case}", verdict, value=gain, target=1)


def run(part: Part, cases: list[str]) -> None:
    try:
        import torch_peer
    except (ImportError, OSError) as problem:
        raise Skip(f"PyTorch does not load: {problem}. Name a Python that has it with --python") from None
    peer = torch_peer.Peer(part)
    print(", ".join(f"{name} {version}" for name, version in peer.versions().items()))
    ours = part.latest_times("speed")
    if not ours:
        print("To compare these times with ours, run `speed` first with the same --output.")
    print(f"\n{'microseconds':>12} {'our speed':>9}")
    steps = {}
    for case in cases:
        kind = case.split()[0]
        try:
            part.need_time(COMPILING_SECONDS if kind == "step" else KERNEL_SECONDS)
            seconds = peer.time_case(kind, " prefill " in case, sizes_in(case))
        except Skip as reason:
            part.skip(case, reason)
            continue
        gain = f"{seconds / ours[case]:.2f}x" if case in ours else ""
        print(f"{seconds * 1e6:12.1f} {gain:>9}  {case}")
        part.save(case, "ok", seconds=seconds, our_seconds=ours.get(case), **peer.versions())
        if kind == "step":
            steps[case] = seconds
    for case, seconds in steps.items():
        report_target(part, case, seconds, ours)


if __name__ == "__main__":
    run_part("torch", list_cases, run)

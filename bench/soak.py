#!/usr/bin/env python3
"""Keeps `llm-cluster serve` busy through kills, scaling and upgrades, and checks every token of every answer.

Most clients stream over HTTP, and one in fifty is `llm-cluster generate`. A fifth of all requests are
abandoned. An upgrade loads the model in another dtype, and an answer must be wholly one version's. With
--change-every 0, one replica of three lasts the whole run, and its memory is followed too. Exits with 1 if an
answer is lost or wrong, if a change fails with no kill to blame, if no kill leads to a failover, or if memory
or descriptors grow.

Example: bench/soak.py models/tiny --seconds 600
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import random
import signal
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from servers import free_port

REPLICAS = 3
DTYPES = ["fp32", "int8"]  # of the two versions
CHANGES = ["scale -n 1", "load --dtype=int8", "scale -n 2 --pp=2", "load --dtype=fp32"]
PATIENCE = 300  # seconds, after which an answer counts as lost
Token = tuple[int, bytes]  # an id, and the bits of its log-probability


@dataclass
class Case:
    request: dict[str, Any]  # a line for --input
    answers: tuple[list[Token], ...]  # the undisturbed one of each version


@dataclass
class Tally:
    answers: int = 0
    tokens: int = 0
    abandoned: int = 0
    kills: int = 0
    scalings: int = 0
    upgrades: int = 0
    undone: int = 0  # changes whose new replicas were killed
    failovers: int = 0
    problems: list[str] = field(default_factory=list)


def token(number: int, logprob: float) -> Token:
    return number, struct.pack("f", logprob)


def tokens_of(line: str | bytes) -> list[Token]:
    answer = json.loads(line)
    return list(map(token, answer["token_ids"], answer["logprobs"]))


def make_cases(options: argparse.Namespace) -> list[Case]:
    """Half are sampled, and prompts share beginnings, so that the prefix cache has work."""
    opening = "Once upon a time, there was a little fox who lived by a big green hill. "
    requests = [
        {"prompt": f"{opening * (i % 4)}On day {i}, Lily", "max_tokens": 8 + 5 * (i % 24)}
        | ({"temperature": 1.0, "seed": i} if i % 2 else {})
        for i in range(options.cases)
    ]
    command = [options.program, "run", options.model, "--device=cpu", "--quiet", "--json", "--input=-"]
    lines = "\n".join(map(json.dumps, requests))

    def answers_in(dtype: str) -> list[list[Token]]:
        answers = subprocess.check_output([*command, f"--dtype={dtype}"], input=lines, text=True)
        return list(map(tokens_of, answers.split("\n")[:-1]))

    versions = map(answers_in, DTYPES if options.change_every else DTYPES[:1])
    return list(map(Case, requests, zip(*versions, strict=True)))


def resident_kib(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") // 1024


def count_descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def parent_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def children_of(pid: int) -> list[int]:
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


class Soak:
    def __init__(self, options: argparse.Namespace, folder: str) -> None:
        self.options = options
        self.cases = make_cases(options)
        self.tally = Tally()
        self.end = 0.0
        self.is_troubled = True
        self.endpoint = f"--coordinator=ipc://{folder}/socket"
        self.port = free_port()
        flags = f"--replicas={REPLICAS} --pp=2 --threads=1 --device=cpu --kv-tokens=4096 --quiet".split()
        flags.append(f"--dtype={DTYPES[0]}")
        self.server = subprocess.Popen(
            [options.program, "serve", options.model, self.endpoint, f"--http=127.0.0.1:{self.port}", *flags]
        )

    async def start_client(self, *words: str) -> asyncio.subprocess.Process:
        return await asyncio.create_subprocess_exec(
            self.options.program,
            *words,
            self.endpoint,
            "--json",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    async def status(self) -> Any:
        return json.loads((await (await self.start_client("status")).communicate())[0])

    async def at_rest(self) -> list[Any]:
        """Waits until every replica is ready and idle."""
        while self.server.poll() is None:
            replicas = (await self.status())["replicas"]
            idle = [
                r for r in replicas if r["state"] == "ready" and not r["active_requests"] + r["kv_pages_used"]
            ]
            if len(idle) == REPLICAS:
                return idle
            await asyncio.sleep(0.2)
        raise EOFError("llm-cluster serve has ended")

    # ---- Clients ----

    @contextlib.asynccontextmanager
    async def post(self, body: bytes) -> AsyncIterator[asyncio.StreamReader]:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        try:
            head = f"Content-Type: application/json\r\nContent-Length: {len(body)}"
            writer.write(f"POST /generate_stream HTTP/1.0\r\n{head}\r\n\r\n".encode() + body)
            yield reader
        finally:
            writer.close()

    async def ask_over_http(self, case: Case, wanted: int | None) -> list[Token]:
        parameters = {"max_new_tokens": case.request["max_tokens"]}
        if "seed" in case.request:
            parameters |= {"do_sample": True, "seed": case.request["seed"]}
        tokens: list[Token] = []
        body = json.dumps({"inputs": case.request["prompt"], "parameters": parameters})
        async with self.post(body.encode()) as reader:
            while len(tokens) != wanted and (line := await reader.readline()):
                if line.startswith(b"data:"):
                    event = json.loads(line[len("data:") :])
                    if "error" in event:
                        raise ValueError(event["error"])
                    tokens.append(token(event["token"]["id"], event["token"]["logprob"]))
        return tokens

    async def ask_over_zeromq(self, case: Case, wanted: int | None) -> list[Token]:
        client = await self.start_client("generate", "--input=-")
        reply = asyncio.create_task(client.communicate(json.dumps(case.request).encode()))
        if wanted is None:
            return tokens_of((await reply)[0])
        await asyncio.wait([reply], timeout=wanted / 100)
        with contextlib.suppress(ProcessLookupError):
            client.kill()
        return tokens_of(line)[:wanted] if (line := (await reply)[0]) else case.answers[0][:wanted]

    async def be_client(self, number: int) -> None:
        dice = random.Random(f"{self.options.seed} {number}")
        ask = self.ask_over_http if number % 50 else self.ask_over_zeromq
        while time.monotonic() < self.end or self.is_troubled:
            case = dice.choice(self.cases)
            wanted = dice.randrange(min(map(len, case.answers))) if dice.random() < 0.2 else None
            try:
                tokens = await asyncio.wait_for(ask(case, wanted), PATIENCE)
                if tokens not in [answer[:wanted] for answer in case.answers]:
                    raise ValueError("the answer is not the undisturbed one")
            except (OSError, ValueError, KeyError, asyncio.TimeoutError) as failure:  # noqa: UP041
                self.tally.problems.append(f"{case.request}: {failure!r}")
                return
            if wanted is None:
                self.tally.answers += 1
                self.tally.tokens += len(tokens)
            else:
                self.tally.abandoned += 1

    # ---- Trouble, and its traces ----

    def kill(self, replica: Any, choose: Callable[[list[int]], int]) -> None:
        """`choose` picks among its ranks and, last, its mpirun."""
        pids = [rank["pid"] for rank in replica["ranks"]]
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):
            mpirun = parent_of(pids[0])
            if parent_of(parent_of(mpirun)) == self.server.pid:  # unless it is dying already
                os.kill(choose([*pids, mpirun]), signal.SIGKILL)
                self.tally.kills += 1

    async def kill_now_and_then(self, spared: int) -> None:
        dice = random.Random(self.options.seed)
        for due in range(1, round(self.options.seconds / self.options.kill_every) + 1):
            moment = self.end - self.options.seconds + (due - 0.5) * self.options.kill_every
            await asyncio.sleep(moment - time.monotonic())
            replicas = [r for r in (await self.status())["replicas"] if r["id"] != spared]
            if replicas:
                self.kill(dice.choice(replicas), dice.choice)

    async def kill_until_a_failover(self, spared: int) -> None:
        """A replica that loads or retires may hold no request, and a short run may have hit only those."""
        deadline = time.monotonic() + PATIENCE
        while not self.tally.problems and not (status := await self.status())["failovers"]:
            if time.monotonic() > deadline:
                self.tally.problems.append("no kill has led to a failover")
                return
            busy = [r for r in status["replicas"] if r["id"] != spared and r["active_requests"]]
            if busy:
                self.kill(busy[0], lambda pids: pids[0])
            await asyncio.sleep(1)

    async def change_now_and_then(self) -> None:
        """Each of the changes is made at least once."""
        for count, change in enumerate(itertools.cycle(CHANGES)):
            if not self.options.change_every or (count >= len(CHANGES) and time.monotonic() >= self.end):
                break
            await asyncio.sleep(self.options.change_every)
            verb, *flags = change.split()
            model = [self.options.model] if verb == "load" else []
            kills = self.tally.kills
            command = await asyncio.create_subprocess_exec(
                self.options.program, verb, *model, *flags, self.endpoint, "--quiet"
            )
            if await asyncio.wait_for(command.wait(), PATIENCE) == 0:
                self.tally.scalings += verb == "scale"
                self.tally.upgrades += verb == "load"
            elif self.tally.kills > kills:
                self.tally.undone += 1
            else:
                self.tally.problems.append(f"{change} failed")

    async def make_trouble(self, spared: int) -> None:
        await asyncio.gather(self.kill_now_and_then(spared), self.change_now_and_then())
        if self.options.kill_every < self.options.seconds:
            await self.kill_until_a_failover(spared)
        self.is_troubled = False

    async def follow_memory(self, pids: dict[str, int]) -> dict[str, list[int]]:
        """The median over the second quarter of the run and over the last, when caches have filled."""
        samples: dict[str, list[int]] = {name: [] for name in pids}
        for _ in range(100):
            await asyncio.sleep(self.options.seconds / 100)
            for name, pid in pids.items():
                samples[name].append(resident_kib(pid))
        return {
            name: [statistics.median_low(kib[25:50]), statistics.median_low(kib[75:])]
            for name, kib in samples.items()
        }

    async def descriptors_at_rest(self, pids: dict[str, int]) -> dict[str, int]:
        await asyncio.wait_for(self.at_rest(), PATIENCE)
        counts = []
        for _ in range(10):  # the least, since our own question's connection takes a moment to close
            counts.append({name: count_descriptors(pid) for name, pid in pids.items()})
            await asyncio.sleep(0.1)
        return {name: min(count[name] for count in counts) for name in pids}

    async def run(self) -> dict[str, Any]:
        spared = (await asyncio.wait_for(self.at_rest(), PATIENCE))[0]
        programs = [child for keeper in children_of(self.server.pid) for child in children_of(keeper)]
        (coordinator,) = [pid for pid in programs if "coordinator" in Path(f"/proc/{pid}/comm").read_text()]
        pids = {"serve": self.server.pid, "coordinator": coordinator}
        if not self.options.change_every:
            pids |= {f"rank {rank['rank']}": rank["pid"] for rank in spared["ranks"]}
        await asyncio.sleep(4)  # in which serve opens the connection that it keeps watch through
        before = await self.descriptors_at_rest(pids)

        self.end = time.monotonic() + self.options.seconds
        clients = asyncio.gather(*map(self.be_client, range(self.options.clients)))
        memory, *_ = await asyncio.gather(self.follow_memory(pids), self.make_trouble(spared["id"]), clients)

        after = await self.descriptors_at_rest(pids)
        self.tally.failovers = (await self.status())["failovers"]
        for name in pids:
            if after[name] > before[name]:
                self.tally.problems.append(f"{name} has more descriptors")
            if memory[name][1] > memory[name][0] + 1024 * self.options.growth:
                self.tally.problems.append(f"{name} has more memory")
        descriptors = {name: [before[name], after[name]] for name in pids}
        return asdict(self.tally) | {"resident_kib": memory, "descriptors": descriptors}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--program", default=str(Path(__file__).parents[1] / "build/bin/llm-cluster"))
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--cases", type=int, default=240, help="different requests")
    parser.add_argument("--kill-every", type=float, default=20, metavar="SECONDS")
    parser.add_argument("--change-every", type=float, default=15, metavar="SECONDS", help="0 for never")
    parser.add_argument(
        "--growth", type=float, default=1, metavar="MIB", help="that a process's memory may gain"
    )
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(
        prefix="llm-soak-", dir="/tmp"
    ) as folder:  # a socket's path must be short
        soak = Soak(options, folder)
        try:
            report = asyncio.run(soak.run())
        finally:
            soak.server.send_signal(signal.SIGINT)
            soak.server.wait()
    print(json.dumps(report))
    return 1 if report["problems"] else 0


if __name__ == "__main__":
    sys.exit(main())

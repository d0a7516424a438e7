#!/usr/bin/env python3
"""Measures how fast a rank loads a model that another host feeds it. It needs root, iproute2 and nsenter.

Two hosts on this machine each hold a stage. The load is timed with the files on both, and on one.
The last column is the fed rank's speed as a share of the slower of the link and that local load.

Example: bench/feed.py /models/SmolLM2-360M-Instruct --gbits 1 2.5 --round-trip-ms 1
"""

import argparse
import json
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from engines import call
from hosts import FIRST, Hosts, two_hosts

MIB = 1 << 20
SINK = (
    "import socket, sys\n"
    "link, room = socket.create_connection((sys.argv[1], int(sys.argv[2]))), bytearray(1 << 20)\n"
    "while link.recv_into(room): pass"
)


def link_rate(hosts: Hosts) -> float:
    """Bytes a second of plain TCP, from the first host to the second."""
    with socket.create_server((FIRST, 0)) as server:
        sink = [*hosts.on_second, sys.executable, "-c", SINK, FIRST, str(server.getsockname()[1])]
        with subprocess.Popen(sink), server.accept()[0] as link:
            start, sent, chunk = time.monotonic(), 0, bytes(MIB)
            while time.monotonic() - start < 0.5:
                link.sendall(chunk)
                sent += len(chunk)
            link.shutdown(socket.SHUT_WR)
            link.recv(1)
            return sent / (time.monotonic() - start)


def needed_bytes(programs: Path, model: Path, dtype: str) -> int:
    """The second stage's share of the files."""
    command = [str(programs / "llm-cluster"), "plan", str(model), "-n", "2", "--pp", "2", "--json"]
    plan = json.loads(subprocess.check_output([*command, "--device", "cpu", "--quiet", "--dtype", dtype]))
    return int(plan["ranks"][1]["weight_bytes"])


def load(hosts: Hosts, arguments: argparse.Namespace, fed: bool) -> tuple[float, int]:
    """The seconds between the lines that rank 0 logs before and after, and the bytes that crossed in all."""
    with tempfile.TemporaryDirectory() as scratch:
        worker = [str(arguments.build / "bin" / "llm-worker"), str(arguments.model), "--device", "cpu"]
        worker += ["--threads", "1", "--interface", "link0", "--kv-tokens", "64", "--dtype", arguments.dtype]
        worker += ["--coordinator", f"ipc://{scratch}/none"]
        hide = f'mount -t tmpfs empty {shlex.quote(str(arguments.model))} && exec "$@"'
        second = ["unshare", "--mount", "sh", "-c", hide, "sh", *worker] if fed else worker
        command = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "--hostfile", str(hosts.hostfile)]
        command += ["-np", "1", *worker, ":", "-np", "1", *second]
        before, start, lines = hosts.link_bytes(), 0.0, []
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
            for line in job.stderr or []:
                lines.append(line)
                if " loading " in line and not start:
                    start = time.monotonic()
                elif " ready after " in line:
                    seconds, crossed = time.monotonic() - start, hosts.link_bytes() - before
                    job.terminate()
                    job.communicate()
                    if fed == any(" is fed from " in earlier for earlier in lines):
                        return seconds, crossed
                    break
    sys.exit(f"the load did not go as meant:\n{''.join(lines)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=lambda text: Path(text).resolve(), help="a folder")
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[1] / "build")
    parser.add_argument("--gbits", type=float, nargs="+", default=[1, 2.5], help="limits on the link's speed")
    parser.add_argument("--round-trip-ms", type=float, default=1)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--rounds", type=int, default=3, help="the median counts")
    parser.add_argument("--json", type=Path, help="where to write the figures too")
    arguments = parser.parse_args()
    needed, rows = needed_bytes(arguments.build / "bin", arguments.model, "auto"), []
    with two_hosts(arguments.build, arguments.round_trip_ms) as hosts:
        local = median(load(hosts, arguments, fed=False)[0] for _ in range(arguments.rounds))
        print(f"The second rank needs {needed / MIB:.0f} MiB, and a local load takes {local:.2f} s.\n")
        print("| Limit, Gbit/s | Link, MiB/s | Fed, MiB/s | Crossed, MiB | Of the slower |")
        print("|---|---|---|---|---|")
        for gbits in arguments.gbits:
            # A larger burst would let a fed rank make up for the time in which it left the link idle.
            call(*f"tc qdisc replace dev link0 root tbf rate {gbits}gbit burst 32kb latency 50ms".split())
            rate = max(link_rate(hosts) for _ in range(3))
            seconds, crossed = sorted(load(hosts, arguments, fed=True) for _ in range(arguments.rounds))[
                arguments.rounds // 2
            ]
            share = max(local, needed / rate) / seconds
            figures = f"{rate / MIB:.0f} | {needed / seconds / MIB:.0f} | {crossed / MIB:.0f} | {share:.0%}"
            print(f"| {gbits:g} | {figures} |", flush=True)
            rows.append({"gbits": gbits, "link_rate": rate, "fed_seconds": seconds, "share": share})
    if arguments.json:
        arguments.json.write_text(json.dumps({"bytes": needed, "local_seconds": local, "links": rows}))


if __name__ == "__main__":
    main()

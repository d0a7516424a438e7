"""Two hosts on this machine, joined by a link with a delay. It needs root, iproute2 and nsenter."""

import contextlib
import ctypes
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from engines import call

FIRST, SECOND = "10.77.0.1", "10.77.0.2"
CLONE_NEWNET = 0x40000000
QUIET_SECONDS = 0.05


@dataclass
class Hosts:
    hostfile: Path  # a slot on each
    on_second: list[str]  # goes before a command

    def link_bytes(self) -> int:
        """In both directions so far, with the headers of Ethernet, IP and TCP."""
        counters = Path("/proc/thread-self/net/dev").read_text().partition("link0:")[2].split()
        return int(counters[0]) + int(counters[8])

    def settled_bytes(self) -> int:
        """The same, once the link has fallen quiet."""
        while True:
            count = self.link_bytes()
            time.sleep(QUIET_SECONDS)
            if self.link_bytes() == count:
                return count

    def round_trip_ms(self) -> float:
        """Of a connection that the second host refuses."""
        seconds = []
        for _ in range(51):
            with socket.socket() as probe:
                start = time.monotonic()
                probe.connect_ex((SECOND, 1))
                seconds.append(time.monotonic() - start)
        return 1000 * median(seconds)


@contextlib.contextmanager
def two_hosts(build: Path, round_trip_ms: float) -> Iterator[Hosts]:
    """Makes this process the first host, for good: it and what it starts reach only the second."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) != 0:
        sys.exit(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}. Run this as root")
    command = [str(build / "bench" / "bench-slow-link"), str(500 * round_trip_ms)]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as link,
    ):
        if not link.stdout or not link.stdout.readline():
            sys.exit(f"{shlex.join(command)} failed")
        hosts = Hosts(Path(folder, "hostfile"), ["nsenter", "--net", "--uts", f"--target={link.pid}"])
        for enter, address in (([], FIRST), (hosts.on_second, SECOND)):
            call(*enter, "ip", "address", "add", f"{address}/24", "dev", "link0")
            call(*enter, "ip", "link", "set", "link0", "mtu", 9000, "up")
            call(*enter, "ip", "link", "set", "lo", "up")
        hosts.hostfile.write_text(f"{FIRST} slots=1\n{SECOND} slots=1\n")
        agent = Path(folder, "agent")  # one that is called ssh would be given options
        agent.write_text(f'#!/bin/sh\nshift\nexec {shlex.join(hosts.on_second)} sh -c "$*"\n')
        agent.chmod(0o755)
        os.environ.update(OMPI_MCA_plm_rsh_agent=str(agent))
        yield hosts

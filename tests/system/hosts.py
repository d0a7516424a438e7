"""Two hosts on this machine: network namespaces with their own names, joined by one link and no route out."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

ADDRESSES = {"node-a": "10.77.0.1", "node-b": "10.77.0.2"}
IP = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin") or "ip"

# Stands in for ssh: enters the host, and gives the rest of its words to a shell.
AGENT = """#!/bin/sh
host=$1
shift
exec {ip} netns exec {prefix}$host unshare --uts --mount sh -c \
    "hostname $host; mount --bind {folder}/hosts /etc/hosts; $*"
"""


@dataclass
class Hosts:
    folder: Path

    @property
    def agent(self):
        return self.folder / "agent"

    @property
    def env(self):
        return {"OMPI_MCA_plm_rsh_agent": self.agent}

    def hostfile(self, *slots):
        path = self.folder / "hostfile"
        path.write_text(
            "".join(f"{name} slots={count}\n" for name, count in zip(ADDRESSES, slots, strict=True))
        )
        return path


def ip(*words):
    subprocess.run([IP, *words], check=True, capture_output=True, text=True)


@contextlib.contextmanager
def two_hosts():
    """Skips the test where namespaces are not allowed."""
    with tempfile.TemporaryDirectory(prefix="llm-test-") as folder, contextlib.ExitStack() as namespaces:
        hosts, prefix = Hosts(Path(folder)), f"llm-test-{os.getpid()}-"
        lines = [f"{address} {name}\n" for name, address in ({"localhost": "127.0.0.1"} | ADDRESSES).items()]
        (hosts.folder / "hosts").write_text("".join(lines))
        hosts.agent.write_text(AGENT.format(ip=IP, prefix=prefix, folder=folder))
        hosts.agent.chmod(0o755)
        first, second = (prefix + name for name in ADDRESSES)
        try:
            for namespace in (first, second):
                ip("netns", "add", namespace)
                namespaces.callback(ip, "netns", "delete", namespace)
            ip("-n", first, "link", "add", "link0", "type", "veth", "peer", "name", "link0", "netns", second)
        except (OSError, subprocess.CalledProcessError) as failure:
            pytest.skip(f"cannot make network namespaces: {getattr(failure, 'stderr', failure)}")
        for name, address in ADDRESSES.items():
            ip("-n", prefix + name, "address", "add", f"{address}/24", "dev", "link0")
            for device in ("lo", "link0"):
                ip("-n", prefix + name, "link", "set", device, "up")
        yield hosts

"""Hosts on this machine: network namespaces with their own names, on one network with no route out."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import BIN, TINY, Process, flags, mpi_version, wait_for

ADDRESSES = {"node-a": "10.77.0.1", "node-b": "10.77.0.2", "node-c": "10.77.0.3"}
IP = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin") or "ip"

# Stands in for ssh: enters the host, with nothing of our environment but the harness's marks, and gives
# the rest of its words to a shell. Like ssh, it cannot enter a host whose link is down.
AGENT = """#!/bin/sh
host=$1
shift
if {ip} -n {prefix}$host -brief link show link0 2>/dev/null | grep -qw DOWN; then
    echo "cannot reach $host" >&2
    exit 255
fi
exec {ip} netns exec {prefix}$host unshare --uts --mount env -i PATH="$PATH" HOME={folder} \\
    TEST_MARK="$TEST_MARK" ASAN_OPTIONS="$ASAN_OPTIONS" CUDA_VISIBLE_DEVICES= OMPI_MCA_plm_rsh_agent="$0" \\
    sh -c "set -e; . {folder}/$host/boot; $*"
"""
BOOT = """hostname {name}
export TMPDIR={folder}/{name}/tmp
mount --bind {folder}/hosts /etc/hosts
mount --bind {folder}/{name}/shm /dev/shm
"""


@dataclass
class Hosts:
    folder: Path
    prefix: str
    names: list

    @property
    def agent(self):
        return self.folder / "agent"

    def start(self, host, *words, program=BIN / "llm-cluster", **options):
        command = shlex.join(map(str, [program, *words, *flags(**options)]))
        return Process([self.agent, host, f"exec {command}"])

    def serve(self, **options):
        server = self.start("node-a", "serve", TINY, http="off", **options)
        wait_for(lambda: "serving at" in server.stderr or not server.running, "the cluster")
        assert server.running, server.stderr
        return server

    def ip(self, host, *words):
        ip("-n", self.prefix + host, *words)

    def on_boot(self, host, *words):
        """Has each later login run a command first, such as a mount."""
        with open(self.folder / host / "boot", "a") as boot:
            boot.write(shlex.join(map(str, words)) + "\n")

    def cut_off(self, host, server):
        """Cuts a host's link, and waits for its processes to end by themselves.

        Here they descend from the server's keepers, which would kill them amid their tidying up. No keeper
        can reach a real host, so those stand still meanwhile.
        """
        keepers = server.pids("llm-keeper")
        stranded = set(map(int, ip("netns", "pids", self.prefix + host).split()))
        for pid in keepers:
            os.kill(pid, signal.SIGSTOP)
        try:
            self.ip(host, "link", "set", "link0", "down")
            wait_for(lambda: not stranded & set(server.family()), f"the job to end on {host}", timeout=30)
        finally:
            for pid in keepers:
                os.kill(pid, signal.SIGCONT)

    def sweep_after_cut(self, host):
        """Open MPI 5's daemon leaves its files on a host that is cut off. Version 4's does not."""
        for path in (self.folder / host).glob("*/*") if mpi_version() >= "5" else []:
            if path.name.startswith("prted."):
                shutil.rmtree(path)
            elif path.name.startswith("sm_segment."):
                path.unlink()

    def add_docker0(self):
        """A network that leads nowhere, with one address on both hosts."""
        for host in self.names:
            self.ip(host, "link", "add", "docker0", "type", "veth", "peer", "name", "container0")
            self.ip(host, "address", "add", "172.17.0.1/16", "dev", "docker0")
            for device in ("docker0", "container0"):
                self.ip(host, "link", "set", device, "up")

    def shared_files(self):
        """All that is in a host's /dev/shm, and the files in its temporary folder."""
        # Open MPI makes and removes this as it starts, and a rank may be ended in between.
        shared = [path for path in self.folder.glob("*/shm/**/*") if path.stem != "open_mpi"]
        return [*shared, *filter(Path.is_file, self.folder.glob("*/tmp/**/*"))]

    def hostfile(self, *slots):
        path = self.folder / "hostfile"
        path.write_text(
            "".join(f"{name} slots={count}\n" for name, count in zip(self.names, slots, strict=True))
        )
        return path


def stop(server):
    server.signal(signal.SIGINT)
    assert server.wait(linger=10).status == 0


def ip(*words):
    return subprocess.run([IP, *words], check=True, capture_output=True, text=True).stdout


def join(first, *others):
    """Gives each namespace a link0. The first one's is a bridge if there are several others."""
    if len(others) == 1:
        ip("-n", first, "link", "add", "link0", "type", "veth", "peer", "name", "link0", "netns", *others)
        return
    ip("-n", first, "link", "add", "link0", "address", "02:00:00:00:00:01", "type", "bridge")
    for number, other in enumerate(others):
        port = f"port{number}"
        ip("-n", first, "link", "add", port, "type", "veth", "peer", "name", "link0", "netns", other)
        ip("-n", first, "link", "set", port, "master", "link0", "up")


def two_hosts():
    return some_hosts(["node-a", "node-b"])


def three_hosts():
    return some_hosts(list(ADDRESSES))


@contextlib.contextmanager
def some_hosts(names):
    """Skips the test where namespaces are not allowed."""
    with tempfile.TemporaryDirectory(prefix="llm-test-") as folder, contextlib.ExitStack() as namespaces:
        prefix = f"llm-test-{os.getpid()}-"
        hosts = Hosts(Path(folder), prefix, names)
        for name in names:
            (hosts.folder / name / "shm").mkdir(parents=True)
            (hosts.folder / name / "tmp").mkdir()
            (hosts.folder / name / "boot").write_text(BOOT.format(name=name, folder=folder))
        lines = [f"{address} {name}\n" for name, address in ({"localhost": "127.0.0.1"} | ADDRESSES).items()]
        (hosts.folder / "hosts").write_text("".join(lines))
        hosts.agent.write_text(AGENT.format(ip=IP, prefix=prefix, folder=folder))
        hosts.agent.chmod(0o755)
        spaces = [prefix + name for name in names]
        try:
            for namespace in spaces:
                ip("netns", "add", namespace)
                namespaces.callback(ip, "netns", "delete", namespace)
            join(*spaces)
        except (OSError, subprocess.CalledProcessError) as failure:
            pytest.skip(f"cannot make network namespaces: {getattr(failure, 'stderr', failure)}")
        for name in names:
            ip("-n", prefix + name, "address", "add", f"{ADDRESSES[name]}/24", "dev", "link0")
            for device in ("lo", "link0"):
                ip("-n", prefix + name, "link", "set", device, "up")
        yield hosts
        assert not hosts.shared_files(), hosts.shared_files()

"""Drives the built programs, and checks after each that it left nothing behind.

Keyword arguments become flags: `n=4, max_tokens=8, ignore_eos=True, prompt_ids=[1, 2]`.

    answers = run(TINY, [{"prompt": "Once"}, {"prompt_ids": [1, 2]}], n=3, max_tokens=8)
    score = cli("perplexity", TINY, text=path, json=True).json
    message = refusal("run", broken_folder, prompt_ids=[1])
    with Cluster(TINY, n=2, dtype="int8") as cluster:
        answers = cluster.generate([{"prompt": "Once"}], max_tokens=8)
"""

import contextlib
import functools
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TEST_BUILD_DIR", ROOT / "build"))
BIN = BUILD / "bin"
GPUSIM = BIN / "gpusim"
FIXTURES = ROOT / "tests" / "fixtures"
MODELS = FIXTURES / "models"
TINY = ROOT / "models" / "tiny"
SANITIZE = os.environ.get("TEST_SANITIZE", "")
TIMEOUT = 180
SANITIZER_REPORT = re.compile(r"(Address|Leak|Thread|UndefinedBehavior)Sanitizer|: runtime error: ")

# A fifth of a short run goes to Open MPI's search for cards that one host's ranks never use. The tests on
# several hosts, and those on installed or bundled programs, start without these.
QUICK_START = {
    "HWLOC_COMPONENTS": "-pci,-linuxio",
    "HWLOC_PLUGINS_PATH": "/nonexistent",
    "OMPI_MCA_osc": "^ucx",
}

# Under nohup, the programs would inherit its deafness to SIGHUP. They do not inherit a handler.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


def _built_mpirun():
    cache = BUILD / "CMakeCache.txt"
    found = re.search("^LLM_MPIRUN:FILEPATH=(.*)", cache.read_text() if cache.exists() else "", re.MULTILINE)
    return Path(found[1] if found else shutil.which("mpirun"))


MPIRUN = _built_mpirun()
# The tests call Open MPI's programs as version 4 does.
PROCESS_NAMES = {"mpirun.openmpi": "mpirun", "prterun": "mpirun", "prted": "orted"}


@functools.cache
def mpi_version():
    """Such as "4.1.4"."""
    return re.search(r"\) (\S+)", subprocess.check_output([MPIRUN, "--version"], text=True))[1]


def with_mpirun(folder, script):
    """Returns a copy of llm-cluster whose mpirun is a shell script, in which $MPIRUN is the real one."""
    (folder / "mpirun").write_text(f"#!/bin/sh\nMPIRUN={shlex.quote(str(MPIRUN))}\n{script}\n")
    (folder / "mpirun").chmod(0o755)
    for name in ("llm-coordinator", "llm-worker"):
        (folder / name).symlink_to(BIN / name)
    return shutil.copy(BIN / "llm-cluster", folder)


def thinned(cases, step):
    """Sanitized programs are slow, so they get only every so many of cases that run the same code."""
    return cases[::step] if SANITIZE else cases


def flags(**options):
    """None and False are left out."""
    words = []
    for name, value in options.items():
        flag = "-n" if name == "n" else "--" + name.replace("_", "-")
        if value is True:
            words.append(flag)
        elif name == "stop" and isinstance(value, list):
            words += [f"--stop={text}" for text in value]
        elif isinstance(value, list | tuple):
            words += [flag, ",".join(map(str, value))]
        elif value is not None and value is not False:
            words += [flag, str(value)]
    return words


def wait_for(condition, what, timeout=TIMEOUT, pause=lambda: time.sleep(0.02)):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        pause()
    return value


@dataclass
class Result:
    status: int  # minus the signal, if one ended it
    stdout: str
    stderr: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.stdout.split("\n") if line]

    @property
    def json(self):
        return json.loads(self.stdout)


class Process:
    """A program in the background. A mark in its environment identifies everything that it starts."""

    unclosed = []

    def __init__(self, command, stdin=b"", env=None, cwd=None):
        self.command = [str(word) for word in command]
        self.mark = uuid.uuid4().hex
        self.folder = Path(tempfile.mkdtemp(prefix="llm-test-"))
        self.tmp = self.folder / "tmp"
        self.tmp.mkdir()
        (self.folder / "in").write_bytes(stdin.encode() if isinstance(stdin, str) else stdin)
        with (
            open(self.folder / "in", "rb") as source,
            open(self.folder / "out", "wb") as out,
            open(self.folder / "err", "wb") as err,
        ):
            self.popen = subprocess.Popen(
                self.command,
                stdin=source,
                stdout=out,
                stderr=err,
                env=self._environment(env or {}),
                cwd=cwd,
                start_new_session=True,
            )
        self.pid = self.popen.pid
        Process.unclosed.append(self)

    def _environment(self, extra):
        env = {name: value for name, value in os.environ.items() if not name.startswith("LLM_")}
        env.update(TEST_MARK=self.mark, TMPDIR=str(self.tmp), CUDA_VISIBLE_DEVICES="")
        if SANITIZE:
            # Open MPI leaks, so llm-worker alone goes unchecked for leaks. %b is the program's name.
            # It then needs no stack for each allocation, unless a report is to say where one was made.
            stacks = "" if "malloc_context_size" in env.get("ASAN_OPTIONS", "") else " malloc_context_size=0"
            (self.folder / "llm-worker.asan").write_text(f"detect_leaks=0{stacks}\n")
            env["ASAN_OPTIONS"] = f"{env.get('ASAN_OPTIONS', '')}:include_if_exists={self.folder}/%b.asan"
        return env | {name: str(value) for name, value in extra.items()}

    @property
    def stdout(self):
        return (self.folder / "out").read_bytes().decode()

    @property
    def stderr(self):
        return (self.folder / "err").read_bytes().decode(errors="replace")

    @property
    def running(self):
        return self.popen.poll() is None

    def family(self):
        """The live processes that carry the mark, as {pid: name}."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if self.mark.encode() in (entry / "environ").read_bytes():
                    name = (entry / "comm").read_text().strip()
                    found[int(entry.name)] = PROCESS_NAMES.get(name, name)
        return found

    def pids(self, name):
        return sorted(pid for pid, found in self.family().items() if found == name)

    def files(self):
        """Its temporary files."""
        scratch = [Path(parent).glob(f"llm-cluster-{self.pid}-*") for parent in ("/dev/shm", "/tmp")]
        for folder in self.tmp.glob("ompi.*") if not self.running and mpi_version() >= "5" else []:
            if not any(map(Path.is_file, folder.rglob("*"))):
                shutil.rmtree(folder)  # a rank that had no mpirun leaves empty folders behind
        return [path for paths in [*scratch, self.tmp.iterdir()] for path in paths]

    def signal(self, number):
        self.popen.send_signal(number)

    def wait(self, timeout=TIMEOUT, linger=0):
        """Waits for the exit, and for at most `linger` seconds more until nothing of it is left."""
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.popen.wait(timeout)
            assert not self.running, f"{self.command} still runs after {timeout} s:\n{self.stderr}"
            deadline = time.monotonic() + linger
            while (left := self.family() or self.files()) and time.monotonic() < deadline:
                time.sleep(0.02)
            result = Result(self.popen.returncode, self.stdout, self.stderr)
            assert not SANITIZER_REPORT.search(result.stderr), result.stderr
            assert not left, f"{self.command} left {left} behind:\n{result.stderr}"
            return result
        finally:
            self.close()

    def close(self):
        """Kills whatever is left of it, but lets keepers tidy up."""
        if self not in Process.unclosed:
            return
        Process.unclosed.remove(self)
        for pid, name in self.family().items():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM if name == "llm-keeper" else signal.SIGKILL)
        self.popen.kill()
        self.popen.wait()
        shutil.rmtree(self.folder, ignore_errors=True)


def start(*words, stdin=b"", env=None, cwd=None, under=(), program=BIN / "llm-cluster", **options):
    """Starts llm-cluster in the background, as an argument of the command `under`."""
    if program == BIN / "llm-cluster":
        env = QUICK_START | (env or {})
    return Process([*under, program, *words, *flags(**options)], stdin=stdin, env=env, cwd=cwd)


def cli(*words, expect=0, **options):
    """Runs llm-cluster, and checks its exit status unless `expect` is None. Takes what `start` does."""
    result = start(*words, **options).wait()
    assert expect in (None, result.status), f"exit status {result.status}, not {expect}:\n{result.stderr}"
    return result


def refusal(*words, **options):
    """Runs llm-cluster on bad input, and returns its one message."""
    result = cli(*words, expect=2, quiet=True, **options)
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr.strip()


def _answers(*words, requests, **options):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    answers = cli(*words, input="-", json=True, stdin=lines, **options).lines
    assert len(answers) == len(requests)
    return answers


def run(model, requests, **options):
    """The answers of `llm-cluster run` to a list of --input objects."""
    return _answers("run", model, requests=requests, **options)


class Cluster:
    """llm-coordinator and `mpirun llm-worker` as a user starts them, on a private endpoint.

    With `model=None` there is no replica until `add_replica`. `coordinator` holds that program's settings.
    """

    def __init__(self, model, n=1, coordinator=None, **settings):
        self.folder = Path(tempfile.mkdtemp(prefix="llm-test-", dir="/tmp"))  # a socket's path must be short
        self.endpoint = f"ipc://{self.folder}/socket"
        self.replicas = []
        own = flags(coordinator=self.endpoint, **({"http": "off"} | (coordinator or {})))
        self.coordinator = Process([BIN / "llm-coordinator", *own])
        if model:
            self.add_replica(model, n, **settings)

    def add_replica(self, model, n=1, env=None, under=(), wrapper=(), **settings):
        """Returns the mpirun at once. It runs `under` one command, and each rank in `wrapper`."""
        # Two mpiruns that start at once race to make the same folder in a base that they share.
        scratch = tempfile.mkdtemp(dir=self.folder)
        parameters = {
            "plm": "isolated",
            "pml": "ob1",
            "btl": "self,vader",
            "mpi_yield_when_idle": "1",
            "orte_tmpdir_base": scratch,
            "btl_vader_backing_directory": self.folder,
        }
        quiet = ["-q"] if mpi_version() < "5" else []
        mpirun = [MPIRUN, *quiet, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", n]
        worker = [BIN / "llm-worker", *flags(model=model, coordinator=self.endpoint, **settings)]
        mca = {f"OMPI_MCA_{name}": value for name, value in parameters.items()}
        env = QUICK_START | mca | {"PRTE_MCA_plm": "ssh"} | (env or {})
        self.replicas.append(Process([*under, *mpirun, *wrapper, *worker], env=env))
        return self.replicas[-1]

    def wait_until_ready(self):
        def is_ready():
            for process in [self.coordinator, *self.replicas]:
                assert process.running, process.stderr
            states = [replica["state"] for replica in self.status()["replicas"]]
            return states.count("ready") >= len(self.replicas)

        wait_for(is_ready, "the replicas to load")

    def status(self):
        return cli("status", coordinator=self.endpoint, json=True).json

    def generate(self, requests, **options):
        """The answers of `llm-cluster generate` to a list of --input objects."""
        return _answers("generate", requests=requests, coordinator=self.endpoint, **options)

    def stop(self):
        """Stops what still runs, and checks that it ends cleanly."""
        stops = [(replica, signal.SIGUSR1) for replica in self.replicas] + [
            (self.coordinator, signal.SIGTERM)
        ]
        for process, number in stops:
            if process.running:
                process.signal(number)
                result = process.wait(linger=10)
                assert result.status == 0, result.stderr

    def close(self):
        for process in [*self.replicas, self.coordinator]:
            process.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        try:
            self.wait_until_ready()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, failure, *_):
        try:
            if not failure:
                self.stop()
        finally:
            self.close()

"""The bundle: from a folder with an awkward name, on a host that has nothing, and across two hosts."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, FIXTURES, MPIRUN, ROOT, SANITIZE, TINY, Process, cli, flags, mpi_version, wait_for
from hosts import two_hosts

pytestmark = [
    pytest.mark.skipif(bool(SANITIZE), reason="a build with sanitizers is not packed"),
    pytest.mark.skipif(not shutil.which("patchelf"), reason="run deploy/packages.sh package"),
]
PROMPT = {"prompt": "Once upon a time", "max_tokens": 8, "n": 3}
IS_CONDA = (MPIRUN.parents[1] / "conda-meta").exists()
SYSTEM_MPI = [*Path("/usr/lib").glob("*/openmpi"), *Path("/usr/lib").glob("*/pmix2"), "/usr/share/openmpi"]
BUILT_MPI = [MPIRUN.parents[1]] if IS_CONDA else SYSTEM_MPI


def output(*words, **options):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def bundle():
    with tempfile.TemporaryDirectory(prefix="llm-test-") as scratch:
        archive, folder = Path(scratch, "bundle.tar.gz"), Path(scratch, "our  (new) $tools é's")
        output(ROOT / "deploy/bundle.sh", "--build", BUILD, archive)
        assert archive.stat().st_size < (50 if IS_CONDA else 25) << 20  # conda's hwloc needs ICU
        folder.mkdir()
        output("tar", "-xzf", archive, "-C", folder)
        (top,) = folder.iterdir()
        yield top


@pytest.fixture(scope="module")
def answer():
    return cli("run", TINY, **PROMPT).stdout


def test_it_has_checksums_and_licences(bundle):
    listed = output("sha256sum", "--check", "SHA256SUMS", cwd=bundle).count(": OK\n")
    assert listed == sum(path.is_file() and not path.is_symlink() for path in bundle.rglob("*")) - 1
    for package in ("openmpi", "libzmq5", "libsodium", "libstdc"):
        assert any(path.stat().st_size for path in (bundle / "licenses").glob(f"*{package}*")), package


def test_without_cuda_it_says_how_to_get_the_gpu_check(bundle):
    result = Process([bundle / "bin/llm-cluster", "doctor", "--gpu-check"]).wait()
    assert result.status == 2 and "make the bundle with --cuda" in result.stderr


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    titles = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_its_manual_has_no_dead_link(bundle):
    links = [
        (page, link)
        for page in (bundle / "share/doc/llm-cluster").rglob("*.md")
        for link in re.findall(r"\]\((?!https?:)([^) ]+)\)", re.sub(r"`[^`\n]+`", "", page.read_text()))
    ]
    dead = []
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            dead.append(f"{page.name}: {link}")
    assert len(links) > 100 and dead == []


def test_its_units_run_its_own_programs(bundle):
    for unit in (ROOT / "deploy/systemd").iterdir():
        text = (bundle / "lib/systemd/system" / unit.name).read_text().replace("\\\n", "")
        words = re.search("^ExecStart=(.*)", text, re.M)[1].split()
        for program in [words[0], *(word for word in words if word.endswith("llm-worker"))]:
            assert os.access(bundle / Path(program).relative_to("/opt/llm-cluster"), os.X_OK)


def test_a_program_built_with_its_pkg_config_file_runs_as_it_is(bundle, tmp_path):
    moved = tmp_path / "one, two"  # pkg-config itself cannot take the quote in the fixture's path
    moved.symlink_to(bundle)
    search = {"PATH": os.environ["PATH"], "PKG_CONFIG_LIBDIR": moved / "lib/pkgconfig"}
    words = shlex.split(output("pkg-config", "--cflags", "--libs", "llmclient", env=search))
    (tmp_path / "app.c").write_text(
        "#include <llmclient.h>\n#include <stdio.h>\nint main(void) { puts(llm_version()); }"
    )
    output("cc", "app.c", *words, cwd=tmp_path)
    assert output(tmp_path / "a.out", env={}).strip() == bundle.name.removeprefix("llm-cluster-")
    loaded = output(tmp_path / "a.out", env={"LD_TRACE_LOADED_OBJECTS": "1"})
    for library in ("libllmclient", "libzmq", "libsodium"):
        assert Path(re.search(rf"{library}\S+ => (.*) \(0x", loaded)[1]).parent.samefile(bundle / "lib")


def test_it_runs_without_root_on_a_host_that_has_only_glibc(bundle, answer, tmp_path):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode or os.getuid():
        pytest.skip("this user cannot make a namespace")
    glibc = [
        Path(name) for name in output("dpkg-query", "--listfiles", "libc6").split() if "gconv" not in name
    ]
    for path in [Path("/bin/sh"), *filter(Path.is_file, glibc)]:
        (tmp_path / path.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / path.relative_to("/"))
    for name in ("lib", "lib64"):  # Debian 13 lists its files under /usr
        if not (tmp_path / name).exists():
            (tmp_path / name).symlink_to(f"usr/{name}")
    shutil.copytree(bundle, tmp_path / "a b", symlinks=True)
    for name in ("", "dev", "proc", "sys", "tmp"):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name).chmod(0o1777)
    enter = 'for d in dev proc sys; do mount --rbind /$d "$0/$d"; done\n'
    enter += 'exec chroot --userspec=65534:65534 "$0" "$@"'
    command = ["/a b/bin/llm-cluster", "run", "/a b/share/llm-cluster/tiny", *flags(quiet=True, **PROMPT)]
    result = Process(["unshare", "--mount", "sh", "-ec", enter, tmp_path, *command]).wait()
    assert (result.stdout, result.stderr) == (answer, "")


def test_an_old_glibc_is_named(bundle, tmp_path):
    (tmp_path / "getconf").write_text("#!/bin/sh\necho glibc 2.17")
    (tmp_path / "getconf").chmod(0o755)
    result = Process([bundle / "bin/llm-cluster", "--version"], env={"PATH": tmp_path}).wait()
    stated = re.search(r"glibc 2\.\d+ or later", (bundle / "README.txt").read_text())[0]
    assert result.status == 2 and stated in result.stderr and "2.17" in result.stderr


def test_it_connects_to_nothing_but_itself(bundle, answer, tmp_path):
    if subprocess.run(["strace", "true"], capture_output=True).returncode:
        pytest.skip("this user may not trace a process")
    (tmp_path / "link").symlink_to(bundle / "bin/llm-cluster")
    trace = ["strace", "-f", "-o", tmp_path / "calls", "-e", "trace=connect,sendto,sendmsg,sendmmsg"]
    assert Process([*trace, tmp_path / "link", "run", TINY, *flags(**PROMPT)]).wait().stdout == answer
    calls = (tmp_path / "calls").read_text(errors="replace")
    assert set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls)) == {"127.0.0.1"}


def test_eight_deepspeed_shards_on_sixteen_ranks_across_two_hosts(bundle):
    model = FIXTURES / "deepspeed-bloom/int8-tp8"
    request = {"prompt_ids": [5, 9, 2, 7], "max_tokens": 12, "ignore_eos": True, "json": True}
    program = bundle / "bin/llm-cluster"
    with two_hosts() as hosts:
        for host in ("node-a", "node-b"):
            for folder in BUILT_MPI:
                hosts.on_boot(host, "mount", "-t", "tmpfs", "hidden", folder)
        options = {"n": 16, "hostfile": hosts.hostfile(8, 8), "http": "off"}
        server = hosts.start("node-a", "serve", model, program=program, **options)
        wait_for(lambda: "serving at" in server.stderr or not server.running, "the cluster")
        assert "int8" in server.stderr and "16 ranks (tp 8, pp 2)" in server.stderr, server.stderr
        daemon = bundle / "libexec" / ("orted" if mpi_version() < "5" else "prted")
        assert {daemon.samefile(f"/proc/{pid}/exe") for pid in server.pids("orted")} == {True}
        found = hosts.start("node-a", "generate", program=program, **request).wait().stdout
        server.signal(signal.SIGINT)
        assert server.wait(linger=10).status == 0
    assert found == cli("run", model, n=1, **request).stdout


@pytest.mark.parametrize("words", [[], ["out.zip"], ["--fast", "a.tar.gz"], ["--build", "/", "a.tar.gz"]])
def test_bad_usage_writes_nothing(words, tmp_path):
    result = Process([ROOT / "deploy/bundle.sh", *words], cwd=tmp_path).wait()
    assert (result.status, len(result.stderr.splitlines()), list(tmp_path.iterdir())) == (2, 1, [])

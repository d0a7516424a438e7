#!/usr/bin/env bash
set -euo pipefail

usage() {
    cat <<'END'
Usage: deploy/packages.sh SET...

Installs the Debian packages that are missing, as root or through sudo.

  build    to build and run the programs
  package  to make the bundle and the .deb
  test     to run the tests
  arm      to test the Arm kernels on another processor
  fuzz     to run the fuzzers
  lint     to run .ci/lint
  ci       to run .ci/run, which installs the other sets as it needs them

Example: deploy/packages.sh build test
END
}

build=(
    gcc libc6-dev make cmake ninja-build pkg-config curl ca-certificates
    libopenmpi-dev openmpi-bin libzmq3-dev libsodium-dev libprotobuf-c-dev protobuf-c-compiler
    libhwloc-dev libjansson-dev libmicrohttpd-dev libpcre2-dev libutf8proc-dev libxxhash-dev zlib1g-dev
)
package=(patchelf dpkg-dev file)
arm=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user)
test=(chromium strace libcmocka-dev python3-pytest python3-numpy python3-jsonschema python3-venv openssl procps iproute2)
fuzz=(clang libclang-rt-dev)
lint=(git clang-format clang-tidy shellcheck python3-venv)
ci=(ccache)

say() { printf 'packages.sh: %s\n' "$*" >&2; }

installed() { [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]; }

wanted=()
for name in "$@"; do
    case $name in
    build) wanted+=("${build[@]}") ;;
    package) wanted+=("${package[@]}") ;;
    arm) [[ $(uname -m) != x86_64 ]] || wanted+=("${arm[@]}") ;;
    test) wanted+=("${test[@]}") ;;
    fuzz) wanted+=("${fuzz[@]}") ;;
    lint) wanted+=("${lint[@]}") ;;
    ci) wanted+=("${ci[@]}") ;;
    -h | --help) usage && exit ;;
    *) say "there is no set named '$name'; choose from build, package, test, arm, fuzz, lint and ci." && exit 2 ;;
    esac
done
(($#)) || { usage >&2 && exit 2; }

if ! command -v apt-get >/dev/null; then
    say "this system has no apt-get; going on as if it has its own versions of: ${wanted[*]}"
    exit
fi

missing=()
for name in "${wanted[@]}"; do
    installed "$name" || missing+=("$name")
done
((${#missing[@]})) || exit 0

apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3)
if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
        say "packages are missing and there is no sudo. As root, run: apt-get install ${missing[*]}"
        exit 1
    fi
    apt=(sudo "${apt[@]}")
fi

say "installing ${missing[*]}"
# One unreachable third-party source fails the update, yet the install may well work.
"${apt[@]}" update >&2 || say "apt-get update failed; trying with the package lists at hand."
"${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >&2

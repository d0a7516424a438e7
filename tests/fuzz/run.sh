#!/usr/bin/env bash
set -euo pipefail

usage() {
    cat <<'END'
Usage: tests/fuzz/run.sh [NAME [LIBFUZZER_OPTION...]]

Builds the libFuzzer targets in build-fuzz/, with clang, ASan and UBSan, and gives each a short run,
which tries the same inputs each time.
With a NAME it runs that target until it is stopped, and keeps what it learns in build-fuzz/NAME.corpus/.
An input that fails is saved as build-fuzz/NAME-crash-*; give that file to build-fuzz/bin/fuzz_NAME to repeat it.

Example: tests/fuzz/run.sh torch -max_total_time=600
END
}

cd "$(dirname "$0")/../.."
name=${1-}
case $name in -h | --help) usage && exit ;; esac
if [[ $name && ! -f tests/fuzz/fuzz_$name.c ]]; then
    echo "run.sh: there is no tests/fuzz/fuzz_$name.c." >&2
    exit 2
fi

deploy/packages.sh build fuzz
CC=clang cmake -S . -B build-fuzz -G Ninja --log-level=WARNING -DLLM_FUZZ=ON -DLLM_SANITIZE=address,undefined \
    -DCMAKE_C_FLAGS_RELEASE= # which keeps the assertions
if [[ ! $name ]]; then
    cmake --build build-fuzz --target fuzzers
    exec ctest --test-dir build-fuzz --output-on-failure --no-tests=error --parallel "$(nproc)"
fi
cmake --build build-fuzz --target "fuzz_$name"
cd build-fuzz
mkdir -p "$name.corpus"
exec "bin/fuzz_$name" "-seed_inputs=@$name.seeds" "-artifact_prefix=$name-" "${@:2}" "$name.corpus"

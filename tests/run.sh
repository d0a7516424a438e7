#!/usr/bin/env bash
set -euo pipefail

usage() {
    cat <<'END'
Usage: tests/run.sh [--sanitize | --threads] [CTEST_OPTION...]

Installs what is missing, builds in build/ and runs every test through CTest.
With --sanitize it builds in build-sanitize/, with ASan and UBSan.
With --threads it builds in build-threads/, with ThreadSanitizer, and runs the tests of the threaded code.
The tests on real models are skipped unless deploy/fetch-model.sh has fetched those.

Example: tests/run.sh -R unit
END
}

cd "$(dirname "$0")/.."
folder=build
sanitizers=
targets=all
case ${1-} in
-h | --help) usage && exit ;;
--sanitize) folder=build-sanitize sanitizers=address,undefined && shift ;;
--threads)
    folder=build-threads sanitizers=thread && shift
    set -- -R 'unit.(client|coordinator|failover|machine|protocol)|system.(chat|http)$' "$@"
    targets=$(echo llm-{cluster,coordinator,worker} test_{client,coordinator,failover,machine,protocol})
    export TSAN_OPTIONS="suppressions='$PWD/tests/threads.supp'"
    ;;
esac

deploy/packages.sh build package test arm
tests/install-clients.sh || echo "run.sh: the tests with the openai, anthropic and huggingface_hub clients will be skipped." >&2
BUILD_TARGETS=$targets deploy/build.sh "$folder" -DBUILD_TESTING=ON -DLLM_SANITIZE="$sanitizers"
# Many tests mostly wait, so two more run than there are cores.
exec ctest --test-dir "$folder" --output-on-failure --no-tests=error --parallel "$(($(nproc) + 2))" "$@"

#!/usr/bin/env bash
set -euo pipefail

usage() {
    cat <<'END'
Usage: deploy/build.sh FOLDER [CMAKE_OPTION...]

Configures and builds the project in FOLDER. The programs land in FOLDER/bin.
BUILD_TARGETS may name the targets to build, with spaces between them.

Example: deploy/build.sh build -DLLM_WERROR=ON
END
}

case ${1-} in
-h | --help) usage && exit ;;
'' | -*) usage >&2 && exit 2 ;;
esac

# Unlike -G, the variable yields to the generator of a folder that is already configured.
if command -v ninja >/dev/null; then
    export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}
fi
cmake -S "$(dirname "$0")/.." -B "$1" --log-level=WARNING "${@:2}" >&2
read -ra targets <<<"${BUILD_TARGETS:-all}"
cmake --build "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${targets[@]}" >&2

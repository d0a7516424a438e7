#!/usr/bin/env bash
set -euo pipefail

usage() {
    cat <<'END'
Usage: tests/gpu-check.sh [--small] [--build FOLDER] [-DCMAKE_OPTION...] [ops] [speed] [nccl]

Checks and times the CUDA backend on this host's GPUs, and ends within 8 minutes.
It needs only CMake, make or ninja, a C and C++ compiler, and the CUDA Toolkit.

  ops             compare every operation with the CPU backend's
  speed           time each kernel and a decode step, at Llama-2-7B's and BLOOM-176B's sizes
  nccl            check and time NCCL, if there are two GPUs or more
  --small         use sizes that a simulator has time for
  --build FOLDER  where to build (default: build-gpu-check)

With no part named, it runs all three. It exits with 1 if a check fails; a missed speed target is only printed.

Example: tests/gpu-check.sh | tee gpu-check.txt
END
}

root=$(cd "$(dirname "$0")/.." && pwd)
folder=$root/build-gpu-check
limit=470
options=()
words=()
while (($#)); do
    case $1 in
    -h | --help) usage && exit ;;
    --small | ops | ops:* | speed | nccl) words+=("$1") ;;
    --build) [[ -n ${2-} ]] || { usage >&2 && exit 2; } && folder=$2 && shift ;;
    -D*) options+=("$1") ;;
    *) usage >&2 && exit 2 ;;
    esac
    shift
done

if [[ -e $folder/CMakeCache.txt ]] && ! grep -q '^LLM_GPU_CHECK_ONLY:BOOL=ON' "$folder/CMakeCache.txt"; then
    echo "gpu-check: $folder holds another build. Give --build a folder of its own" >&2
    exit 2
fi
mkdir -p "$folder"
echo "Building in $folder" >&2
if ! timeout --foreground "$limit" "$root/deploy/build.sh" "$folder" -DLLM_GPU_CHECK_ONLY=ON "${options[@]}" \
    2>"$folder/build.log"; then
    tail -n 30 "$folder/build.log" >&2
    echo "gpu-check: the build failed. All of its output is in $folder/build.log" >&2
    exit 2
fi
exec "$folder/bin/gpu-check" --seconds $((limit - SECONDS)) "${words[@]}"

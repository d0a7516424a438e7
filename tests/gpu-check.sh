#!/usr/bin/env bash
set -euo pipefail

usage() {
    cat <<'END'
Usage: tests/gpu-check.sh [OPTION...] [-DCMAKE_OPTION...] [ops] [speed] [nccl] [torch] [serve]

Checks and times the CUDA backend on this host's GPUs. Each part ends within 8 minutes, the first with the build.
It needs only CMake, make or ninja, a C and C++ compiler, and the CUDA Toolkit. A part that lacks more is skipped.

  ops                compare every operation, and whole steps, with the CPU backend's; ops:attention is one of them
  speed              time steps and kernels at the shapes of real models, beside cuBLAS
  nccl               check and time NCCL
  torch              time PyTorch and transformers at the same shapes
  serve              serve a random model of Llama-3-8B's shape, time it and check its log-probabilities

  --output FILE      the JSON file that results are added to (default: gpu-check.json in the build's folder)
  --build FOLDER     where to build (default: build-gpu-check)
  --programs FOLDER  where serve finds llm-cluster (default: build/bin, or on PATH)
  --python PROGRAM   for torch and serve (default: python3)
  --seconds N        the limit of each part; 0 for none (default: 470)
  --only WORDS       run only the cases whose names have all these words; may be repeated
  --list             name the cases, and run none
  --small            use sizes that a simulator has time for
  --layers N         give models at most so many layers, at their real widths
  --once             run each case once on the GPU, with no warm-up and no repeat

With no part named, it runs them all. It exits with 1 if a check fails; a missed speed target is only printed.

Example: tests/gpu-check.sh ops speed | tee gpu-check.txt
END
}

need_value() { [[ -n ${2-} ]] || { usage >&2 && exit 2; }; }

root=$(cd "$(dirname "$0")/.." && pwd)
folder=$root/build-gpu-check
limit=470
options=()
words=()
while (($#)); do
    case $1 in
    -h | --help) usage && exit ;;
    --small | --list | --once | ops | ops:* | speed | nccl | torch | serve) words+=("$1") ;;
    --output | --programs | --python | --only | --layers) need_value "$@" && words+=("$1" "$2") && shift ;;
    --seconds) need_value "$@" && limit=$2 && shift ;;
    --build) need_value "$@" && folder=$2 && shift ;;
    -D*) options+=("$1") ;;
    *) usage >&2 && exit 2 ;;
    esac
    shift
done
[[ $limit =~ ^[0-9]+$ ]] || { usage >&2 && exit 2; }

if [[ -e $folder/CMakeCache.txt ]] && ! grep -q '^LLM_GPU_CHECK_ONLY:BOOL=ON' "$folder/CMakeCache.txt"; then
    echo "gpu-check: $folder holds another build. Give --build a folder of its own" >&2
    exit 2
fi
# A host with no NCCL of its own often has the one that came with PyTorch.
if [[ ! ${NCCL_ROOT-} && ! -e /usr/include/nccl.h ]]; then
    NCCL_ROOT=$(python3 -c 'import nvidia.nccl as nccl; print(list(nccl.__path__)[0])' 2>/dev/null) && export NCCL_ROOT
fi
mkdir -p "$folder"
echo "Building in $folder" >&2
if ! timeout --foreground "$limit" "$root/deploy/build.sh" "$folder" -DLLM_GPU_CHECK_ONLY=ON "${options[@]}" \
    2>"$folder/build.log"; then
    tail -n 30 "$folder/build.log" >&2
    echo "gpu-check: the build failed. All of its output is in $folder/build.log" >&2
    exit 2
fi
defaults=(--output "$folder/gpu-check.json")
[[ ! -x $root/build/bin/llm-cluster ]] || defaults+=(--programs "$root/build/bin")
exec "$folder/bin/gpu-check" --seconds "$limit" --spent "$SECONDS" "${defaults[@]}" "${words[@]}"

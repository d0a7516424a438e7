#!/usr/bin/env bash
set -euo pipefail

usage() {
    cat <<'END'
Usage: deploy/quickstart.sh [PROMPT]

Installs what is missing, builds, fetches a small model and continues PROMPT on two ranks.
With no hub in reach it uses the tiny model in models/tiny.

Example: deploy/quickstart.sh "The capital of France is"
END
}

say() { printf 'quickstart.sh: %s\n' "$*" >&2; }

case ${1-} in
-h | --help) usage && exit ;;
-*) say "unknown option '$1'; see --help." && exit 2 ;;
esac
(($# <= 1)) || { say "put the prompt in quotes, as one argument." && exit 2; }
prompt=${1-Once upon a time}

cd "$(dirname "$0")/.."
deploy/packages.sh build
deploy/build.sh build

options=(-n 2 --max-tokens 100)
if model=$(deploy/fetch-model.sh HuggingFaceTB/SmolLM2-135M-Instruct ||
    deploy/fetch-model.sh openai-community/gpt2); then
    options+=(--repetition-penalty 1.2) # without one, models this small soon repeat a single sentence
else
    say "no model could be fetched from the hub. Using models/tiny, which only tells little stories."
    model=$PWD/models/tiny
fi

run=("$PWD/build/bin/llm-cluster" run "$model" "${options[@]}")
say "running: $(printf '%q ' "${run[@]}")--prompt ${prompt@Q}"
exec "${run[@]}" --prompt "$prompt"

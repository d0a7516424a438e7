#!/usr/bin/env bash
set -euo pipefail

usage() {
    cat <<'END'
Usage: deploy/fetch-model.sh ORG/NAME

Downloads a model's config, tokenizer and safetensors weights from the Hugging Face hub, unless
they are here already, and prints their folder. The folder appears only once it is complete.

  HF_ENDPOINT      the hub, or a mirror of it (default https://huggingface.co)
  HF_TOKEN         an access token, for gated models
  XDG_CACHE_HOME   models are kept in its llm-cluster/models/ORG/NAME (default ~/.cache)

Example: llm-cluster run "$(deploy/fetch-model.sh openai-community/gpt2)" --prompt "Hello"
END
}

say() { printf 'fetch-model.sh: %s\n' "$*" >&2; }

fail() {
    say "$*"
    exit 1
}

# Downloads file $1 into $partial. Returns false if the hub has no such file, and exits on any other failure.
try_download() {
    local status progress=(--silent --show-error)
    [[ -t 2 && $1 == *.safetensors ]] && progress=(--progress-bar)
    # The token goes through stdin, which keeps it out of the process list.
    status=$(curl "${progress[@]}" --location --connect-timeout 15 --speed-limit 1 --speed-time 300 \
        --retry 2 --header @- --write-out '%{http_code}' --output "$partial/$1" \
        --url "$hub/$model/resolve/main/$1" <<<"${HF_TOKEN:+Authorization: Bearer $HF_TOKEN}") ||
        fail "could not download $1 of $model from $hub. Check the network, or set HF_ENDPOINT to a mirror."
    case $status in
    200) ;;
    404) rm -f "$partial/$1" && return 1 ;;
    401 | 403) fail "$hub refuses $1 of $model (HTTP $status). Check the name; a gated model needs HF_TOKEN." ;;
    *) fail "$hub answered HTTP $status for $1 of $model. Try again later, or set HF_ENDPOINT to a mirror." ;;
    esac
}

download() {
    try_download "$1" || fail "$hub has no $1 for $model. Check the name, and that it is a safetensors model."
}

download_weights() {
    local index=model.safetensors.index.json shards shard
    try_download model.safetensors && return
    try_download $index || fail "$model has no safetensors weights. Choose a copy of the model that has."
    shards=$(grep -oE '"[A-Za-z0-9._-]+\.safetensors"' "$partial/$index" | tr -d '"' | sort -u) ||
        fail "the $index of $model names no weight files. Choose another copy of the model."
    for shard in $shards; do
        download "$shard"
    done
}

download_tokenizer() {
    if ! try_download tokenizer.json; then
        if try_download vocab.json; then
            download merges.txt
        else
            try_download tiktoken.model || true
        fi
    fi
    try_download tokenizer_config.json || true
    try_download chat_template.jinja || true
}

case ${1-} in
-h | --help) usage && exit ;;
esac
(($# == 1)) || { usage >&2 && exit 2; }
model=$1
if [[ ! $model =~ ^[A-Za-z0-9][A-Za-z0-9._-]*/[A-Za-z0-9][A-Za-z0-9._-]*$ ]]; then
    say "'$model' is not a model's name. Give ORG/NAME, such as openai-community/gpt2."
    exit 2
fi
hub=${HF_ENDPOINT:-https://huggingface.co}
hub=${hub%/}
folder=${XDG_CACHE_HOME:-$HOME/.cache}/llm-cluster/models/$model

if [[ ! -f $folder/config.json ]]; then
    [[ ! -e $folder ]] || fail "$folder has no config.json. Remove the folder and try again."
    command -v curl >/dev/null || fail "curl is missing. Install it with: deploy/packages.sh build"
    mkdir -p "${folder%/*}"
    partial=$(mktemp -d "${folder%/*}/.partial.XXXXXX")
    trap 'rm -rf "$partial"' EXIT
    chmod "$(umask -S)" "$partial"

    say "fetching $model from $hub"
    download config.json
    grep -q '"model_type"' "$partial/config.json" ||
        fail "what $hub sent as config.json is no model's config. Is a proxy or a login page in the way?"
    try_download generation_config.json || true
    download_tokenizer
    download_weights
    # Another run may have finished first, with the same files.
    mv -T "$partial" "$folder" 2>/dev/null || [[ -f $folder/config.json ]] || fail "could not create $folder."
fi
printf '%s\n' "$folder"

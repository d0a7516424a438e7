# shellcheck shell=bash
# Completes commands, flags and their choices. It reads them from --help, so it is never out of date.
# In zsh, first run: autoload bashcompinit && bashcompinit

_llm_cluster() {
    local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]} command=("${COMP_WORDS[0]}") words=
    [[ $word != = ]] || word=
    [[ $before != = ]] || before=${COMP_WORDS[COMP_CWORD - 2]}
    [[ ${command[0]} != *llm-cluster ]] || ((COMP_CWORD == 1)) || command+=("${COMP_WORDS[1]}")
    local help
    help=$("${command[@]}" --help 2>/dev/null)

    if [[ $word == -* ]]; then
        words="--help $(sed -nE 's/^  (-., )?(--[a-z-]+).*/\2/p' <<<"$help")"
    elif [[ $before =~ ^--[a-z-]+$ ]]; then
        words=$(sed -nE "/^  $before /s/.*: ([a-z0-9]+(, [a-z0-9]+)*)( \(.*)?$/\1/p" <<<"$help")
    elif ((COMP_CWORD == 1)); then
        words=$(sed -nE '/^Commands:/,/^$/s/^  ([a-z]+) .*/\1/p' <<<"$help")
    fi
    # shellcheck disable=SC2207 # none has a blank
    COMPREPLY=($(compgen -W "${words//,/}" -- "$word"))
}

complete -o default -F _llm_cluster llm-cluster llm-coordinator llm-worker

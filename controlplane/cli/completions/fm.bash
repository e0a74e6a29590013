# Completion for fm-controlplane. In ~/.bashrc: eval "$(fm-fleet completion bash)"
_fm_controlplane() {
    local word words=() typed=${COMP_WORDS[COMP_CWORD]} program=fm-fleet
    # bash splits --option=value into three words.
    for word in "${COMP_WORDS[@]:0:COMP_CWORD}"; do
        [[ $word == = ]] || words+=("$word")
    done
    [[ $typed == = ]] && typed=
    [[ $1 == */* && -x ${1%/*}/fm-fleet ]] && program=${1%/*}/fm-fleet
    COMPREPLY=()
    while IFS= read -r word; do
        if [[ $word == :files ]]; then
            compopt -o filenames 2>/dev/null
            while IFS= read -r word; do COMPREPLY+=("$word"); done <<<"$(compgen -f -- "$2")"
            [[ ${COMPREPLY[0]} ]] || COMPREPLY=()
        elif [[ $word ]]; then
            printf -v word %q "$word"
            COMPREPLY+=("$word")
        fi
    done <<<"$("$program" __complete "${words[@]}" "$typed" 2>/dev/null)"
}
complete -F _fm_controlplane fm-control fm-fleet fm-spawn fm-teardown

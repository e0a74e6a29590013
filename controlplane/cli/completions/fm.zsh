#compdef fm-control fm-fleet fm-spawn fm-teardown
# Completion for fm-controlplane. In ~/.zshrc, after compinit: eval "$(fm-fleet completion zsh)"
_fm_controlplane() {
    local program=fm-fleet
    local -a before found
    before=("${(@Q)words[1,CURRENT-1]}")
    [[ $before[1] == */* && -x ${before[1]:h}/fm-fleet ]] && program=${before[1]:h}/fm-fleet
    compset -P 1 '--*=' && before+=("${IPREFIX%=}")
    found=(${(f)"$($program __complete "${before[@]}" "$PREFIX" 2>/dev/null)"})
    if [[ $found[1] == :files ]]; then
        _files
    else
        compadd -a found
    fi
}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then
    _fm_controlplane "$@"
fi
compdef _fm_controlplane fm-control fm-fleet fm-spawn fm-teardown

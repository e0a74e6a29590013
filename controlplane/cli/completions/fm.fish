# Completion for fm-controlplane. In ~/.config/fish/config.fish: fm-fleet completion fish | source
function __fm_controlplane
    set -l before (commandline -opc)
    set -l typed (commandline -ct)
    set -l program (string replace -r '[^/]*$' fm-fleet -- $before[1])
    command -q $program; or set program fm-fleet
    set -l found (command $program __complete $before "$typed" 2>/dev/null)
    if test "$found[1]" = :files
        __fish_complete_path "$typed"
    else
        string join \n -- $found
    end
end
for name in fm-control fm-fleet fm-spawn fm-teardown
    complete -c $name -f -a '(__fm_controlplane)'
end

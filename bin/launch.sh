# Sourced by each launcher, with $_fm_command set to its name and $_fm_self to its own file.
# Once the environment is there, this starts no process but the command itself.

case $_fm_self in */*) _fm_checkout=${_fm_self%/*}/.. ;; *) _fm_checkout=.. ;; esac

# Run a function of the lab, on the first Python that is new enough.
lab_python() {
    for _fm_python in python3 python3.15 python3.14 python3.13 python3.12 python3.11; do
        if "$_fm_python" -I -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            _fm_entry=$1
            shift
            exec "$_fm_python" -I -c "import sys; sys.path.insert(0, sys.argv.pop(1)); $_fm_entry" "$_fm_checkout" "$@"
        fi
    done
    echo "error: $_fm_command needs Python 3.11 or newer on PATH, with venv (on Debian: python3-venv)" >&2
    exit 1
}

if [ "$_fm_command" = fm-lab ]; then
    lab_python 'from lab.__main__ import main; sys.exit(main(sys.argv[1:]))' "$@"
fi

_fm_venv=${FM_LAB_DIR:-$_fm_checkout/.lab}/commands

# lab/setup.py writes the stamp last. Its first lines say which checkout and folder it was made for.
is_ready() {
    [ -f "$_fm_venv/ready" ] && [ -x "$_fm_venv/bin/python" ] && [ -x "$_fm_venv/bin/$_fm_command" ] &&
        ! [ "$_fm_checkout/pyproject.toml" -nt "$_fm_venv/ready" ] &&
        { IFS= read -r _fm_made_for && IFS= read -r _fm_made_in; } <"$_fm_venv/ready" &&
        [ "$_fm_made_for" -ef "$_fm_checkout" ] && [ "$_fm_made_in" -ef "$_fm_venv" ]
}

if ! is_ready; then
    (lab_python 'from lab.setup import prepare_commands; sys.exit(prepare_commands())') </dev/null >&2 || exit
fi
exec "$_fm_venv/bin/$_fm_command" "$@"

#!/bin/sh
# The lab's `sshd` is a link to this. As root, conda-forge's sshd wants the user `sshd` and the folder
# /var/empty, which only a system package makes. It gets both in a mount namespace, so the machine is unchanged.
set -e
prefix=${0%/*}/..
if [ "$(id -u)" != 0 ] || { [ -d /var/empty ] && id sshd >/dev/null 2>&1; }; then
    exec "$prefix/bin/sshd" "$@"
fi
mkdir -p "$prefix/scratch"
exec unshare --mount sh -ec '
    mount -t tmpfs -o mode=755 none "$0/scratch"
    cd "$0/scratch"
    { cat /etc/passwd; echo "sshd:x:65534:65534::/var/empty:/bin/false"; } >passwd
    mount --bind passwd /etc/passwd
    mkdir -p -m 755 var var/empty
    for folder in /var/*/; do
        mkdir -p ".$folder"
        mount --rbind "$folder" ".$folder"
    done
    mount --rbind var /var
    cd "$OLDPWD"
    exec "$0/bin/sshd" "$@"
' "$prefix" "$@"

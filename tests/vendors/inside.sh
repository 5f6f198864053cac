#!/bin/sh
# inside.sh ROOT FOLDERS COMMAND...: runs it in a root from install.sh, where it also sees those folders (a:b:c).
# Rusticl looks for its files by absolute path, and the root's libraries need its own libc. The mounts are private.
exec unshare --map-root-user --mount sh -ec '
    root=$1 folders=$2
    shift 2
    IFS=:
    for each in /dev /proc /sys /tmp $folders; do
        mkdir -p "$root$each"
        mount --rbind "$each" "$root$each"
    done
    exec /usr/sbin/chroot "$root" /usr/bin/env --chdir "$PWD" "$@"' - "$@"

#!/bin/sh
# install.sh ROOT SUITE PACKAGE...: unpacks Debian's packages, from the mirror that apt already uses, and registers nothing.
set -eu
root=$(realpath -m "$1") suite=$2
shift 2
state=$root/apt
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -v security | head -n 1)
mkdir -p "$state/lists/partial" "$state/archives/partial"
: > "$state/status"
for each in "${suite%-backports}" "$suite"; do
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $each main"
done | uniq > "$state/sources.list"

apt() {
    apt-get -qq -o Dir::Etc::sourcelist="$state/sources.list" -o Dir::Etc::sourceparts=- -o Dir::State::lists="$state/lists" \
        -o Dir::State::status="$state/status" -o Dir::Cache="$state" -o Debug::NoLocking=true -o APT::Sandbox::User="$(id -un)" "$@"
}
apt update
apt install --yes --download-only --no-install-recommends --target-release "$suite" "$@"
for each in "$state"/archives/*.deb; do dpkg --extract "$each" "$root"; done
for each in bin lib lib64; do [ -e "$root/$each" ] || ln -s "usr/$each" "$root/$each"; done
rm -r "$state"
touch "$root/installed"

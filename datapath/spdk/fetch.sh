#!/bin/sh
# Usage: fetch.sh ARCHIVE
#
# Writes the pinned SPDK files to ARCHIVE (a .tar.gz) once their digest is right. They come from
# Debian's source package "ceph" on this machine's apt mirror, or from the file that
# NVMEOPF_SPDK_ARCHIVE names: that package's tarball, or an ARCHIVE from another machine.
# Needs no root and changes nothing in the system's apt state.
set -eu

# shellcheck source=/dev/null
. "$(dirname "$0")/pin"
archive=$(realpath -m "$1")
work=$(mktemp -d "$archive.XXXXXX")
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM

# Unpacks the pinned files of tarball $1 into $work/spdk, and checks them.
unpack() {
	rm -rf "$work/spdk"
	mkdir "$work/spdk"
	for path in $SPDK_PATHS; do echo "*/src/spdk/$path"; done >"$work/members"
	tar -xf "$1" -C "$work/spdk" --no-same-owner --strip-components=3 \
		--wildcards --no-wildcards-match-slash -T "$work/members" || return 1
	digest=$(cd "$work/spdk" && find . ! -type d -print0 | LC_ALL=C sort -z |
		xargs -0 sha256sum | sha256sum | cut -d' ' -f1)
	[ "$digest" = "$SPDK_DIGEST" ] && return 0
	echo "error: SPDK in $1 has digest $digest, not the pinned $SPDK_DIGEST" >&2
	return 1
}

private_apt() {
	apt-get -q -o Dir::Etc::sourcelist="$work/apt/sources.list" \
		-o Dir::Etc::sourceparts="$work/apt/none" -o Dir::State::lists="$work/apt/lists" \
		-o Dir::Cache="$work/apt/cache" -o APT::Sandbox::User="$(id -un)" "$@"
}

# Downloads and checks ceph's tarball from mirror $1, release $2.
download() {
	echo "Fetching the source package ceph from $1 $2"
	rm -rf "$work/apt"
	mkdir -p "$work/apt/none" "$work/apt/lists/partial" "$work/apt/cache"
	echo "deb-src $1 $2 main" >"$work/apt/sources.list"
	private_apt update || return 1
	(cd "$work/apt" && private_apt source --download-only --tar-only ceph) || return 1
	unpack "$(find "$work/apt" -maxdepth 1 -name 'ceph_*.orig.tar.*' | head -n 1)"
}

from_apt() {
	# shellcheck source=/dev/null
	own=$(. /etc/os-release && echo "${VERSION_CODENAME:-}")
	# shellcheck disable=SC2016 # apt expands these
	mirrors=$(apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
		awk -v own="$own" '$1 == own || $1 ~ /^(old|un)?stable$|^(testing|sid)$/ {print $2}' |
		awk '!seen[$0]++')
	for release in $(echo trixie "$own" | tr ' ' '\n' | uniq); do
		for mirror in $mirrors; do
			download "$mirror" "$release" && return 0
		done
	done
	cat >&2 <<-END
		error: no apt mirror of this machine has SPDK $SPDK_VERSION in its source package ceph.
		Debian 13 has it. Download ceph_18.2.*+ds.orig.tar.xz from the folder pool/main/c/ceph of
		any Debian mirror, and run this again with NVMEOPF_SPDK_ARCHIVE set to that file.
	END
	return 1
}

if [ -n "${NVMEOPF_SPDK_ARCHIVE:-}" ]; then
	if [ ! -f "$NVMEOPF_SPDK_ARCHIVE" ]; then
		echo "error: NVMEOPF_SPDK_ARCHIVE names $NVMEOPF_SPDK_ARCHIVE, which is not a file" >&2
		exit 1
	fi
	unpack "$NVMEOPF_SPDK_ARCHIVE"
else
	from_apt
fi
# Same layout as Debian's tarball, so that ARCHIVE can be fed back in.
mkdir -p "$work/ceph/src"
mv "$work/spdk" "$work/ceph/src/"
tar -czf "$work/verified.tar.gz" -C "$work" ceph
mv "$work/verified.tar.gz" "$archive"

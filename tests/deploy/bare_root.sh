#!/bin/sh
# Usage: bare_root.sh ROOT RELEASE MIRROR PACKAGE...
# Makes a Debian with an sshd and no Python. Its only apt source is a folder with those packages.
set -eu
root=$1 release=$2 mirror=$3
shift 3

mmdebstrap --mode=root --variant=apt --include=openssh-server,sudo,iproute2,mount \
	--skip=cleanup/apt/lists --aptopt='Acquire::Check-Valid-Until "false"' \
	--dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/man/*' \
	"$release" "$root" "deb $mirror $release main"
chroot "$root" apt-get -qy install --download-only --no-install-recommends "$@"

mkdir "$root/srv/debs"
cd "$root/srv/debs"
mv "$root"/var/cache/apt/archives/*.deb .
# apt would decode the %3a of an epoch.
for file in *%*; do
	mv "$file" "$(echo "$file" | tr -d %)"
done
dpkg-scanpackages . >Packages
echo 'deb [trusted=yes] file:/srv/debs ./' >"$root/etc/apt/sources.list"
rm -rf "$root"/var/lib/apt/lists/* "$root/etc/resolv.conf"

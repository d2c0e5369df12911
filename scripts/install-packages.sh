#!/bin/sh
# Installs those of the named Debian packages that are missing. Needs root only if one is.
set -eu

missing=
for package; do
	dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
		missing="$missing $package"
done
[ -n "$missing" ] || exit 0

sudo=
if [ "$(id -u)" != 0 ]; then
	sudo=sudo
	command -v sudo >/dev/null || {
		echo "error: packages are missing. As root, run: apt-get install$missing" >&2
		exit 1
	}
fi
echo "Installing$missing"
# One unreachable third-party source must not stop us; the install says if it mattered.
$sudo apt-get -qq update || true
# shellcheck disable=SC2086 # one word a package
$sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends $missing

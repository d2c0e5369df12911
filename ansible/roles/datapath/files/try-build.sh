#!/bin/sh
# Usage: try-build.sh BUILD CORE
# Fails unless each program of the build runs on this node, and its target starts on that core.
set -eu
build=$1 core=$2

fail() {
	echo "the new build's $1" >&2
	exit 1
}

for name in opf-target opf-load opf-perf spdk-perf; do
	# A build against a site's own SPDK may have no perf.
	case $name in *-perf) [ -e "$build/bin/$name" ] || continue ;; esac
	said=$(timeout 60 "$build/bin/$name" --help 2>&1) || said="$said (status $?)"
	printf %s "$said" | grep -qiE 'usage|options' ||
		fail "$name does not run here: $(printf %s "$said" | tail -c 400)"
done

# The target gets no device and no port. DPDK refuses to start on a CPU that lacks what it needs.
folder=$(mktemp -d /tmp/nvmeopf-XXXXXXXX)
cd "$folder"
timeout --kill-after=10 120 env -i SPDK_NO_HUGE=1 "$build/bin/opf-target" --wait-for-rpc \
	--rpc-socket "$folder/rpc.sock" --mem-size 256 --cpumask "[$core]" >log 2>&1 </dev/null &
target=$!
trap 'kill $target 2>/dev/null || :; wait; rm -rf "$folder"' EXIT
until [ -S rpc.sock ]; do
	kill -0 $target 2>/dev/null || fail "target does not start here: $(tail -c 400 log)"
	sleep 0.02
done

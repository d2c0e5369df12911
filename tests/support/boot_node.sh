#!/bin/sh
# Usage: boot_node.sh NAME FOLDER HOST_KEY AUTHORIZED_KEYS FILES
# The first process of a test node, in new namespaces. FOLDER keeps what the node writes.
set -eu
name=$1 folder=$2 host_key=$3 authorized_keys=$4 files=$5
root=$folder/root

mkdir -p "$root" "$folder/upper" "$folder/work"
# It cannot be written to through the overlay, so the node has no way to change this machine.
mount -t overlay overlay -o "lowerdir=$files,upperdir=$folder/upper,workdir=$folder/work" "$root"
mount -t proc proc "$root/proc"
mount --bind "$root/proc/sys/net" "$root/proc/sys/net"
mount --rbind "$root/proc/sys" "$root/proc/sys"
mount -o remount,bind,ro "$root/proc/sys"
mount -t sysfs -o ro sysfs "$root/sys"
mount -t tmpfs -o mode=755 tmpfs "$root/run"
mount -t tmpfs -o mode=755 tmpfs "$root/dev"
for device in null zero full random urandom tty; do
	cp -a "/dev/$device" "$root/dev/"
done
mkdir "$root/dev/pts" "$root/run/sshd"
mkdir -m 1777 "$root/dev/shm"
mount -t devpts -o newinstance,ptmxmode=666 devpts "$root/dev/pts"
ln -s pts/ptmx "$root/dev/ptmx"
ln -s /proc/self/fd "$root/dev/fd"
hostname "$name"
ip link set lo up

if [ ! -e "$folder/set-up" ]; then
	# Empty, and not this machine's.
	for private in tmp root; do
		mkdir -p "$folder/$private"
	done
	chmod 1777 "$folder/tmp"
	rm -rf "$root/opt/nvmeopf" "$root/var/lib/nvmeopf"
	echo "127.0.0.1 localhost $name" >"$root/etc/hosts"
	for user in ops:61001 guest:61002; do
		echo "${user%:*}:*:${user#*:}:${user#*:}::/home/${user%:*}:/bin/sh" >>"$root/etc/passwd"
		echo "${user%:*}:*:19000::::::" >>"$root/etc/shadow"
		install -d -o "${user#*:}" "$root/home/${user%:*}"
	done
	echo 'ops ALL=(ALL) NOPASSWD: ALL' >"$root/etc/sudoers.d/ops"
	install -m 600 "$host_key" "$root/etc/ssh/test_host_key"
	install -m 644 "$authorized_keys" "$root/etc/ssh/test_authorized_keys"
	cat >"$root/etc/ssh/sshd_config" <<-END
		HostKey /etc/ssh/test_host_key
		AuthorizedKeysFile /etc/ssh/test_authorized_keys
		PasswordAuthentication no
		KbdInteractiveAuthentication no
		Subsystem sftp internal-sftp
	END
	touch "$folder/set-up"
fi
mount --bind "$folder/tmp" "$root/tmp"
mount --bind "$folder/root" "$root/root"

cd "$root"
pivot_root . mnt
umount -l /mnt
# As init, the shell reaps orphans.
/usr/sbin/sshd -D -e &
wait

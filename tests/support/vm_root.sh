#!/bin/sh
# Usage: vm_root.sh FOLDER RELEASE SOURCES PACKAGES
# Makes the test VMs' root.img, vmlinuz and initrd.img in FOLDER: a small Debian RELEASE, from the
# apt sources in the file SOURCES, with PACKAGES too, of which one is a kernel.
set -eu
folder=$1 release=$2 sources=$3 packages=$4
root=$folder/root

packages=$packages,initramfs-tools,zstd,kmod,udev,systemd-sysv,dbus,libpam-systemd,procps
packages=$packages,openssh-server,sudo,python3,python3-venv,python3-apt,ca-certificates
packages=$packages,nvme-cli,fio,e2fsprogs,iproute2,ethtool,pciutils,libaio-dev,liburing-dev,libnuma1,openssl

mkdir -p "$folder/before/etc/initramfs-tools/conf.d" "$folder/before/usr/share/initramfs-tools/modules.d"
echo MODULES=list >"$folder/before/etc/initramfs-tools/conf.d/small"
echo RESUME=none >"$folder/before/etc/initramfs-tools/conf.d/resume"
printf '%s\n' virtio_pci virtio_blk ext4 crc32c_generic qemu_fw_cfg \
	>"$folder/before/usr/share/initramfs-tools/modules.d/root"

mmdebstrap --mode=root --variant=apt --include="$packages" --skip=cleanup/apt/lists \
	--aptopt='Acquire::Check-Valid-Until "false"' --aptopt='Acquire::Languages "none"' \
	--dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
	--dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
	--setup-hook="sync-in '$folder/before' /" "$release" "$root" "$sources"

# QEMU hands each VM a script that gives it its name, address and keys.
cat >"$root/etc/systemd/system/identity.service" <<-END
	[Unit]
	DefaultDependencies=no
	ConditionPathExists=!/etc/ssh/test_host_key
	After=systemd-remount-fs.service
	Before=sysinit.target systemd-networkd.service
	[Service]
	Type=oneshot
	ExecStart=/bin/sh -e /sys/firmware/qemu_fw_cfg/by_name/opt/identity/raw
	[Install]
	WantedBy=sysinit.target
END
cat >"$root/etc/ssh/sshd_config" <<-END
	HostKey /etc/ssh/test_host_key
	AuthorizedKeysFile /etc/ssh/test_authorized_keys
	PasswordAuthentication no
	KbdInteractiveAuthentication no
	Subsystem sftp internal-sftp
END
echo 'ops ALL=(ALL) NOPASSWD: ALL' >"$root/etc/sudoers.d/ops"
echo '/dev/vda / ext4 defaults,noatime 0 0' >"$root/etc/fstab"
rm -f "$root"/etc/ssh/ssh_host_* "$root"/etc/nvme/host* "$root/etc/hostname" "$root/etc/resolv.conf"
chroot "$root" sh -e <<-END
	useradd --create-home --password '*' --uid 61001 ops
	useradd --create-home --password '*' --uid 61002 guest
	systemctl --quiet enable identity systemd-networkd systemd-networkd-wait-online
	systemctl --quiet mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer fstrim.timer \
		e2scrub_all.timer e2scrub_reap.service getty.target fio.service
END

cp "$root"/boot/vmlinuz-* "$folder/vmlinuz"
cp "$root"/boot/initrd.img-* "$folder/initrd.img"
mke2fs -q -t ext4 -E lazy_itable_init=0 -d "$root" "$folder/root.img" 16G
rm -rf --one-file-system "$root" "$folder/before"

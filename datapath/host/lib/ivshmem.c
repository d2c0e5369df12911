#include "host/lib/ivshmem.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The memory is BAR 2, which Linux lets a process map with no driver. */
#define MEMORY "resource2"
#define IVSHMEM_ALIAS "pci:v00001AF4d00001110"

static bool starts_with(int folder, const char *name, const char *prefix)
{
	char text[sizeof(IVSHMEM_ALIAS)];
	size_t length = strlen(prefix);
	int fd = openat(folder, name, O_RDONLY | O_CLOEXEC);
	bool starts = fd >= 0 && read(fd, text, length) == (ssize_t)length &&
		      memcmp(text, prefix, length) == 0;

	if (fd >= 0)
		close(fd);
	return starts;
}

/* A device that was hot-plugged answers to no address until it is enabled. */
static bool enable(int folder)
{
	bool is_enabled = !starts_with(folder, "enable", "0");
	int fd = is_enabled ? -1 : openat(folder, "enable", O_WRONLY | O_CLOEXEC);

	if (fd >= 0) {
		is_enabled = write(fd, "1", 1) == 1;
		close(fd);
	}
	return is_enabled;
}

/* It only reads, since the device may be another program's. */
static int open_device(struct opf_ivshmem *device, int folder, const char *subnqn)
{
	struct opf_ivshmem_header *header;
	struct stat facts;

	if (!starts_with(folder, "modalias", IVSHMEM_ALIAS))
		return -ENODEV;
	device->fd = openat(folder, MEMORY, O_RDWR | O_CLOEXEC);
	if (device->fd < 0 || !enable(folder) || fstat(device->fd, &facts))
		return -EACCES;
	if ((uint64_t)facts.st_size < OPF_IVSHMEM_MIN_SIZE)
		return -ENOENT;
	header = mmap(NULL, OPF_IVSHMEM_UNIT, PROT_READ | PROT_WRITE, MAP_SHARED, device->fd, 0);
	if (header == MAP_FAILED)
		return -EACCES;
	device->header = header;
	device->units = opf_min((uint64_t)facts.st_size, OPF_IVSHMEM_MAX_SIZE) / OPF_IVSHMEM_UNIT;
	if (header->magic != OPF_IVSHMEM_MAGIC ||
	    strncmp(header->subnqn, subnqn, sizeof(header->subnqn)))
		return -ENOENT;
	return 0;
}

static int find_device(struct opf_ivshmem *device, const char *subnqn)
{
	glob_t found = {0};
	int best = -ENODEV;

	glob("/sys/bus/pci/devices/*/" MEMORY, 0, NULL, &found);
	for (size_t i = 0; best && i < found.gl_pathc; i++) {
		int folder = open(dirname(found.gl_pathv[i]), O_PATH | O_CLOEXEC);
		int rc = open_device(device, folder, subnqn);

		if (folder >= 0)
			close(folder);
		if (rc)
			opf_ivshmem_close(device);
		if (!rc || (rc != -ENODEV && best != -EACCES))
			best = rc;
	}
	globfree(&found);
	return best;
}

/*
 * Each network namespace can mount a sysfs of its own, whose locks no other sees. So the first
 * sysfs that uses the device has it until the guest boots again.
 */
static bool join_lock_domain(const struct opf_ivshmem *device)
{
	FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
	uint64_t own, found = device->header->lock_domain;
	char start[sizeof("1234abcd")];
	bool has_boot = file && fgets(start, sizeof(start), file);
	struct stat facts;

	if (file)
		fclose(file);
	if (!has_boot || fstat(device->fd, &facts))
		return false;
	own = strtoull(start, NULL, 16) << 32 | (uint32_t)facts.st_dev;
	while (found >> 32 != own >> 32) {
		if (atomic_compare_exchange_strong(&device->header->lock_domain, &found, own))
			return true;
	}
	return found == own;
}

int opf_ivshmem_open(struct opf_ivshmem *device, const char *subnqn, const char **why)
{
	int rc;

	*device = (struct opf_ivshmem){.fd = -1};
	rc = find_device(device, subnqn);
	if (rc == -EACCES)
		*why = "this process may not use the guest's ivshmem device";
	if (rc == -ENOENT)
		*why = "the guest has no ivshmem device for this tenant";
	if (rc || join_lock_domain(device))
		return rc;
	opf_ivshmem_close(device);
	*why = "the ivshmem device has been used through another network namespace's /sys";
	return -EBUSY;
}

void opf_ivshmem_close(struct opf_ivshmem *device)
{
	if (device->header)
		munmap(device->header, OPF_IVSHMEM_UNIT);
	if (device->fd >= 0)
		close(device->fd);
	*device = (struct opf_ivshmem){.fd = -1};
}

uint32_t opf_ivshmem_lock(const struct opf_ivshmem *device, uint32_t from, uint32_t units)
{
	struct flock lock = {.l_type = F_UNLCK};

	fcntl(device->fd, F_OFD_SETLK, &lock);
	for (uint32_t unit = from; unit + units <= device->units; unit++) {
		lock = (struct flock){.l_type = F_WRLCK, .l_start = unit, .l_len = units};
		if (fcntl(device->fd, F_OFD_SETLK, &lock) == 0)
			return unit;
	}
	return 0;
}

/*
 * The guest names a process, which may be any on this machine. Of that process's files, the target
 * opens only memory that an ivshmem server has made for this tenant, and maps it only if the guest
 * has shown that it can write there.
 */
#include "target/shm/guest_memory.h"

#include <sys/syscall.h>

#include "spdk/log.h"

#include "os/shm_socket.h"
#include "target/shm/ivshmem_server.h"
#include "target/transport/queue_limits.h"

static bool has_tenants_name(int folder, const char *link, const struct opf_claim *claim)
{
	char wanted[PATH_MAX], found[PATH_MAX];
	int length = sprintf(wanted, "/memfd:" OPF_IVSHMEM_NAME "%s (deleted)", claim->subnqn);

	return readlinkat(folder, link, found, sizeof(found)) == length &&
	       memcmp(wanted, found, length) == 0;
}

/* The process could swap the file, so it is held by its path and checked before it is opened. */
static int open_if_tenants(int folder, const char *name, const struct opf_claim *claim)
{
	char link[32];
	struct stat facts;
	int held, memory = -1;

	if (!has_tenants_name(folder, name, claim) ||
	    (held = openat(folder, name, O_PATH | O_CLOEXEC)) < 0)
		return -1;
	sprintf(link, "/proc/self/fd/%d", held);
	if (has_tenants_name(AT_FDCWD, link, claim) && fstat(held, &facts) == 0 &&
	    S_ISREG(facts.st_mode) && facts.st_uid == geteuid())
		memory = open(link, O_RDWR | O_CLOEXEC);
	close(held);
	return memory;
}

static bool proves(int memory, const struct opf_claim *claim, size_t size)
{
	const off_t place = offsetof(struct opf_ivshmem_header, keys[claim->unit]);
	int seals = fcntl(memory, F_GET_SEALS);
	uint8_t key[OPF_SECRET_SIZE];
	struct stat facts;

	return seals >= 0 && seals & F_SEAL_SHRINK && fstat(memory, &facts) == 0 &&
	       (uint64_t)claim->unit * OPF_IVSHMEM_UNIT + size <= (uint64_t)facts.st_size &&
	       pread(memory, key, sizeof(key), place) == sizeof(key) &&
	       opf_secrets_match(key, claim->key);
}

/* Returns a descriptor, or -1. */
static int find_memory(const struct opf_claim *claim, size_t size)
{
	static atomic_flag warned = ATOMIC_FLAG_INIT;
	const struct dirent *entry;
	char path[32];
	DIR *files;
	int memory = -1;

	sprintf(path, "/proc/%d/fd", claim->pid);
	if (!(files = opendir(path))) {
		if (errno == EACCES && !atomic_flag_test_and_set(&warned))
			SPDK_WARNLOG("A guest of %s stays on TCP, since %s cannot be read. "
				     "Run the target as root, or as QEMU's user\n",
				     claim->subnqn, path);
		return -1;
	}
	while (memory < 0 && (entry = readdir(files))) {
		memory = open_if_tenants(dirfd(files), entry->d_name, claim);
		if (memory >= 0 && !proves(memory, claim, size)) {
			close(memory);
			memory = -1;
		}
	}
	closedir(files);
	return memory;
}

/*
 * The lock belongs to the open file, which the mapping keeps. So it lasts while a device may use
 * the region, and ends with this process too.
 */
static uint16_t lock_and_map(int memory, const struct opf_claim *claim, size_t size, uint8_t **base)
{
	const off_t offset = (off_t)claim->unit * OPF_IVSHMEM_UNIT;
	const struct flock lock = {.l_type = F_WRLCK, .l_start = offset, .l_len = size};

	if (fcntl(memory, F_OFD_SETLK, &lock))
		return errno == EAGAIN ? OPF_CLAIM_BUSY : OPF_CLAIM_RESOURCES;
	*base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory, offset);
	if (*base == MAP_FAILED)
		return OPF_CLAIM_RESOURCES;
	madvise(*base, size, MADV_DONTDUMP);
	/* An earlier queue's counts would have its commands executed again. */
	memset(*base, 0, OPF_PAGE);
	return 0;
}

uint8_t *opf_guest_memory_map(struct opf_claim *claim, size_t size)
{
	int vm = syscall(SYS_pidfd_open, claim->pid, 0), memory = find_memory(claim, size);
	uint8_t *base = NULL;

	if (memory < 0)
		claim->status = OPF_CLAIM_UNPROVEN;
	else if (vm >= 0 && opf_descriptor_is_reserved(vm))
		claim->status = OPF_CLAIM_RESOURCES;
	else
		claim->status = lock_and_map(memory, claim, size, &base);
	if (memory >= 0)
		close(memory);
	if (claim->status && vm >= 0)
		close(vm);
	claim->vm = claim->status ? -1 : vm;
	return claim->status ? NULL : base;
}

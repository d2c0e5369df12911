/*
 * Keeps two programs from using one drive. SPDK takes its own lock too late: by then it has opened
 * the UIO device, and closing that again stops the owner's DMA.
 */
#include <glob.h>
#include <sys/file.h>

#include "spdk/string.h"

#include "core/util.h"
#include "target/bdev/nvme/pci.h"

#define IN_USE "the drive is in use: this target or another process has it open"

/* Where SPDK's applications have their lock files: before release 21.01, and since. */
static const char *const claim_folders[] = {"/tmp", "/var/tmp"};

static void claim_path(char path[PATH_MAX], size_t index, const char *address)
{
	snprintf(path, PATH_MAX, "%s/spdk_pci_lock_%s", claim_folders[index], address);
}

/* False if another process has it. A file that cannot be opened is nobody's lock. */
static bool claim(int *fd, const char *path)
{
	const int flags = O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
	struct flock whole = {.l_type = F_WRLCK};

	/* Linux may refuse O_CREAT for another user's file in such a folder, even to root. */
	if ((*fd = open(path, flags)) < 0 && (*fd = open(path, flags | O_CREAT, 0600)) < 0)
		return true;
	if (fcntl(*fd, F_SETLK, &whole) == 0)
		return true;
	close(*fd);
	*fd = -1;
	return false;
}

static bool leads_to(const char *link, const char *uio)
{
	char target[PATH_MAX] = "";

	return readlink(link, target, sizeof(target) - 1) > 0 && strncmp(target, "/dev/", 5) == 0 &&
	       strcmp(target + 5, uio) == 0;
}

/*
 * Returns another process that has the drive's UIO device open, or 0. Its lock file may be in a
 * folder that we cannot see.
 */
static int uio_user(const char *address)
{
	char pattern[PATH_MAX];
	glob_t devices = {0}, links = {0};
	int user = 0;

	snprintf(pattern, sizeof(pattern), OPF_PCI_DEVICES "%s/uio/uio*", address);
	if (glob(pattern, 0, NULL, &devices) == 0)
		glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &links);
	for (size_t i = 0; i < links.gl_pathc && !user; i++) {
		int pid = atoi(links.gl_pathv[i] + strlen("/proc/"));

		if (pid != getpid() && leads_to(links.gl_pathv[i], basename(devices.gl_pathv[0])))
			user = pid;
	}
	globfree(&devices);
	globfree(&links);
	return user;
}

static int take(struct opf_pci_lock *lock, const char *address, char why[OPF_PCI_WHY_SIZE])
{
	char path[PATH_MAX];
	int user;

	/*
	 * This lock comes first. The others belong to the process, so they would not stop this
	 * target from opening the drive twice.
	 */
	if (flock(lock->resource, LOCK_EX | LOCK_NB))
		return opf_pci_refuse(why, -EWOULDBLOCK, IN_USE);
	for (size_t i = 0; i < opf_count_of(claim_folders); i++) {
		claim_path(path, i, address);
		if (!claim(&lock->claims[i], path))
			return opf_pci_refuse(why, -EWOULDBLOCK, IN_USE);
	}
	if ((user = uio_user(address)))
		return opf_pci_refuse(why, -EWOULDBLOCK,
				      "the drive is in use: process %d has it open", user);
	return 0;
}

int opf_pci_lock(struct opf_pci_lock *lock, const char *address, char why[OPF_PCI_WHY_SIZE])
{
	char path[PATH_MAX];
	int rc;

	snprintf(path, sizeof(path), OPF_PCI_DEVICES "%s/resource0", address);
	*lock = (struct opf_pci_lock){open(path, O_RDONLY | O_CLOEXEC), {-1, -1}};
	if (lock->resource < 0) {
		rc = -errno;
		return opf_pci_refuse(why, rc, "cannot lock the drive, which needs root: %s",
				      spdk_strerror(-rc));
	}
	if ((rc = take(lock, address, why)))
		opf_pci_unlock(lock, address);
	return rc;
}

void opf_pci_unlock(struct opf_pci_lock *lock, const char *address)
{
	char path[PATH_MAX];
	struct stat file;

	for (size_t i = 0; i < opf_count_of(claim_folders); i++) {
		if (lock->claims[i] < 0)
			continue;
		claim_path(path, i, address);
		/*
		 * SPDK may have removed the file already, and its name may be another process's
		 * lock by now.
		 */
		if (fstat(lock->claims[i], &file) == 0 && file.st_nlink)
			unlink(path);
		close(lock->claims[i]);
	}
	close(lock->resource);
}

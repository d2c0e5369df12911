/*
 * A pool's witness: a small file on its owner's machine. With two targets it is the third voice,
 * which says whether one of them can be trusted while the other is missing.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/pool/private.h"

#define FORMAT "version 1, term %10" PRIu32 ", stale %04" PRIx32 "\n"

static int open_file(uint64_t pool, int flags)
{
	const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
	const bool has_state = state && *state == '/';
	char path[PATH_MAX];

	if (!has_state && (!home || *home != '/'))
		return -1;
	snprintf(path, sizeof(path), "%s%s/nvmeopf-pools/%016" PRIx64, has_state ? state : home,
		 has_state ? "" : "/.local/state", pool);
	for (char *slash = path; flags & O_CREAT && (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0700);
		*slash = '/';
	}
	return open(path, flags | O_CLOEXEC, 0600);
}

int opf_witness_open(struct opf_witness *witness, uint64_t pool, bool locks)
{
	/* Unlike flock()'s, this lock does not pass to a forked child. */
	const struct flock whole = {.l_type = F_WRLCK};
	struct opf_witness_note note;
	char text[64] = "";

	*witness = (struct opf_witness){.fd = open_file(pool, locks ? O_RDWR | O_CREAT : O_RDONLY)};
	if (witness->fd < 0)
		return 0;
	if (locks && fcntl(witness->fd, F_SETLK, &whole)) {
		const bool is_taken = errno == EAGAIN || errno == EACCES;

		opf_witness_close(witness);
		return is_taken ? -EBUSY : 0;
	}
	if (pread(witness->fd, text, sizeof(text) - 1, 0) > 0 &&
	    sscanf(text, FORMAT, &note.term, &note.stale) == 2)
		witness->note = note;
	return 0;
}

int opf_witness_write(struct opf_witness *witness, struct opf_witness_note note)
{
	char text[64];
	const int length = snprintf(text, sizeof(text), FORMAT, note.term, note.stale);
	ssize_t written;

	if (witness->fd < 0)
		return 0;
	written = pwrite(witness->fd, text, length, 0);
	/* A full disk takes no first note, and none is needed. */
	if (written < 0 && !lseek(witness->fd, 0, SEEK_END))
		return 0;
	if (written != length || fdatasync(witness->fd))
		return -errno ?: -EIO;
	witness->note = note;
	return 0;
}

void opf_witness_close(struct opf_witness *witness)
{
	if (witness->fd >= 0)
		close(witness->fd);
	witness->fd = -1;
}

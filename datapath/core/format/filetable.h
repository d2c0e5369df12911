/*
 * The table of the files on a volume, and the root block that says where it is.
 * docs/guides/files.md has the format. Nothing here does I/O.
 */
#ifndef OPF_FILETABLE_H
#define OPF_FILETABLE_H

#include "core/util.h"

#define OPF_FILES_BLOCK 4096u
#define OPF_FILES_CHUNK (UINT64_C(64) * OPF_KIB)
#define OPF_FILES_AREAS 4u
#define OPF_FILES_AREA_SIZE (512u * OPF_KIB)
/* The root has a chunk to itself, and the table's areas follow. */
#define OPF_FILES_FIRST_CHUNK (1 + OPF_FILES_AREAS * OPF_FILES_AREA_SIZE / OPF_FILES_CHUNK)
#define OPF_FILES_MAX_NAME 1023u

struct opf_root {
	uint64_t generation;
	uint64_t lock; /* The random number of the process that holds the lock, or 0. */
	uint32_t area, length, checksum; /* Where the table is, and its checksum. */
	uint32_t lock_area; /* The area that the lock's latest holder was given to write. */
};

void opf_root_encode(const struct opf_root *root, uint8_t block[OPF_FILES_BLOCK]);
/* Returns 0, -ENODATA if it is no root, -ENOTSUP if of a later version, or -EBADMSG. */
int opf_root_decode(struct opf_root *root, const uint8_t block[OPF_FILES_BLOCK]);

#define OPF_ENTRY_FOLDER 0x1u
#define OPF_ENTRY_DELETED 0x2u	  /* It has no name, and keeps its chunks until they are wiped. */
#define OPF_ENTRY_INCOMPLETE 0x4u /* A write to it has failed. */

struct opf_chunks {
	uint32_t first, count;
};

struct opf_entry {
	uint64_t id, size;
	uint64_t modified; /* In seconds since 1970. */
	uint16_t flags;
	/*
	 * Processes that may have written past `size`. While there are any, the file extends to the
	 * end of its chunks.
	 */
	uint16_t writers;
	/* Opens that have not been closed, including those of processes that have died. */
	uint32_t opens;
	char *name;
	struct opf_chunks *runs;
	uint32_t run_count;
};

/* A zeroed table is empty. Adding or dropping an entry moves the others in memory. */
struct opf_filetable {
	struct opf_entry *entries;
	size_t count;
};

void opf_filetable_clear(struct opf_filetable *table);
/* Replaces `table`. Returns 0, or -EBADMSG or -ENOMEM with `table` empty. */
int opf_filetable_decode(struct opf_filetable *table, const uint8_t *data, size_t length);
/* Returns the length, or -ENOSPC if that is more than `size`. */
long opf_filetable_encode(const struct opf_filetable *table, uint8_t *data, size_t size);

struct opf_entry *opf_filetable_named(const struct opf_filetable *table, const char *name);
struct opf_entry *opf_filetable_find(const struct opf_filetable *table, uint64_t id);
/* NULL without memory. */
struct opf_entry *opf_filetable_add(struct opf_filetable *table, uint64_t id, const char *name);
void opf_filetable_drop(struct opf_filetable *table, struct opf_entry *entry);

/* Every entry's runs in the order of the volume, with room for one more. NULL without memory. */
struct opf_chunks *opf_filetable_runs(const struct opf_filetable *table, size_t *count);
/* The chunks that no entry has, on a volume of `chunks`. */
uint64_t opf_filetable_free(const struct opf_filetable *table, uint32_t chunks);
/* Gives `entry` `more` chunks. Returns 0, -ENOSPC with nothing changed, or -ENOMEM. */
int opf_filetable_grow(struct opf_filetable *table, struct opf_entry *entry, uint64_t more,
		       uint32_t chunks);

static inline uint64_t opf_chunks_for(uint64_t bytes)
{
	return bytes / OPF_FILES_CHUNK + (bytes % OPF_FILES_CHUNK != 0);
}

uint64_t opf_entry_chunks(const struct opf_entry *entry);
/* The size that a reader must assume, which is all of its chunks while it has writers. */
uint64_t opf_entry_size(const struct opf_entry *entry);
/* Frees all but its first `chunks`. */
void opf_entry_trim(struct opf_entry *entry, uint64_t chunks);
/*
 * Returns where the file's `offset` is on the volume, or 0 past its chunks. Cuts `*length` to the
 * bytes that are contiguous there.
 */
uint64_t opf_entry_locate(const struct opf_entry *entry, uint64_t offset, uint64_t *length);

#endif

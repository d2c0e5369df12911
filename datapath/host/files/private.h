/* What the parts of files.h share. All but opf_files_enter() need its lock. */
#ifndef OPF_FILES_PRIVATE_H
#define OPF_FILES_PRIVATE_H

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "core/histogram.h"
#include "host/files/files.h"
#include "host/opf.h"

/* For this long after the table was read, a file's chunks are assumed to be still its own. */
#define OPF_FILE_TRUST_NS OPF_NS_PER_S
/* This long after a file was deleted while open, its chunks may be wiped. */
#define OPF_FILE_GRACE_MS 3000

/* settings.c */
struct opf_files_settings {
	struct opf_options volume;
	unsigned priority; /* OPF_LS or OPF_TC for all requests, or 0 to tell them apart. */
	uint32_t io_size;
	bool merges;
	long rank; /* -1 outside a parallel job. */
	const char *report;
};

extern struct opf_files_settings opf_files_settings;
int opf_files_read_settings(void);

/* report.c */
struct opf_files_class_counts {
	uint64_t reads, writes, read_bytes, written_bytes;
	struct opf_histogram latency;
};

struct opf_files_counts {
	struct opf_files_class_counts latency, throughput;
	uint64_t calls, failed_writes;
	uint64_t busy_ns; /* The time in which a command was outstanding. */
	struct opf_info info;
};

extern struct opf_files_counts opf_files_counts;
void opf_files_write_report(void);
void opf_files_forget_failures(void);

/* session.c */
/* Takes the lock, also if it fails, and connects unless there is a working connection. */
int opf_files_enter(void);
/*
 * Returns -EDEADLK in a signal handler whose thread has the lock. Call opf_files_leave() in that
 * case too.
 */
int opf_files_lock(void);
/* Returns `rc`. */
int opf_files_leave(int rc);
void opf_files_sleep(unsigned microseconds);
uint64_t opf_files_random(void);

/* disk.c. Commands are queued, and opf_disk_wait() returns the first error since its last call. */
enum opf_disk_op {
	OPF_DISK_READ,
	OPF_DISK_WRITE
};

int opf_disk_connect(void);
void opf_disk_disconnect(void);
void opf_disk_keep_alive(void);
/* It changes with each new connection. */
uint64_t opf_disk_epoch(void);
uint32_t opf_disk_chunks(void);
/* Of whole blocks, in as many commands as it takes. */
void opf_disk_transfer(enum opf_disk_op op, uint64_t offset, void *data, uint64_t length,
		       bool is_metadata);
/* Replaces a block if it is as `expected`, and says in `*swapped` whether it was. */
void opf_disk_swap(uint64_t offset, const void *expected, const void *block, bool is_metadata,
		   bool *swapped);
void opf_disk_zero(uint64_t offset, uint64_t length);
int opf_disk_wait(void);
/* Waits first. */
int opf_disk_flush(void);

/* catalog.c */
#define OPF_UNCHANGED 1

struct opf_change {
	/* Returns 0, OPF_UNCHANGED or a negative errno. It may be called several times. */
	int (*edit)(struct opf_change *change, struct opf_filetable *table);
	/* Chunks that the change frees, and that must be zeroed first. */
	struct opf_chunks wipe;
};

/* As of the last refresh or change that succeeded. */
extern struct opf_filetable opf_catalog;
/* -ENODATA, with no message, if the volume has none. */
int opf_catalog_probe(void);
int opf_catalog_refresh(void);
/* Atomic, and on the medium when it returns. */
int opf_catalog_change(struct opf_change *change);
/* On a volume that is all zeros. It does nothing if another process has been quicker. */
int opf_catalog_create(void);

/* names.c */
/* Whether a new entry may have that name: 0, -EEXIST, -EISDIR, -ENOTDIR or -ENAMETOOLONG. */
int opf_names_check_new(const struct opf_filetable *table, const char *name);
/* Wipes and frees the chunks of deleted files. */
int opf_names_reap(void);

struct opf_file {
	LIST_ENTRY(opf_file) link;
	struct opf_entry entry; /* Our copy, by the name that it was opened with. */
	uint64_t seen_ns;	/* When that copy was known to be current. */
	uint64_t written_end;	/* The end of the writes whose size is not recorded yet. */
	uint64_t epoch; /* The epoch of the connection that took its unflushed writes, or 0. */
	uint64_t read_end, read_ahead;
	int flags, error;
	bool is_buffered, is_joined, is_modified;
	bool is_counted; /* It is counted in its entry's `writers`. */
};

static inline bool opf_file_is_writable(const struct opf_file *file)
{
	return (file->flags & O_ACCMODE) != O_RDONLY;
}

/* file.c */
/* Forgets every open file, as a forked child must. */
void opf_files_abandon(void);
/* The entry's size, which is exact even while this process writes the file. */
uint64_t opf_file_size_here(const struct opf_entry *entry);

/* entry.c */
/* Copies the file's entry from the table, which was read no earlier than `began_ns`. */
int opf_file_take_entry(struct opf_file *file, uint64_t began_ns);
/* Puts the end of its writes in the table. */
int opf_file_record(struct opf_file *file, bool is_closing);
int opf_file_set_size(struct opf_file *file, uint64_t size);
/* Makes sure that its chunks are still its own. May wait for the disk. */
int opf_file_check(struct opf_file *file);
int opf_file_refresh(struct opf_file *file);
/* Makes it ready for writes up to `end`. */
int opf_file_reserve(struct opf_file *file, uint64_t end);
/* Keeps the first error for good. Returns `rc`. */
int opf_file_set_error(struct opf_file *file, int rc);
uint64_t opf_file_end(const struct opf_file *file);

/* pages.c: single blocks of the volume, in the order in which they were added. */
#define OPF_PAGES 512

struct opf_page {
	uint64_t offset;
	struct opf_file *file;
	bool is_metadata;
	bool is_whole; /* All of its data is valid. */
	bool is_fresh; /* The volume probably has zeros there. */
};

struct opf_pages {
	_Alignas(OPF_FILES_BLOCK) uint8_t data[OPF_PAGES][OPF_FILES_BLOCK];
	struct opf_page pages[OPF_PAGES];
	uint16_t index[4 * OPF_PAGES];
	unsigned count;
};

/* Each returns the page's number, or -1 if there is none, or no room. */
int opf_pages_find(const struct opf_pages *pages, uint64_t offset);
int opf_pages_add(struct opf_pages *pages, uint64_t offset);
void opf_pages_clear(struct opf_pages *pages);

/* A piece's part that is contiguous on the volume, and is whole blocks or lies within one. */
struct opf_span {
	uint64_t offset, length; /* The offset is on the volume, and 0 past the file's chunks. */
	uint8_t *data;
	bool is_direct; /* It is better not copied. */
};

/* Takes the next span off `piece`. */
struct opf_span opf_piece_take(struct opf_piece *piece, const struct opf_file *file);
bool opf_pieces_are_small(const struct opf_piece *pieces, size_t count);

/* writes.c and reads.c */
int opf_writes_drain(void);
void opf_writes_forget(void);
/* Zeroes all of its chunks from `offset` on. */
int opf_writes_erase(struct opf_file *file, uint64_t offset);
void opf_reads_forget(void);
/* Something is buffered, so the next fence has work to do. */
void opf_files_expect_fence(void);

#endif

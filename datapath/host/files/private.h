/*
 * What the parts of files.h share. All of it is used inside OPF_RUN(), unless it says otherwise.
 *
 * Two rules keep the volume safe from a process that is paused at any point, for any time:
 * - The table changes only by Compare and Write at the log's end, which fails if the table has
 *   changed since the process last saw it.
 * - Any other write goes to blocks of an inode that the process's session holds. Only a session
 *   that the target knows to have no connection loses its holds, and it must add to the log before
 *   it writes on a new connection.
 *
 * Reading the log changes the table, so no pointer into it outlives a call that may do I/O.
 */
#ifndef OPF_FILES_PRIVATE_H
#define OPF_FILES_PRIVATE_H

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/files/layout.h"
#include "core/histogram.h"
#include "host/files/files.h"
#include "host/opf.h"

/* settings.c */

struct opf_files_settings {
	struct opf_options volume;
	unsigned priority; /* OPF_LS or OPF_TC for all requests, or 0 to tell them apart. */
	uint32_t io_size;
	bool merges;
	long rank; /* -1 outside a parallel job. */
	uint64_t job;
};

extern struct opf_files_settings opf_files_settings;
int opf_files_read_settings(void);

/* report.c, for use at any time */

struct opf_files_class_counts {
	uint64_t reads, writes, read_bytes, written_bytes;
	struct opf_histogram latency;
};

struct opf_files_counts {
	struct opf_files_class_counts latency, throughput;
	uint64_t calls;
	uint64_t busy_ns; /* The time in which a command was outstanding. */
	struct opf_info info;
};

extern struct opf_files_counts opf_files_counts;
/* Fails the job, for the last failure that was told. */
void opf_report_job_failure(void);
/* Why the job has failed, or NULL. */
const char *opf_report_why_failed(void);
void opf_report_write(void);
void opf_report_forget(void);

/* session.c */

/*
 * Evaluates `call` under the process's lock, with a session and a table. If the connection is lost
 * meanwhile, whatever was under way returns -ERESTART, and `call` is evaluated anew.
 */
#define OPF_RUN(call) \
	({ \
		unsigned tries_ = 0; \
		int rc_ = opf_files_lock(); \
		if (!rc_) { \
			do \
				rc_ = opf_session_prepare() ?: (call); \
			while (opf_session_repeats(&rc_, &tries_)); \
		} \
		opf_files_leave(rc_); \
	})

/* Fails with -EDEADLK in a signal handler whose thread has the lock. Leave in that case too. */
int opf_files_lock(void);
/* Returns `rc`. */
int opf_files_leave(int rc);
/* With the lock alone: reads the settings and connects, but needs no table. */
int opf_session_connect(void);
int opf_session_prepare(void);
bool opf_session_repeats(int *rc, unsigned *tries);
/* Has the next call read the whole table again. Returns -ERESTART. */
int opf_session_doubt(void);
/* Begins the session, or takes it up again if the connection is a new one. */
int opf_session_resume(void);
/* A name or an attribute has changed, and is not yet on the medium. */
void opf_session_note_unflushed(void);
/* Puts all that has completed, of any process, on the medium. */
int opf_session_flush(void);

struct opf_own_session {
	uint64_t id;	     /* 0 until it is in the table. */
	uint64_t last;	     /* The log's position after its latest record. */
	uint64_t flushed_at; /* The log is on the medium up to here. */
	/* If this is UINT64_MAX, resuming sets it to `last` as the table has it, or to 0 if
	 * evicted. */
	uint64_t last_before_loss;
	bool is_resuming;
};

extern struct opf_own_session opf_self;

void opf_files_sleep(unsigned microseconds);
/* Larger than any ID that a table of version 1 gets, and positive as a signed number. */
uint64_t opf_files_random(void);
int64_t opf_files_now(void);

/*
 * disk.c, or for a pool host/pool/volume.c. Commands are queued, and opf_disk_wait() returns the
 * first error since its last call.
 */

/* In one command. Short enough that a volume's other users get their turns. */
#define OPF_DISK_MAX_ZERO_BLOCKS (16 * OPF_MIB / OPF_FILES_BLOCK)

enum opf_disk_op {
	OPF_DISK_READ,
	OPF_DISK_WRITE
};

/* Once the connection is lost, nothing is sent until this is called, and all gives -ERESTART. */
int opf_disk_connect(void);
/* As if the connection were lost. */
void opf_disk_suspend(void);
/* The process needs the volume no more. */
void opf_disk_end(void);
/* As a forked child must. */
void opf_disk_forget(void);
/* Keeps the connection alive, and returns whether a command could be sent at once. */
bool opf_disk_poll(void);
/* It changes with each new connection. */
uint64_t opf_disk_epoch(void);
uint64_t opf_disk_session(void);
uint64_t opf_disk_blocks(void);
/* If some parts of the volume suit new data better than others: all parts, the best first. */
size_t opf_disk_areas(const struct opf_extent **areas);
/* Valid until the next call. Returns -ENOTSUP, with no message, if the target cannot list them. */
int opf_disk_sessions(const struct opf_sessions **sessions);
/* In bytes that are whole blocks, and in as many commands as it takes. */
void opf_disk_transfer(enum opf_disk_op op, uint64_t offset, void *data, uint64_t length,
		       bool is_metadata);
/* Replaces a block if it is as `expected`, and says in `*swapped` whether it was. */
void opf_disk_swap(uint64_t offset, const void *expected, const void *block, bool is_metadata,
		   bool *swapped);
void opf_disk_zero(uint64_t block, uint64_t count);
int opf_disk_wait(void);
/* Waits first. */
int opf_disk_flush(void);

/* A transfer in blocks, which it waits for. */
static inline int opf_disk_move(enum opf_disk_op op, uint64_t block, void *data, uint64_t count,
				bool is_metadata)
{
	opf_disk_transfer(op, block * OPF_FILES_BLOCK, data, count * OPF_FILES_BLOCK, is_metadata);
	return opf_disk_wait();
}

/* store.c: the root and the checkpoints. The first two need only opf_session_connect(). */

struct opf_store {
	struct opf_root root;
	bool has_fallen_back; /* The latest checkpoint is damaged. */
	bool is_log_damaged;  /* At the table's position. */
};

extern struct opf_store opf_store;

/* Returns what opf_root_version() may, with no message. */
int opf_store_load(void);
/* Tells of such an error, and returns the errno for a program. */
int opf_store_explain(int rc);
/* Fails if that first block is the label of a pool's member. */
int opf_store_refuse_member(const uint8_t *root);
/* On a volume that is all zeros. It does nothing if another process has been quicker. */
int opf_store_create(void);
/* Returns a copy to free, or -EBADMSG with no message. */
int opf_store_read_checkpoint(const struct opf_checkpoint *at, uint8_t **data);
/* Reads the root again, and makes sure that the volume has not been formatted. */
int opf_store_refresh(void);
bool opf_store_is_published(void);
/* Makes the root point to the table's checkpoints. */
int opf_store_publish(void);

/* checkpoint.c */

/* Writes one if the log has grown long, or in any case if `insists`. */
int opf_checkpoint_write(bool insists);
/*
 * For a `build`: -ENOSPC if none could be written for so long that the rest of the log must be kept
 * for deleting files, and for the checkpoint that this makes room for.
 */
int opf_checkpoint_check(void);

/* log.c */

/* As of the last time that the log was read or added to. */
extern struct opf_table opf_table;
/* Edits of the log that did not fit the table, since it was loaded. */
extern uint64_t opf_log_refused;

/* For a table that was just loaded: applies the log. Returns -EBADMSG with no message. */
int opf_log_open(void);
int opf_log_catch_up(void);
/* Whether the log goes on within so many blocks after the table's position, which is damage. */
int opf_log_goes_on(unsigned blocks, bool *goes_on);
/* Ends the damaged block at the table's position, so that the log can be read past it. */
int opf_log_seal(void);
/*
 * Adds the edits that `build` passes to opf_log_edit(), all or none, and applies them. `build`
 * looks at the table, does no I/O, returns 0 or a negative errno, and may be called several times.
 * What it concludes holds for the latest table, even if it adds nothing.
 */
int opf_log_commit(int (*build)(void *argument), void *argument);
void opf_log_edit(const struct opf_edit *edit);
/* Whether the record has room for a few more edits that have no text. */
bool opf_log_has_room(void);

/* peers.c: other processes' sessions */

/* Evicts those that are gone. Returns how many more have no connection, or a negative errno. */
int opf_peers_watch(void);
/* Waits until each that has no connection is back or evicted. */
int opf_peers_settle(void);
/* Commits, and tries again while `build` returns -EAGAIN, which means that a peer is in the way. */
int opf_peers_commit(int (*build)(void *argument), void *argument, const char *waits_for);

/* space.c */

/* Adds edits that map free blocks to the holes in that range, as many as the record takes. */
void opf_space_map(uint64_t id, uint64_t offset, uint64_t count);
/* For a change that makes the table longer: 0 or -ENOSPC. */
int opf_space_check(void);
/* The same for a lock, which a full volume still takes. */
int opf_space_check_slack(void);
/* Commits. If that gives -ENOSPC, it frees what it can and tries again. */
int opf_space_commit(int (*build)(void *argument), void *argument);
/* Gives blocks to those bytes of a file, and more of them if it `expects_more`. */
int opf_space_reserve(struct opf_file *file, uint64_t offset, uint64_t length, bool expects_more);

/* wipe.c */

/* Zeroes and frees some of what was deleted. Returns 1, 0 if there was nothing, or an errno. */
int opf_wipe_step(void);
int opf_wipe_all(void);
/* The blocks that are about to be free, as far as the table shows. */
uint64_t opf_wipe_pending(void);

/* names.c. All but the last are for a `build`. */

/* `*entry` is NULL if the folder has no such name. */
int opf_names_find(uint64_t folder, const char *name, const struct opf_entry **entry);
int opf_names_add(uint64_t folder, const char *name, uint64_t id, mode_t mode, const char *target);
/* Gives it another name. If it `may_replace`, that may be the name of a file. */
int opf_names_link(const struct opf_inode *inode, uint64_t folder, const char *name,
		   bool may_replace);
/* Sets the size, and the times of modification and change. */
void opf_names_touch(const struct opf_inode *inode, uint64_t size);
/* From the table as it is. */
int opf_names_status(uint64_t id, struct stat *status);

/* file.c */

struct opf_file {
	LIST_ENTRY(opf_file) link;
	uint64_t id;
	const char *called;   /* In messages, while it has no name. */
	uint64_t hold;	      /* The flags that it needs. */
	uint64_t written_end; /* The end of its buffered writes that the table does not know of. */
	uint64_t written_at;  /* The log's position at the first of those. */
	uint64_t written_bytes;
	uint64_t read_end, read_ahead;
	int flags, error;
	bool is_buffered, is_shared, has_locks, is_closed;
	bool is_dirty; /* It has changed the file since the last flush. */
};

extern LIST_HEAD(opf_file_list, opf_file) opf_open_files;

/* For a message. Valid until the next call. */
const char *opf_file_name(const struct opf_file *file);
static inline bool opf_file_is_writable(const struct opf_file *file)
{
	return (file->flags & O_ACCMODE) != O_RDONLY;
}

/* The error after which it cannot be read. A full volume has lost nothing that was written. */
static inline int opf_file_damage(const struct opf_file *file)
{
	return file->error == -ENOSPC ? 0 : file->error;
}

bool opf_file_is_open(uint64_t id);
/* NULL only if the file is not held. */
struct opf_inode *opf_file_inode(const struct opf_file *file);
/* Makes sure that the session holds it. */
int opf_file_hold(struct opf_file *file);
/* For a `build`: -ERESTART if the session has lost its hold. */
int opf_file_held(const struct opf_file *file, const struct opf_inode **inode);
/* Keeps the first error for good, and fails the job. Returns `rc`. For use at any time. */
int opf_file_set_error(struct opf_file *file, int rc);
int opf_files_release_closed(void);
/* Without the lock. */
void opf_files_close_all(void);
/* As a forked child must. */
void opf_files_forget(void);
/* A flush has succeeded or failed. */
void opf_files_flushed(int rc);
/* The session has lost its holds, and perhaps its unflushed writes. */
void opf_files_orphan(bool has_lost_writes);

/* length.c */

uint64_t opf_file_length(const struct opf_file *file);
/* Records a write up to `end`, whose blocks were looked up at that position of the log. */
int opf_length_record(struct opf_file *file, uint64_t end, uint64_t position);
/* Writes out what is buffered, and records the lengths. An error stays with its file. */
int opf_length_record_buffered(void);
int opf_length_set(struct opf_file *file, uint64_t size);
/* Makes it zero past its size, unless it has a writer. */
int opf_length_clean(struct opf_file *file);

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
	uint64_t offset, length; /* The offset is on the volume, and 0 in a hole. */
	uint8_t *data;
	bool is_direct; /* It is better not copied. */
};

/* Takes the next span off `piece`. */
struct opf_span opf_piece_take(struct opf_piece *piece, const struct opf_inode *inode,
			       bool is_buffered);
bool opf_pieces_are_small(const struct opf_piece *pieces, size_t count);

/* writes.c and reads.c. None of these reads the log, but for the first two. */

/* Leaves it to the caller to record the write. `*position` is for opf_length_record(). */
int opf_writes_put(struct opf_file *file, const struct opf_piece *pieces, size_t count,
		   uint64_t *position);
/* Before a buffered transfer: reads the log if there has been a fence since the last. */
int opf_writes_pass_fence(void);
int opf_writes_drain(void);
/* Of that file, or of all if it is NULL. */
void opf_writes_forget(const struct opf_file *file);
void opf_reads_forget(void);

#endif

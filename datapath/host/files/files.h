/*
 * Files on a tenant's volume, for any number of processes on any machines at once, with no server
 * but the target. The volume and the settings come from the environment: see docs/guides/files.md.
 *
 * Any thread may call. Each function returns 0 or a negative errno, and sees every call that has
 * returned in any process, except as OPF_FILE_BUFFERED says. A call waits while the target
 * restarts. A failure that a program would not expect of a filesystem is also told on standard
 * error.
 *
 * A file or folder is known by its ID, which is its `st_ino` and is never used again. An ID that no
 * longer exists gives -ESTALE. Nothing here checks permissions.
 */
#ifndef OPF_FILES_H
#define OPF_FILES_H

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "core/files/extents.h"
#include "core/files/limits.h"

/* session.c */

/* Connects now, as any other call would. Fails if the volume has no file table. */
int opf_files_start(void);
/* Closes every file, wipes what was deleted, and writes the report. */
void opf_files_finish(void);
/* Writes the report as it stands, if the process has used the volume. */
void opf_files_report(void);
/* Puts every change of a name or an attribute on the medium. */
int opf_files_sync(void);

/*
 * A buffer of whole pages, or NULL. On shared memory, the target moves whole blocks straight to and
 * from it while the region has room. A forked child does not have it.
 */
void *opf_files_alloc(size_t size);
/* Returns false, and does nothing, if `buffer` is not from opf_files_alloc(). */
bool opf_files_free(void *buffer);

/* log.c */

/* A number that rises whenever this process learns that another may have changed the table. */
uint64_t opf_files_changes_by_others(void);

/* report.c */

/* Tells of a failure on standard error and in the report. Returns `error`, a negative errno. */
int opf_files_fail(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));
/*
 * The same, and the job fails whatever its program makes of the error: the report counts it in
 * `failed_writes`, and it is recorded on the volume under OPF_FILES_JOB. A failed write does all
 * that by itself.
 */
int opf_files_fail_job(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool opf_files_has_job_failed(void);

/* names.c. A `name` is one part of a path. A `status` may be NULL. */

int opf_files_lookup(uint64_t folder, const char *name, struct stat *status);
int opf_files_stat(uint64_t id, struct stat *status);
int opf_files_statvfs(struct statvfs *status);
int opf_files_read_link(uint64_t id, char target[OPF_FILES_MAX_TARGET + 1]);
/* Calls `each` for ".", ".." and every entry. It must call nothing of this header's. */
int opf_files_list(uint64_t folder,
		   int (*each)(void *argument, const char *name, uint64_t id, mode_t mode),
		   void *argument);
/* A file, folder, FIFO or socket, as `mode` says, or a symbolic link to `target`. */
int opf_files_make(uint64_t folder, const char *name, mode_t mode, const char *target,
		   struct stat *status);
int opf_files_link(uint64_t id, uint64_t folder, const char *name, struct stat *status);
/* A file that is open anywhere stays usable there, and keeps its space until it is closed. */
int opf_files_remove(uint64_t folder, const char *name, bool is_folder);
/* `flags` are renameat2()'s: 0, RENAME_NOREPLACE or RENAME_EXCHANGE. */
int opf_files_rename(uint64_t folder, const char *name, uint64_t new_folder, const char *new_name,
		     unsigned flags);
/* Sets the permissions and, as utimensat() does, the times. NULL leaves either as it is. */
int opf_files_set(uint64_t id, const mode_t *mode, const struct timespec times[2]);

/*
 * paths.c. A `path` starts at the volume's top folder, as "run1/out.h5" does, and "" is that
 * folder. It has no empty part, "." or "..". Symbolic links are not followed.
 */

/* Finds the folder of the path's last part, and points `*name` at that part. */
int opf_path_split(const char *path, bool makes_folders, uint64_t *folder, const char **name);
int opf_path_stat(const char *path, struct stat *status);

/* file.c */

struct opf_file;

enum opf_file_kind {
	/* A write is on the volume when it returns, with the file's length and time. */
	OPF_FILE_DIRECT,
	/*
	 * Small transfers are merged. Others are sure to see its writes, and it theirs, once both
	 * have called opf_files_fence(). With OPF_FILES_MERGE=0 it is OPF_FILE_DIRECT.
	 */
	OPF_FILE_BUFFERED,
};

/* `flags` are open()'s access mode and O_TRUNC. */
int opf_file_open(uint64_t id, int flags, enum opf_file_kind kind, struct opf_file **file);
/* The same by name, also with O_CREAT and O_EXCL. A new file gets the permissions `mode`. */
int opf_file_open_at(uint64_t folder, const char *name, int flags, mode_t mode,
		     enum opf_file_kind kind, struct opf_file **file);
/*
 * A new file for reading and writing that has no name, and is gone once it is closed without one.
 * Messages call it `called`, which must last as long as the file is open.
 */
int opf_file_open_nameless(const char *called, mode_t mode, struct opf_file **file);
/* Syncs such a file and names it. If it `may_replace`, it replaces a file that has that name. */
int opf_file_give_name(struct opf_file *file, uint64_t folder, const char *name, bool may_replace);
/* Syncs if it has written, and frees `file` whatever happens. */
int opf_file_close(struct opf_file *file);
uint64_t opf_file_id(const struct opf_file *file);
/* Whether another process had the file open for writing when this one opened it. */
bool opf_file_is_shared(const struct opf_file *file);
/* The length includes this process's buffered writes. */
int opf_file_stat(struct opf_file *file, struct stat *status);

/* Part of a transfer. */
struct opf_piece {
	uint64_t offset, length;
	uint8_t *data;
};

/* Once a write has failed, so does every later write, sync and close of that open file. */
int opf_file_write(struct opf_file *file, const struct opf_piece *pieces, size_t count);
/* Writes at the end, in one step for all processes. Sets the piece's offset. */
int opf_file_append(struct opf_file *file, struct opf_piece *piece);
/* What was never written reads as zero, also past the end. `*size` gets the file's length. */
int opf_file_read(struct opf_file *file, const struct opf_piece *pieces, size_t count,
		  uint64_t *size);
/* Puts the file's data, length and name on the medium. */
int opf_file_sync(struct opf_file *file);
/* The same if it was made or changed through `file` since the last sync, as close() needs. */
int opf_file_flush(struct opf_file *file);
int opf_file_resize(struct opf_file *file, uint64_t size);
/* As fallocate() with no flag, or with FALLOC_FL_KEEP_SIZE. */
int opf_file_allocate(struct opf_file *file, uint64_t offset, uint64_t length, bool keeps_size);

/*
 * Writes out what is buffered, records the files' lengths, and forgets what was read ahead. An
 * error waits in its file. It costs nothing while no buffered file was used since the last one.
 */
void opf_files_fence(void);
/* The same, and returns that error. */
int opf_file_fence(struct opf_file *file);

/*
 * mapped.c. A file's only user may read and write its blocks on the volume by itself, from many
 * threads at once. It must set the size to cover all that it has written before it closes the file.
 */

/* Replaces `extents` by a copy of the file's. They hold until it is cut or closed. */
int opf_file_extents(struct opf_file *file, struct opf_extents *extents, uint64_t *size);
/*
 * Gives blocks to that range, and to more after it, so that they may be written. If it `sets_size`,
 * the file then ends where they do. All of that is on the medium.
 */
int opf_file_reserve(struct opf_file *file, uint64_t offset, uint64_t length, bool sets_size);
/* Raises the size to that. */
int opf_file_extend(struct opf_file *file, uint64_t size);

/*
 * locks.c. Locks hold among all processes, and end at the latest when this process closes its last
 * open file with that ID. `lock` is fcntl()'s, with SEEK_SET and a length that is not negative.
 */

enum opf_lock_kind {
	OPF_LOCK_FCNTL,
	OPF_LOCK_FLOCK, /* Of the whole file, and unrelated to fcntl()'s. */
};

/* Does not wait for another's lock: returns -EAGAIN. An unlock of nothing costs nothing. */
int opf_file_lock(struct opf_file *file, enum opf_lock_kind kind, uint64_t owner,
		  const struct flock *lock);
/* As F_GETLK. */
int opf_file_test_lock(struct opf_file *file, uint64_t owner, struct flock *lock);

#endif

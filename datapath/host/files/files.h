/*
 * Files on a tenant's volume, for any number of processes on any machines at once, with no server
 * but the target. The volume and the settings come from the environment: see docs/guides/files.md.
 *
 * Any thread may call. Each function returns 0 or a negative errno. A failure that a program would
 * not expect of a filesystem is also told on standard error.
 */
#ifndef OPF_FILES_H
#define OPF_FILES_H

#include "core/format/filetable.h"

struct opf_file;

/* Part of a transfer. */
struct opf_piece {
	uint64_t offset, length;
	uint8_t *data;
};

enum opf_file_kind {
	/* A write is on the volume when it returns, and survives its process. */
	OPF_FILE_DIRECT,
	/* Small transfers are merged, and others are sure to see them after opf_files_fence(). */
	OPF_FILE_BUFFERED,
};

struct opf_file_status {
	uint64_t id, size, chunks, modified;
	uint32_t flags;
};

/* `flags` are open()'s access mode, O_CREAT, O_EXCL and O_TRUNC. */
int opf_file_open(const char *name, int flags, enum opf_file_kind kind, struct opf_file **file);
/* A buffered file that another process has open, and closes after this one does. */
int opf_file_join(const char *name, uint64_t id, int flags, struct opf_file **file);
/* Syncs, and frees `file` whatever happens. */
int opf_file_close(struct opf_file *file);

/* Once a write has failed, so does every later write, sync and close of that file. */
int opf_file_write(struct opf_file *file, const struct opf_piece *pieces, size_t count);
/* What was never written reads as zero, also past the end. */
int opf_file_read(struct opf_file *file, const struct opf_piece *pieces, size_t count);
/* Puts this process's writes on the medium. */
int opf_file_flush(struct opf_file *file);
/* The same, and records the size. */
int opf_file_sync(struct opf_file *file);
int opf_file_resize(struct opf_file *file, uint64_t size);

/* Unless `fresh`, it is as old as the last look at the table. */
int opf_file_status(struct opf_file *file, bool fresh, struct opf_file_status *status);
/* The end of the writes whose size is not recorded yet, or 0. */
uint64_t opf_file_written_end(struct opf_file *file);
/* Tells `file` what the other processes that share it have done: written up to `end`, or failed. */
void opf_file_learn(struct opf_file *file, uint64_t end, int error);

/* Writes out what is buffered, and forgets what was read ahead. An error waits in its file. */
void opf_files_fence(void);
/* The same, and returns that error. */
int opf_file_fence(struct opf_file *file);
/* Closes every file, and writes the report. */
void opf_files_finish(void);

/* A folder exists if it was made, if a file's name starts with it, or if its name is empty. */
int opf_files_status(const char *name, struct opf_file_status *status);
int opf_files_make_folder(const char *name);
int opf_files_remove(const char *name, bool folder);
/* Renames a file. If it `may_replace`, it replaces one that has the new name. */
int opf_files_rename(const char *name, const char *new_name, bool may_replace);

/* Tells of a failure on standard error and in the report. Returns `error`, a negative errno. */
int opf_files_fail(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif

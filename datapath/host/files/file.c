/* Opening, syncing and closing files. */
#include "host/files/private.h"

static LIST_HEAD(, opf_file) open_files;

static int flush(struct opf_file *file)
{
	/* Drain even after a failure, so that no page outlives its file. */
	opf_writes_drain();
	if (!file->epoch)
		return file->error;
	if (!opf_file_set_error(file, opf_file_check(file) ?: opf_disk_flush()))
		file->epoch = 0;
	return file->error;
}

struct opening {
	struct opf_change change;
	struct opf_file *file;
};

static int open_entry(struct opf_change *change, struct opf_filetable *table)
{
	struct opf_file *file = opf_container_of(change, struct opening, change)->file;
	struct opf_entry *entry = opf_filetable_named(table, file->entry.name);
	int rc = opf_names_check_new(table, file->entry.name);

	if (rc && (rc != -EEXIST || (file->flags & O_CREAT && file->flags & O_EXCL)))
		return rc;
	if (!entry) {
		if (!(file->flags & O_CREAT))
			return -ENOENT;
		entry = opf_filetable_add(table, opf_files_random(), file->entry.name);
		if (!entry)
			return -ENOMEM;
		entry->modified = time(NULL);
	}
	entry->opens++;
	file->entry.id = entry->id;
	return 0;
}

static struct opf_file *file_new(const char *name, int flags, enum opf_file_kind kind)
{
	struct opf_file *file = calloc(1, sizeof(*file));

	if (!file || !(file->entry.name = strdup(name))) {
		free(file);
		return NULL;
	}
	file->flags = flags;
	file->is_buffered = kind == OPF_FILE_BUFFERED;
	LIST_INSERT_HEAD(&open_files, file, link);
	return file;
}

static void file_free(struct opf_file *file)
{
	LIST_REMOVE(file, link);
	free(file->entry.name);
	free(file->entry.runs);
	free(file);
}

/* `rc` is the result of connecting. */
static int close_file(struct opf_file *file, int rc)
{
	opf_reads_forget();
	if (rc && file->epoch)
		opf_file_set_error(file, rc);
	if (rc)
		opf_writes_forget();
	else
		flush(file);
	if (!rc && !file->is_joined)
		rc = opf_file_record(file, true);
	rc = file->is_modified ? file->error ?: opf_file_set_error(file, rc) : 0;
	file_free(file);
	return rc;
}

int opf_file_open(const char *name, int flags, enum opf_file_kind kind, struct opf_file **opened)
{
	int rc = opf_files_enter();
	struct opening opening = {.change.edit = open_entry, .file = file_new(name, flags, kind)};
	struct opf_file *file = opening.file;
	uint64_t began = opf_clock_ns();

	if (!file)
		return opf_files_leave(-ENOMEM);
	opf_reads_forget();
	rc = rc ?: opf_catalog_change(&opening.change) ?: opf_file_take_entry(file, began);
	if (rc)
		file_free(file);
	else if (flags & O_TRUNC && opf_file_is_writable(file) && (rc = opf_file_set_size(file, 0)))
		close_file(file, 0);
	else
		*opened = file;
	return opf_files_leave(rc);
}

int opf_file_join(const char *name, uint64_t id, int flags, struct opf_file **joined)
{
	int rc = opf_files_enter();
	struct opf_file *file = file_new(name, flags, OPF_FILE_BUFFERED);

	if (!file)
		return opf_files_leave(-ENOMEM);
	file->entry.id = id;
	file->is_joined = true;
	opf_reads_forget();
	rc = rc ?: opf_file_refresh(file);
	if (rc)
		file_free(file);
	else
		*joined = file;
	return opf_files_leave(rc);
}

int opf_file_close(struct opf_file *file)
{
	int rc = opf_files_enter();

	return opf_files_leave(rc == -EDEADLK ? rc : close_file(file, rc));
}

int opf_file_flush(struct opf_file *file)
{
	return opf_files_leave(opf_files_enter() ?: flush(file));
}

int opf_file_sync(struct opf_file *file)
{
	int rc = opf_files_enter() ?: flush(file);

	if (!rc && file->written_end)
		rc = opf_file_set_error(file, opf_file_record(file, false));
	return opf_files_leave(rc);
}

int opf_file_resize(struct opf_file *file, uint64_t size)
{
	return opf_files_leave(opf_files_enter() ?: opf_file_set_size(file, size));
}

int opf_file_status(struct opf_file *file, bool fresh, struct opf_file_status *status)
{
	const struct opf_entry *entry = &file->entry;
	int rc = 0;

	if (fresh)
		rc = opf_files_enter() ?: opf_file_refresh(file);
	else
		opf_files_lock();
	*status = (struct opf_file_status){entry->id, opf_file_end(file), opf_entry_chunks(entry),
					   entry->modified, entry->flags};
	return opf_files_leave(rc);
}

int opf_file_fence(struct opf_file *file)
{
	opf_files_fence();
	opf_files_lock();
	return opf_files_leave(file->error);
}

uint64_t opf_file_written_end(struct opf_file *file)
{
	uint64_t end;

	opf_files_lock();
	end = file->written_end;
	opf_files_leave(0);
	return end;
}

void opf_file_learn(struct opf_file *file, uint64_t end, int error)
{
	opf_files_lock();
	file->written_end = end;
	file->is_modified |= end || error;
	file->error = file->error ?: error;
	opf_files_leave(0);
}

uint64_t opf_file_size_here(const struct opf_entry *entry)
{
	const struct opf_file *file;

	LIST_FOREACH(file, &open_files, link) {
		if (file->entry.id == entry->id && file->is_counted && entry->writers == 1)
			return opf_max(entry->size, file->written_end);
	}
	return opf_entry_size(entry);
}

void opf_files_abandon(void)
{
	opf_writes_forget();
	opf_reads_forget();
	LIST_INIT(&open_files);
}

void opf_files_finish(void)
{
	const bool is_safe = opf_files_lock() == 0;

	while (is_safe && !LIST_EMPTY(&open_files)) {
		struct opf_file *file = LIST_FIRST(&open_files);

		/* Its other processes may have written further than we know. */
		file->is_joined |= file->is_buffered;
		close_file(file, opf_disk_connect());
	}
	if (opf_disk_epoch())
		opf_files_write_report();
	opf_files_leave(0);
}

/* An open file: its entry in the table, its size and its chunks. */
#include <inttypes.h>

#include "host/files/private.h"

#define LEAST_SPARE_CHUNKS (OPF_MIB / OPF_FILES_CHUNK)

struct edit;
typedef int edit_function(struct edit *edit, struct opf_filetable *table, struct opf_entry *entry);

struct edit {
	struct opf_change change;
	struct opf_file *file;
	edit_function *apply;
	uint64_t size;
};

uint64_t opf_file_end(const struct opf_file *file)
{
	const struct opf_entry *entry = &file->entry;
	uint64_t size = entry->writers > file->is_counted ? opf_entry_size(entry) : entry->size;

	return opf_max(size, file->written_end);
}

int opf_file_set_error(struct opf_file *file, int rc)
{
	if (rc && !file->error) {
		file->error = rc;
		opf_files_counts.failed_writes++;
		opf_files_write_report();
	}
	return rc;
}

static int find(struct opf_file *file, struct opf_entry **entry)
{
	*entry = opf_filetable_find(&opf_catalog, file->entry.id);
	if (*entry && !((*entry)->flags & OPF_ENTRY_DELETED))
		return 0;
	file->seen_ns = 0;
	return opf_files_fail(-ESTALE, "%s was deleted while it was open", file->entry.name);
}

int opf_file_take_entry(struct opf_file *file, uint64_t began_ns)
{
	struct opf_entry *entry, own = file->entry;
	int rc = find(file, &entry);

	if (rc)
		return rc;
	own.runs = reallocarray(own.runs, entry->run_count + 1, sizeof(*own.runs));
	if (!own.runs)
		return -ENOMEM;
	for (uint32_t i = 0; i < entry->run_count; i++)
		own.runs[i] = entry->runs[i];
	file->entry = *entry;
	file->entry.name = own.name;
	file->entry.runs = own.runs;
	/* Whoever sets the size clears the count. */
	file->is_counted &= entry->writers > 0;
	file->seen_ns = began_ns;
	return 0;
}

int opf_file_refresh(struct opf_file *file)
{
	uint64_t began = opf_clock_ns();

	return opf_catalog_refresh() ?: opf_file_take_entry(file, began);
}

int opf_file_check(struct opf_file *file)
{
	if (file->epoch && file->epoch != opf_disk_epoch()) {
		file->epoch = 0;
		return opf_file_set_error(
			file,
			opf_files_fail(-EIO,
				       "%s: the connection was lost before its writes were flushed",
				       file->entry.name));
	}
	return opf_clock_ns() - file->seen_ns < OPF_FILE_TRUST_NS ? 0 : opf_file_refresh(file);
}

static int edit_entry(struct opf_change *change, struct opf_filetable *table)
{
	struct edit *edit = opf_container_of(change, struct edit, change);
	struct opf_entry *entry;

	return find(edit->file, &entry) ?: edit->apply(edit, table, entry);
}

static int change(struct opf_file *file, edit_function *apply, uint64_t size)
{
	struct edit edit = {.change.edit = edit_entry, .file = file, .apply = apply, .size = size};
	uint64_t began = opf_clock_ns();

	return opf_catalog_change(&edit.change) ?: opf_file_take_entry(file, began);
}

/* A writer gets more than it asks for, so that it asks less often, while space is plentiful. */
static int grow(struct opf_filetable *table, struct opf_entry *entry, uint64_t size,
		bool with_spare)
{
	uint64_t has = opf_entry_chunks(entry), needs = opf_chunks_for(size), spare = 0;
	uint64_t free_chunks = opf_filetable_free(table, opf_disk_chunks());

	if (needs <= has)
		return OPF_UNCHANGED;
	if (with_spare && needs - has < free_chunks)
		spare = opf_min(opf_max(needs / 4, LEAST_SPARE_CHUNKS),
				(free_chunks - (needs - has)) / 64);
	return opf_filetable_grow(table, entry, needs - has + spare, opf_disk_chunks());
}

static int make_room(struct edit *edit, struct opf_filetable *table, struct opf_entry *entry)
{
	const struct opf_file *file = edit->file;
	const bool joins = !file->is_buffered && !(file->is_counted && entry->writers);
	int rc;

	if (joins && file->flags & O_APPEND && (entry->writers || entry->size != file->entry.size))
		return opf_files_fail(
			-EBUSY,
			"%s: cannot append while another process writes it, or after one died so",
			file->entry.name);
	rc = grow(table, entry, edit->size, true);
	if (rc < 0 || !joins)
		return rc;
	entry->writers += entry->writers < UINT16_MAX;
	return 0;
}

static int set_size(struct edit *edit, struct opf_filetable *table, struct opf_entry *entry)
{
	int rc = grow(table, entry, edit->size, false);

	if (rc < 0)
		return rc;
	if (rc == OPF_UNCHANGED && entry->size == edit->size && !entry->writers &&
	    !(entry->flags & OPF_ENTRY_INCOMPLETE))
		return OPF_UNCHANGED;
	entry->size = edit->size;
	entry->modified = time(NULL);
	entry->writers = 0;
	if (!edit->size)
		entry->flags &= ~OPF_ENTRY_INCOMPLETE;
	return 0;
}

static int record_size(struct edit *edit, struct opf_filetable *table, struct opf_entry *entry)
{
	(void)table;
	if (edit->size <= entry->size && !edit->file->is_counted)
		return OPF_UNCHANGED;
	entry->size = opf_max(entry->size, edit->size);
	entry->modified = time(NULL);
	entry->writers -= edit->file->is_counted && entry->writers;
	return 0;
}

static int record_close(struct edit *edit, struct opf_filetable *table, struct opf_entry *entry)
{
	record_size(edit, table, entry);
	entry->opens -= entry->opens > 0;
	if (edit->file->error)
		entry->flags |= OPF_ENTRY_INCOMPLETE;
	if (edit->file->is_modified)
		entry->modified = time(NULL);
	/* If every writer has said where it ended, the chunks past that are still zero. */
	if (!entry->opens && !entry->writers && !(entry->flags & OPF_ENTRY_INCOMPLETE))
		opf_entry_trim(entry, opf_chunks_for(entry->size));
	return 0;
}

int opf_file_record(struct opf_file *file, bool is_closing)
{
	int rc = change(file, is_closing ? record_close : record_size, file->written_end);

	if (!rc) {
		file->written_end = 0;
		file->is_counted = false;
	}
	return rc;
}

static int change_space(struct opf_file *file, edit_function *apply, uint64_t size)
{
	int rc = change(file, apply, size);

	/* Whoever deleted a file may have died before it was wiped. */
	if (rc == -ENOSPC)
		rc = opf_names_reap() ?: change(file, apply, size);
	if (rc == -ENOSPC)
		opf_files_fail(rc, "the volume is full: %s cannot grow to %" PRIu64 " bytes",
			       file->entry.name, size);
	return rc;
}

int opf_file_reserve(struct opf_file *file, uint64_t end)
{
	const struct opf_entry *entry = &file->entry;
	int rc = opf_file_is_writable(file) ? file->error ?: opf_file_check(file) : -EBADF;

	if (rc)
		return rc;
	file->is_modified = true;
	file->epoch = opf_disk_epoch();
	if (file->is_buffered || file->is_counted ? opf_chunks_for(end) <= opf_entry_chunks(entry) :
						    end <= entry->size)
		return 0;
	rc = change_space(file, make_room, end);
	file->is_counted |= !rc && !file->is_buffered;
	return rc;
}

int opf_file_set_size(struct opf_file *file, uint64_t size)
{
	int rc = opf_file_reserve(file, 0);

	opf_reads_forget();
	rc = rc ?: opf_writes_drain() ?: opf_file_refresh(file);
	/* A writer that died may have left bytes past the end. */
	if (!rc && (size < opf_file_end(file) || !size))
		rc = opf_writes_erase(file, size);
	rc = rc ?: change_space(file, set_size, size);
	if (!rc)
		file->written_end = 0;
	return rc == -EBADF ? rc : opf_file_set_error(file, rc);
}

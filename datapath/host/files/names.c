/* Looking files up, renaming them and deleting them. */
#include "host/files/private.h"

/* The most chunks that are wiped under one lock of the table. */
#define WIPE_CHUNKS (32 * OPF_MIB / OPF_FILES_CHUNK)

struct naming {
	struct opf_change change;
	const char *name, *new_name;
	bool is_folder, may_replace;
};

static bool is_inside(const char *name, const char *folder)
{
	size_t length = strlen(folder);

	return length && !strncmp(name, folder, length) && name[length] == '/';
}

static bool has_inside(const struct opf_filetable *table, const char *folder)
{
	for (size_t i = 0; i < table->count; i++) {
		if (is_inside(table->entries[i].name, folder))
			return true;
	}
	return false;
}

static bool is_folder(const struct opf_filetable *table, const char *name)
{
	const struct opf_entry *entry = opf_filetable_named(table, name);

	return entry ? entry->flags & OPF_ENTRY_FOLDER : !*name || has_inside(table, name);
}

int opf_names_check_new(const struct opf_filetable *table, const char *name)
{
	if (strlen(name) > OPF_FILES_MAX_NAME)
		return -ENAMETOOLONG;
	if (is_folder(table, name))
		return -EISDIR;
	for (size_t i = 0; i < table->count; i++) {
		const struct opf_entry *entry = &table->entries[i];

		if (!(entry->flags & OPF_ENTRY_FOLDER) && is_inside(name, entry->name))
			return -ENOTDIR;
	}
	return opf_filetable_named(table, name) ? -EEXIST : 0;
}

int opf_files_status(const char *name, struct opf_file_status *status)
{
	int rc = opf_files_enter() ?: opf_catalog_refresh();
	const struct opf_entry *entry = rc ? NULL : opf_filetable_named(&opf_catalog, name);

	if (entry)
		*status = (struct opf_file_status){entry->id, opf_file_size_here(entry),
						   opf_entry_chunks(entry), entry->modified,
						   entry->flags};
	else if (!rc && is_folder(&opf_catalog, name))
		*status = (struct opf_file_status){.id = 1, .flags = OPF_ENTRY_FOLDER};
	else
		rc = rc ?: -ENOENT;
	return opf_files_leave(rc);
}

static int add_folder(struct opf_change *change, struct opf_filetable *table)
{
	const char *name = opf_container_of(change, struct naming, change)->name;
	int rc = opf_names_check_new(table, name);
	struct opf_entry *entry;

	if (rc)
		return rc == -EISDIR ? -EEXIST : rc;
	entry = opf_filetable_add(table, opf_files_random(), name);
	if (!entry)
		return -ENOMEM;
	entry->flags = OPF_ENTRY_FOLDER;
	entry->modified = time(NULL);
	return 0;
}

int opf_files_make_folder(const char *name)
{
	struct naming naming = {.change.edit = add_folder, .name = name};

	return opf_files_leave(opf_files_enter() ?: opf_catalog_change(&naming.change));
}

static void mark_deleted(struct opf_entry *entry)
{
	entry->flags = OPF_ENTRY_DELETED;
	entry->size = 0;
	*entry->name = '\0';
}

static int remove_entry(struct opf_change *change, struct opf_filetable *table)
{
	const struct naming *naming = opf_container_of(change, struct naming, change);
	struct opf_entry *entry = opf_filetable_named(table, naming->name);

	if (is_folder(table, naming->name) != naming->is_folder)
		return naming->is_folder ? entry ? -ENOTDIR : -ENOENT : -EISDIR;
	if (has_inside(table, naming->name))
		return -ENOTEMPTY;
	if (!entry)
		return naming->is_folder ? -EBUSY : -ENOENT;
	mark_deleted(entry);
	return 0;
}

static int rename_entry(struct opf_change *change, struct opf_filetable *table)
{
	const struct naming *naming = opf_container_of(change, struct naming, change);
	struct opf_entry *entry = opf_filetable_named(table, naming->name);
	struct opf_entry *replaced = opf_filetable_named(table, naming->new_name);
	int rc = opf_names_check_new(table, naming->new_name);
	char *name;

	if (is_folder(table, naming->name))
		return opf_files_fail(-ENOTSUP, "%s: a folder cannot be renamed", naming->name);
	if (!entry)
		return -ENOENT;
	if (entry == replaced)
		return OPF_UNCHANGED;
	if (rc && !(rc == -EEXIST && naming->may_replace))
		return rc;
	name = strdup(naming->new_name);
	if (!name)
		return -ENOMEM;
	free(entry->name);
	entry->name = name;
	if (replaced)
		mark_deleted(replaced);
	return 0;
}

struct reaping {
	struct opf_change change;
	uint64_t id;
	bool is_done;
};

static int wipe_some(struct opf_change *change, struct opf_filetable *table)
{
	struct reaping *reaping = opf_container_of(change, struct reaping, change);
	struct opf_entry *entry = opf_filetable_find(table, reaping->id);

	reaping->is_done = true;
	if (!entry)
		return OPF_UNCHANGED;
	if (entry->run_count) {
		const struct opf_chunks last = entry->runs[entry->run_count - 1];
		uint32_t count = opf_min(last.count, WIPE_CHUNKS);

		change->wipe = (struct opf_chunks){last.first + last.count - count, count};
		opf_entry_trim(entry, opf_entry_chunks(entry) - count);
	}
	reaping->is_done = !entry->run_count;
	if (reaping->is_done)
		opf_filetable_drop(table, entry);
	return 0;
}

static const struct opf_entry *first_deleted(void)
{
	for (size_t i = 0; i < opf_catalog.count; i++) {
		if (opf_catalog.entries[i].flags & OPF_ENTRY_DELETED)
			return &opf_catalog.entries[i];
	}
	return NULL;
}

int opf_names_reap(void)
{
	const struct opf_entry *entry;
	int rc = opf_catalog_refresh();

	while (!rc && (entry = first_deleted())) {
		struct reaping reaping = {.change.edit = wipe_some, .id = entry->id};

		/* Whoever has it open stops writing within that time. */
		if (entry->opens && entry->run_count)
			opf_files_sleep(OPF_FILE_GRACE_MS * 1000);
		while (!rc && !reaping.is_done)
			rc = opf_catalog_change(&reaping.change);
	}
	return rc;
}

int opf_files_remove(const char *name, bool folder)
{
	struct naming naming = {.change.edit = remove_entry, .name = name, .is_folder = folder};

	return opf_files_leave(opf_files_enter()			  ?:
				       opf_catalog_change(&naming.change) ?:
									    opf_names_reap());
}

int opf_files_rename(const char *name, const char *new_name, bool may_replace)
{
	struct naming naming = {.change.edit = rename_entry,
				.name = name,
				.new_name = new_name,
				.may_replace = may_replace};

	return opf_files_leave(opf_files_enter()			  ?:
				       opf_catalog_change(&naming.change) ?:
									    opf_names_reap());
}

/* opf-files: lists, copies and removes a volume's files. The volume is named as for the library. */
#include <unistd.h>

#include "host/files/private.h"
#include "host/json.h"

#define BUFFER_SIZE (8 * OPF_MIB)
/* A volume that cannot be read through in this time needs `format`, blank or not. */
#define BLANK_SECONDS 30
#define STATUS_NO_TABLE 3

static uint8_t buffer[BUFFER_SIZE];

static int explain(int rc, const char *name)
{
	const bool is_told = rc == -EIO || rc == -ENOSPC || rc == -ENODATA || rc == -EUCLEAN;

	return rc && !is_told ? opf_files_fail(rc, "%s: %s", name, strerror(-rc)) : rc;
}

static int list_table(void)
{
	const char *separator = "";
	int rc = opf_catalog_probe();

	if (rc)
		return rc;
	printf("{\"capacity\": %" PRIu64 ", \"free\": %" PRIu64 ", \"files\": [",
	       (opf_disk_chunks() - OPF_FILES_FIRST_CHUNK) * OPF_FILES_CHUNK,
	       opf_filetable_free(&opf_catalog, opf_disk_chunks()) * OPF_FILES_CHUNK);
	for (size_t i = 0; i < opf_catalog.count; i++) {
		const struct opf_entry *entry = &opf_catalog.entries[i];

		if (entry->flags & (OPF_ENTRY_DELETED | OPF_ENTRY_FOLDER))
			continue;
		printf("%s\n {\"name\": ", separator);
		opf_json_string(stdout, entry->name);
		printf(", \"size\": %" PRIu64 ", \"modified\": %" PRIu64 ", \"state\": \"%s\"}",
		       opf_entry_size(entry), entry->modified,
		       entry->flags & OPF_ENTRY_INCOMPLETE ? "incomplete" :
		       entry->opens			   ? "open" :
							     "closed");
		separator = ",";
	}
	puts("]}");
	return fflush(stdout) ? -errno : 0;
}

/* Returns 0, -ENODATA with the reason told, or another negative errno. */
static int prove_blank(void)
{
	const uint64_t size = opf_disk_chunks() * OPF_FILES_CHUNK;
	const uint64_t deadline = opf_clock_ns() + BLANK_SECONDS * OPF_NS_PER_S;

	for (uint64_t at = 0; at < size; at += BUFFER_SIZE) {
		const uint64_t length = opf_min(size - at, BUFFER_SIZE);
		int rc;

		opf_disk_transfer(OPF_DISK_READ, at, buffer, length, false);
		if ((rc = opf_disk_wait()))
			return rc;
		if (buffer[0] || memcmp(buffer, buffer + 1, length - 1))
			return opf_catalog_probe() != -ENODATA ?
				       -EALREADY :
				       opf_files_fail(-ENODATA, "the volume holds other data");
		if (opf_clock_ns() > deadline)
			return opf_files_fail(-ENODATA,
					      "the volume is too large to be proved blank in %d s",
					      BLANK_SECONDS);
	}
	return 0;
}

static int prepare(void)
{
	int rc = opf_catalog_probe();

	if (rc != -ENODATA)
		return rc;
	rc = prove_blank();
	return rc == -EALREADY ? opf_catalog_refresh() : rc ?: opf_catalog_create();
}

/* The root goes first, so that an interrupted format leaves no files with holes in them. */
static int format(void)
{
	const bool had_table = opf_catalog_probe() == 0;
	bool was_open = false;
	int rc;

	for (size_t i = 0; had_table && i < opf_catalog.count; i++)
		was_open |= opf_catalog.entries[i].opens;
	opf_disk_zero(0, OPF_FILES_BLOCK);
	if ((rc = opf_disk_flush()))
		return rc;
	opf_files_sleep(was_open ? OPF_FILE_GRACE_MS * 1000 : 0);
	opf_disk_zero(0, opf_files_counts.info.size);
	return opf_disk_flush() ?: opf_catalog_create();
}

static int copy_in(struct opf_file *file)
{
	struct opf_piece piece = {.data = buffer};
	int rc = 0;

	while (!rc && (piece.length = fread(buffer, 1, sizeof(buffer), stdin))) {
		rc = opf_file_write(file, &piece, 1);
		piece.offset += piece.length;
	}
	return rc ?: ferror(stdin) ? opf_files_fail(-EIO, "cannot read the file to copy") : 0;
}

/* The file has a temporary name until it is whole. */
static int put(const char *name, bool may_replace)
{
	struct opf_file_status status;
	struct opf_file *file;
	char draft[32];
	int rc, closed;

	if (!opf_files_status(name, &status) && (status.flags & OPF_ENTRY_FOLDER || !may_replace))
		return status.flags & OPF_ENTRY_FOLDER ? -EISDIR : -EEXIST;
	snprintf(draft, sizeof(draft), ".partial-%016" PRIx64, opf_files_random());
	rc = opf_file_open(draft, O_WRONLY | O_CREAT | O_EXCL, OPF_FILE_BUFFERED, &file);
	if (rc)
		return rc;
	rc = copy_in(file);
	closed = opf_file_close(file);
	rc = rc ?: closed ?: opf_files_rename(draft, name, may_replace);
	if (rc)
		opf_files_remove(draft, false);
	return rc;
}

static int get(const char *name)
{
	struct opf_piece piece = {.data = buffer};
	struct opf_file_status status;
	struct opf_file *file;
	int rc = opf_file_open(name, O_RDONLY, OPF_FILE_DIRECT, &file);

	if (rc)
		return rc;
	opf_file_status(file, false, &status);
	for (; !rc && piece.offset < status.size; piece.offset += piece.length) {
		piece.length = opf_min(status.size - piece.offset, sizeof(buffer));
		rc = opf_file_read(file, &piece, 1);
		if (!rc &&
		    (fwrite(buffer, 1, piece.length, stdout) != piece.length || fflush(stdout)))
			rc = opf_files_fail(-EIO, "cannot write the copy: %s", strerror(errno));
	}
	opf_file_close(file);
	return rc;
}

static int on_volume(int (*work)(void))
{
	return opf_files_leave(opf_files_enter() ?: work());
}

static int run(const char *command, const char *name)
{
	if (!name && !strcmp(command, "list"))
		return on_volume(list_table);
	if (!name && !strcmp(command, "prepare"))
		return on_volume(prepare);
	if (!name && !strcmp(command, "format"))
		return on_volume(format);
	if (name && (!strcmp(command, "put") || !strcmp(command, "replace")))
		return explain(put(name, *command == 'r'), name);
	if (name && !strcmp(command, "get"))
		return explain(get(name), name);
	if (name && !strcmp(command, "remove"))
		return explain(opf_files_remove(name, false), name);
	fputs("Usage: opf-files list | prepare | format\n"
	      "       opf-files put | replace | get | remove NAME\n",
	      stderr);
	exit(2);
}

int main(int argc, char **argv)
{
	int rc = run(argc == 2 || argc == 3 ? argv[1] : "", argc == 3 ? argv[2] : NULL);

	return rc == -ENODATA ? STATUS_NO_TABLE : rc != 0;
}

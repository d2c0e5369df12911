/*
 * Encodes and decodes the root and the table. Anyone who can write to the volume can put anything
 * there, so decoding trusts nothing.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/crc32c.h"
#include "core/format/filetable.h"

#define VERSION 1
#define MAGIC "OPFFILES"
#define KNOWN_FLAGS (OPF_ENTRY_FOLDER | OPF_ENTRY_DELETED | OPF_ENTRY_INCOMPLETE)

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");

struct stored_root {
	char magic[8];
	uint32_t checksum; /* From here to the end of the block. */
	uint32_t version;
	struct opf_root root;
};

struct stored_entry {
	uint64_t id, size, modified;
	uint16_t flags, writers;
	uint32_t opens, name_length, run_count;
};

static uint32_t root_checksum(const uint8_t *block)
{
	const size_t start = offsetof(struct stored_root, version);

	return opf_crc32c(block + start, OPF_FILES_BLOCK - start);
}

void opf_root_encode(const struct opf_root *root, uint8_t block[OPF_FILES_BLOCK])
{
	struct stored_root stored = {.version = VERSION, .root = *root};

	memcpy(stored.magic, MAGIC, sizeof(stored.magic));
	memset(block, 0, OPF_FILES_BLOCK);
	memcpy(block, &stored, sizeof(stored));
	stored.checksum = root_checksum(block);
	memcpy(block, &stored, sizeof(stored));
}

int opf_root_decode(struct opf_root *root, const uint8_t block[OPF_FILES_BLOCK])
{
	struct stored_root stored;

	memcpy(&stored, block, sizeof(stored));
	if (memcmp(stored.magic, MAGIC, sizeof(stored.magic)))
		return -ENODATA;
	if (stored.checksum != root_checksum(block))
		return -EBADMSG;
	if (stored.version != VERSION)
		return -ENOTSUP;
	if (stored.root.area >= OPF_FILES_AREAS || stored.root.length > OPF_FILES_AREA_SIZE)
		return -EBADMSG;
	*root = stored.root;
	return 0;
}

static uint8_t *put(uint8_t *at, const void *data, size_t length)
{
	return length ? mempcpy(at, data, length) : at;
}

long opf_filetable_encode(const struct opf_filetable *table, uint8_t *data, size_t size)
{
	uint8_t *at = data;

	for (size_t i = 0; i < table->count; i++) {
		const struct opf_entry *e = &table->entries[i];
		const struct stored_entry stored = {e->id,	     e->size,	  e->modified,
						    e->flags,	     e->writers,  e->opens,
						    strlen(e->name), e->run_count};
		size_t runs = e->run_count * sizeof(*e->runs);

		if (sizeof(stored) + stored.name_length + runs > size - (at - data))
			return -ENOSPC;
		at = put(at, &stored, sizeof(stored));
		at = put(at, e->name, stored.name_length);
		at = put(at, e->runs, runs);
	}
	return at - data;
}

/* Returns how many bytes it took, or a negative errno. */
static long decode_entry(struct opf_filetable *table, const uint8_t *data, size_t length)
{
	char name[OPF_FILES_MAX_NAME + 1] = "";
	struct stored_entry stored;
	struct opf_entry *entry;
	uint64_t runs;

	if (length < sizeof(stored))
		return -EBADMSG;
	memcpy(&stored, data, sizeof(stored));
	runs = (uint64_t)stored.run_count * sizeof(*entry->runs);
	if (stored.name_length > OPF_FILES_MAX_NAME || stored.flags & ~KNOWN_FLAGS ||
	    stored.name_length + runs > length - sizeof(stored))
		return -EBADMSG;
	memcpy(name, data + sizeof(stored), stored.name_length);
	if (strlen(name) != stored.name_length)
		return -EBADMSG;
	entry = opf_filetable_add(table, stored.id, name);
	if (!entry || !(entry->runs = malloc(runs + 1)))
		return -ENOMEM;
	memcpy(entry->runs, data + sizeof(stored) + stored.name_length, runs);
	entry->run_count = stored.run_count;
	entry->size = stored.size;
	entry->modified = stored.modified;
	entry->flags = stored.flags;
	entry->writers = stored.writers;
	entry->opens = stored.opens;
	if (opf_chunks_for(entry->size) > opf_entry_chunks(entry))
		return -EBADMSG;
	return sizeof(stored) + stored.name_length + runs;
}

/* No chunk may belong to two entries, or to the table's own areas. */
static int check_runs(const struct opf_filetable *table)
{
	uint64_t end = OPF_FILES_FIRST_CHUNK;
	size_t count = 0, i = 0;
	struct opf_chunks *runs = opf_filetable_runs(table, &count);

	if (!runs)
		return -ENOMEM;
	for (; i < count && runs[i].count && runs[i].first >= end; i++)
		end = (uint64_t)runs[i].first + runs[i].count;
	free(runs);
	return i == count && end <= UINT32_MAX ? 0 : -EBADMSG;
}

int opf_filetable_decode(struct opf_filetable *table, const uint8_t *data, size_t length)
{
	long rc = 0;

	opf_filetable_clear(table);
	for (size_t at = 0; at < length && rc >= 0; at += rc)
		rc = decode_entry(table, data + at, length - at);
	if (rc >= 0)
		rc = check_runs(table);
	if (rc)
		opf_filetable_clear(table);
	return rc;
}

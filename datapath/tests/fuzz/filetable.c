/* A volume's root block and file table. An input is laid over sound ones, by exclusive or. */
#include "core/format/filetable.h"

#include "core/crc32c.h"
#include "tests/support/test.h"

#define CHUNKS 1000
#define ROOT_CHECKSUM 8
#define ROOT_FIELDS 48

static uint8_t encoded[OPF_FILES_AREA_SIZE];

static size_t sound_table(void)
{
	struct opf_filetable table = {0};
	long length;

	opf_filetable_add(&table, 1, "a/b.h5");
	opf_filetable_add(&table, 2, "c");
	for (int i = 0; i < 4; i++)
		opf_filetable_grow(&table, &table.entries[i % 2], 2, CHUNKS);
	table.entries[0].size = 3 * OPF_FILES_CHUNK;
	length = opf_filetable_encode(&table, encoded, sizeof(encoded));
	opf_filetable_clear(&table);
	return length;
}

static void try_root(const uint8_t *input, size_t size)
{
	struct opf_root root = {.generation = 1};
	uint8_t block[OPF_FILES_BLOCK];
	uint32_t checksum;

	opf_root_encode(&root, block);
	for (size_t i = 0; i < opf_min(size, ROOT_FIELDS); i++)
		block[i] ^= input[i];
	checksum = opf_crc32c(block + ROOT_CHECKSUM + 4, sizeof(block) - ROOT_CHECKSUM - 4);
	memcpy(block + ROOT_CHECKSUM, &checksum, sizeof(checksum));
	if (opf_root_decode(&root, block) == 0)
		assert_true(root.area < OPF_FILES_AREAS && root.length <= OPF_FILES_AREA_SIZE);
}

/* No file may lie on the table, and a table must stay sound as its files change. */
static void use(struct opf_filetable *table)
{
	struct opf_filetable again = {0};

	assert_true(opf_filetable_free(table, CHUNKS) <= CHUNKS);
	for (struct opf_entry *e = table->entries; e < table->entries + table->count; e++) {
		uint64_t size = opf_entry_size(e), length = 1;

		if (size)
			assert_true(opf_entry_locate(e, size - 1, &length) >=
				    OPF_FILES_FIRST_CHUNK * OPF_FILES_CHUNK);
		opf_entry_trim(e, opf_chunks_for(e->size));
		opf_filetable_grow(table, e, 3, CHUNKS);
	}
	assert_int_equal(
		opf_filetable_decode(&again, encoded,
				     opf_filetable_encode(table, encoded, sizeof(encoded))),
		0);
	opf_filetable_clear(&again);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	size_t sound = sound_table(), length = opf_max(size, sound);
	struct opf_filetable table = {0};
	uint8_t *bytes = calloc(1, length);

	try_root(input, size);
	memcpy(bytes, encoded, sound);
	for (size_t i = 0; i < size; i++)
		bytes[i] ^= input[i];
	if (opf_filetable_decode(&table, bytes, length) == 0) {
		assert_int_equal(opf_filetable_encode(&table, encoded, sizeof(encoded)), length);
		assert_memory_equal(encoded, bytes, length);
		use(&table);
	}
	assert_true(size || table.count == 2);
	opf_filetable_clear(&table);
	free(bytes);
	return 0;
}

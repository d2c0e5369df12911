#include <stdio.h>

#include "core/crc32c.h"
#include "core/format/filetable.h"
#include "tests/support/test.h"

#define CHUNKS 500

static uint8_t bytes[OPF_FILES_AREA_SIZE];

/* Each chunk has one owner at most, and the rest are free. */
static void check_owners(const struct opf_filetable *table)
{
	bool taken[CHUNKS] = {0};
	uint64_t free_chunks = CHUNKS - OPF_FILES_FIRST_CHUNK;

	for (size_t i = 0; i < table->count; i++) {
		const struct opf_entry *entry = &table->entries[i];
		uint64_t end = opf_entry_chunks(entry) * OPF_FILES_CHUNK, length = 1;

		for (uint64_t at = 0; at < end; at += OPF_FILES_CHUNK, free_chunks--) {
			uint64_t chunk = opf_entry_locate(entry, at, &length) / OPF_FILES_CHUNK;

			assert_in_range(chunk, OPF_FILES_FIRST_CHUNK, CHUNKS - 1);
			assert_false(taken[chunk]);
			taken[chunk] = true;
		}
		assert_int_equal(opf_entry_locate(entry, end, &length), 0);
	}
	assert_int_equal(opf_filetable_free(table, CHUNKS), free_chunks);
}

static void change_at_random(struct opf_filetable *table, uint64_t *random)
{
	uint64_t more = below(random, 90), room = opf_filetable_free(table, CHUNKS), had,
		 length = 1;
	struct opf_entry *entry;
	uint64_t start;
	char name[8];

	snprintf(name, sizeof(name), "f%u", below(random, 20));
	entry = opf_filetable_named(table, name) ?:
						   opf_filetable_add(table, opf_random(random), name);
	had = opf_entry_chunks(entry);
	start = opf_entry_locate(entry, 0, &length);
	switch (below(random, 5)) {
	case 0:
		return opf_filetable_drop(table, entry);
	case 1:
		opf_entry_trim(entry, more);
		return assert_int_equal(opf_entry_chunks(entry), opf_min(had, more));
	default:
		assert_int_equal(opf_filetable_grow(table, entry, more, CHUNKS),
				 more > room ? -ENOSPC : 0);
		assert_int_equal(opf_entry_chunks(entry), more > room ? had : had + more);
		assert_true(!had || opf_entry_locate(entry, 0, &length) == start);
	}
}

TEST(no_chunk_is_lost_or_given_twice_and_a_table_comes_back_as_it_was)
{
	static uint8_t again[sizeof(bytes)];
	struct opf_filetable table = {0};
	uint64_t random = 1;

	for (int step = 0; step < 5000; step++) {
		long length;

		change_at_random(&table, &random);
		check_owners(&table);
		length = opf_filetable_encode(&table, bytes, sizeof(bytes));
		assert_true(!length || opf_filetable_encode(&table, again, length - 1) == -ENOSPC);
		assert_int_equal(opf_filetable_decode(&table, bytes, length), 0);
		assert_int_equal(opf_filetable_encode(&table, again, sizeof(again)), length);
		assert_memory_equal(bytes, again, length);
	}
	opf_filetable_clear(&table);
}

TEST(a_damaged_table_is_refused_or_is_sound)
{
	struct opf_filetable table = {0}, read = {0};
	uint64_t random = 2;
	int refused = 0;

	for (int step = 0; step < 20000; step++) {
		uint8_t *exact;
		long length;

		change_at_random(&table, &random);
		length = opf_filetable_encode(&table, bytes, sizeof(bytes));
		if (!length)
			continue;
		bytes[below(&random, length)] = opf_random(&random);
		length -= below(&random, 4) ? 0 : below(&random, length);
		exact = memcpy(malloc(length), bytes, length);
		if (opf_filetable_decode(&read, exact, length)) {
			assert_int_equal(read.count, 0);
			refused++;
		} else {
			assert_in_range(opf_filetable_free(&read, CHUNKS), 0, CHUNKS);
		}
		free(exact);
	}
	assert_in_range(refused, 1000, 19000);
	opf_filetable_clear(&table);
	opf_filetable_clear(&read);
}

TEST(a_root_is_told_from_other_data_from_damage_and_from_a_later_version)
{
	const struct opf_root root = {.generation = 7, .lock = 9, .area = 3, .length = 50};
	uint8_t block[OPF_FILES_BLOCK] = {0};
	struct opf_root read;
	uint32_t checksum;

	assert_int_equal(opf_root_decode(&read, block), -ENODATA);
	opf_root_encode(&root, block);
	assert_int_equal(opf_root_decode(&read, block), 0);
	assert_memory_equal(&read, &root, sizeof(root));
	block[12] = 2;
	assert_int_equal(opf_root_decode(&read, block), -EBADMSG);
	checksum = opf_crc32c(block + 12, sizeof(block) - 12);
	memcpy(block + 8, &checksum, sizeof(checksum));
	assert_int_equal(opf_root_decode(&read, block), -ENOTSUP);
	opf_root_encode(&(struct opf_root){.area = OPF_FILES_AREAS}, block);
	assert_int_equal(opf_root_decode(&read, block), -EBADMSG);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_chunk_is_lost_or_given_twice_and_a_table_comes_back_as_it_was),
		cmocka_unit_test(a_damaged_table_is_refused_or_is_sound),
		cmocka_unit_test(
			a_root_is_told_from_other_data_from_damage_and_from_a_later_version),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

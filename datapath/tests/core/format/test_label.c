#include "core/crc32c.h"
#include "core/format/label.h"
#include "tests/support/test.h"

#define DEVICE_SIZE (OPF_LABEL_DATA_START + 16 * OPF_MIB)
#define CRC_AT 8
#define LENGTH_AT 12
#define VERSION_AT 16
#define PROFILE_LENGTH_AT 60

static const uint8_t uuid[16] = {1, 2, 3};
static uint8_t bytes[OPF_LABEL_SIZE];
static struct opf_label label;
static struct opf_label_volume *split;

static struct opf_label_volume *add(const char *name, uint64_t size)
{
	struct opf_label_volume *volume;

	assert_int_equal(opf_label_add(&label, name, uuid, size, &volume), 0);
	return volume;
}

/* Extents 0 and 1 and 4 to 6 are "split", and 2 and 3 are "kept". */
static int set_up(void **state)
{
	struct opf_label_volume *gone;

	(void)state;
	assert_int_equal(opf_label_init(&label, DEVICE_SIZE, 4096, uuid), 0);
	gone = add("gone", 2 * OPF_MIB);
	add("kept", OPF_MIB + 4096)->wiping = true;
	opf_label_remove(&label, gone);
	split = add("split", 5 * OPF_MIB);
	assert_int_equal(opf_label_set_note(&label, split, "a note"), 0);
	opf_label_encode(&label, bytes);
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	opf_label_fini(&label);
	return 0;
}

static uint32_t stored_length(void)
{
	uint32_t length;

	memcpy(&length, bytes + LENGTH_AT, sizeof(length));
	return length;
}

static void seal(void)
{
	uint32_t crc = opf_crc32c(bytes + LENGTH_AT, stored_length() - LENGTH_AT);

	memcpy(bytes + CRC_AT, &crc, sizeof(crc));
}

TEST(a_volume_fills_gaps_and_maps_across_them)
{
	uint64_t adjacent;

	assert_int_equal(label.free_extents, 9);
	assert_int_equal(opf_label_locate(&label, split->runs, 4096, &adjacent),
			 OPF_LABEL_DATA_START + 4096);
	assert_int_equal(adjacent, 2 * OPF_MIB - 4096);
	assert_int_equal(opf_label_locate(&label, split->runs, 2 * OPF_MIB, &adjacent),
			 OPF_LABEL_DATA_START + 4 * OPF_MIB);
	assert_int_equal(adjacent, 3 * OPF_MIB);
}

TEST(a_volume_that_is_refused_takes_nothing)
{
	struct opf_label_volume *volume;

	assert_int_equal(opf_label_add(&label, "big", uuid, 9 * OPF_MIB + 4096, &volume), -ENOSPC);
	assert_int_equal(opf_label_add(&label, "huge", uuid, -UINT64_C(4096), &volume), -ENOSPC);
	assert_int_equal(opf_label_add(&label, "odd", uuid, 5000, &volume), -EINVAL);
	assert_int_equal(opf_label_add(&label, "none", uuid, 0, &volume), -EINVAL);
	assert_int_equal(opf_label_add(&label, "", uuid, 4096, &volume), -EINVAL);
	add("rest", 9 * OPF_MIB);
	assert_int_equal(label.free_extents, 0);
}

TEST(growth_keeps_what_was_mapped_and_can_be_undone)
{
	static uint8_t again[OPF_LABEL_SIZE];
	uint64_t adjacent;

	assert_int_equal(opf_label_resize(&label, split, 14 * OPF_MIB + 4096), -ENOSPC);
	assert_int_equal(opf_label_resize(&label, split, 14 * OPF_MIB), 0);
	assert_int_equal(opf_label_locate(&label, split->runs, 2 * OPF_MIB, &adjacent),
			 OPF_LABEL_DATA_START + 4 * OPF_MIB);
	assert_int_equal(adjacent, 12 * OPF_MIB);
	assert_int_equal(opf_label_resize(&label, split, 5 * OPF_MIB), 0);
	assert_int_equal(label.free_extents, 9);
	assert_memory_equal(again, bytes, opf_label_encode(&label, again));
}

TEST(notes_never_outgrow_the_label)
{
	static char note[OPF_LABEL_MAX_NOTE + 2];
	struct opf_label large, copy;
	struct opf_label_volume *volume;
	int rc;

	memset(note, 'n', sizeof(note) - 1);
	assert_int_equal(opf_label_set_note(&label, split, note), -E2BIG);
	assert_string_equal(split->note, "a note");
	assert_int_equal(opf_label_init(&large, UINT64_C(1) << 30, 4096, uuid), 0);
	do
		assert_int_equal(opf_label_add(&large, "v", uuid, 4096, &volume), 0);
	while (!(rc = opf_label_set_note(&large, volume, note + 1)));
	assert_int_equal(rc, -E2BIG);
	opf_label_remove(&large, TAILQ_FIRST(&large.volumes));
	assert_int_equal(opf_label_set_note(&large, volume, note + 1), 0);
	opf_label_encode(&large, bytes);
	assert_int_equal(opf_label_decode(&copy, bytes), 0);
	assert_int_equal(copy.note_bytes, large.note_bytes);
	opf_label_fini(&copy);
	opf_label_fini(&large);
}

TEST(a_label_reads_back_as_written)
{
	static uint8_t again[OPF_LABEL_SIZE];
	struct opf_label copy;

	assert_int_equal(opf_label_decode(&copy, bytes), 0);
	assert_string_equal(TAILQ_FIRST(&copy.volumes)->name, "kept");
	assert_true(TAILQ_FIRST(&copy.volumes)->wiping);
	assert_string_equal(TAILQ_NEXT(TAILQ_FIRST(&copy.volumes), link)->note, "a note");
	assert_int_equal(copy.free_extents, 9);
	assert_int_equal(opf_label_encode(&copy, again), 4096);
	assert_memory_equal(again, bytes, 4096);
	opf_label_fini(&copy);
}

TEST(a_profile_follows_the_volumes_and_is_left_out_if_it_makes_no_sense)
{
	static uint8_t without[OPF_LABEL_SIZE];
	uint32_t records_at = PROFILE_LENGTH_AT + 4, length = stored_length();
	struct opf_label copy;

	assert_int_equal(opf_label_decode(&copy, bytes), 0);
	assert_false(opf_label_has_profile(&copy));
	opf_label_fini(&copy);

	memcpy(without, bytes, length);
	label.profile = (struct opf_profile){.bytes_per_s = {{1, 2}, {[5] = 3}}, .latency_ns = 4};
	opf_label_encode(&label, bytes);
	assert_memory_equal(bytes + records_at, without + records_at, length - records_at);
	assert_int_equal(opf_label_decode(&copy, bytes), 0);
	assert_memory_equal(copy.profile.bytes_per_s, label.profile.bytes_per_s,
			    sizeof(label.profile.bytes_per_s));
	assert_int_equal(copy.profile.latency_ns, 4);
	opf_label_fini(&copy);

	/* A length that is too short, one past the label's end, and a rate that no device has. */
	for (unsigned i = 0; i < 3; i++) {
		opf_label_encode(&label, bytes);
		bytes[(uint32_t[]){PROFILE_LENGTH_AT, PROFILE_LENGTH_AT + 3, length + 7}[i]] = 1;
		seal();
		assert_int_equal(opf_label_decode(&copy, bytes), 0);
		assert_int_equal(copy.volume_count, 2);
		assert_false(opf_label_has_profile(&copy));
		opf_label_fini(&copy);
	}
}

TEST(a_reservation_is_read_back_unless_it_was_not_to_persist)
{
	struct opf_reservation held = {.type = OPF_WRITE_EXCLUSIVE, .count = 2, .holder = 1};
	struct opf_label copy;

	held.registrants[1].key = 7;
	split->block_size = 512;
	for (; held.is_volatile <= 1; held.is_volatile++) {
		const struct opf_label_volume *volume;

		assert_int_equal(opf_label_set_reservation(&label, split, &held), 0);
		opf_label_encode(&label, bytes);
		assert_int_equal(opf_label_decode(&copy, bytes), 0);
		volume = TAILQ_NEXT(TAILQ_FIRST(&copy.volumes), link);
		assert_int_equal(volume->block_size, 512);
		assert_string_equal(volume->note, "a note");
		assert_int_equal(volume->reservation->registrants[1].key, held.is_volatile ? 0 : 7);
		opf_label_fini(&copy);
	}
}

TEST(reservations_never_outgrow_the_label)
{
	const struct opf_reservation full = {.count = OPF_MAX_REGISTRANTS};
	struct opf_label_volume *volume;
	struct opf_label large, copy;
	int rc;

	assert_int_equal(opf_label_init(&large, UINT64_C(1) << 30, 4096, uuid), 0);
	do
		assert_int_equal(opf_label_add(&large, "v", uuid, 4096, &volume), 0);
	while (!(rc = opf_label_set_reservation(&large, volume, &full)));
	assert_int_equal(rc, -E2BIG);
	opf_label_encode(&large, bytes);
	assert_int_equal(opf_label_decode(&copy, bytes), 0);
	opf_label_fini(&copy);
	opf_label_fini(&large);
}

TEST(any_changed_byte_is_noticed)
{
	struct opf_label copy;

	for (uint32_t at = 0, length = stored_length(); at < length; at++) {
		bytes[at] ^= 0x10;
		assert_int_equal(opf_label_decode(&copy, bytes), at < CRC_AT ? -ENODATA : -EBADMSG);
		bytes[at] ^= 0x10;
	}
}

TEST(a_later_version_is_told_apart_from_damage)
{
	struct opf_label copy;

	bytes[VERSION_AT]++;
	seal();
	assert_int_equal(opf_label_decode(&copy, bytes), -ENOTSUP);
}

TEST(nonsense_with_a_good_checksum_never_gives_two_volumes_one_extent)
{
	uint32_t length = stored_length(), accepted = 0;
	uint64_t random = 1;

	for (int round = 0; round < 20000; round++) {
		const struct opf_label_volume *volume;
		struct opf_label copy;
		uint32_t owned = 0, used = 0;

		opf_label_encode(&label, bytes);
		bytes[VERSION_AT + 4 + below(&random, length - VERSION_AT - 4)] ^=
			1 << below(&random, 8);
		seal();
		if (opf_label_decode(&copy, bytes))
			continue;
		TAILQ_FOREACH(volume, &copy.volumes, link) {
			for (uint32_t i = 0; i < volume->run_count; i++)
				owned += volume->runs[i].count;
		}
		for (uint32_t i = 0; i < copy.extent_count; i++)
			used += copy.used[i];
		assert_int_equal(owned, used);
		opf_label_fini(&copy);
		accepted++;
	}
	assert_in_range(accepted, 1, 19999);
}

TEST(extents_grow_with_the_device)
{
	struct opf_label large;

	assert_int_equal(opf_label_init(&large, OPF_LABEL_DATA_START, 4096, uuid), -ENOSPC);
	assert_int_equal(opf_label_init(&large, UINT64_C(4) << 40, 512, uuid), 0);
	assert_int_equal(large.extent_size, 16 * OPF_MIB);
	opf_label_fini(&large);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

TEST(the_marks_of_a_copy_and_added_space_are_read_back)
{
	struct opf_label_volume *grown, *found;
	struct opf_label copy;

	assert_int_equal(opf_label_add_ids(&label, split), 0);
	split->is_incomplete = split->is_standby = true;
	split->origin[15] = 7, split->peer[0] = 9;
	assert_int_equal(opf_label_grow(&label, DEVICE_SIZE + 4 * OPF_MIB, &grown), 0);
	assert_true(grown->wiping);
	assert_int_equal(label.free_extents, 9);
	opf_label_encode(&label, bytes);
	assert_int_equal(opf_label_decode(&copy, bytes), 0);
	found = opf_label_find(&copy, "split");
	assert_true(found->is_incomplete && found->is_standby);
	assert_int_equal(found->origin[15] * found->peer[0], 63);
	assert_int_equal(copy.extent_count, 20);
	opf_label_fini(&copy);
	opf_label_remove(&label, grown);
	assert_int_equal(label.free_extents, 13);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CASE(a_volume_fills_gaps_and_maps_across_them),
		CASE(a_volume_that_is_refused_takes_nothing),
		CASE(growth_keeps_what_was_mapped_and_can_be_undone),
		CASE(notes_never_outgrow_the_label),
		CASE(a_label_reads_back_as_written),
		CASE(a_profile_follows_the_volumes_and_is_left_out_if_it_makes_no_sense),
		CASE(a_reservation_is_read_back_unless_it_was_not_to_persist),
		CASE(reservations_never_outgrow_the_label),
		CASE(any_changed_byte_is_noticed),
		CASE(a_later_version_is_told_apart_from_damage),
		CASE(nonsense_with_a_good_checksum_never_gives_two_volumes_one_extent),
		CASE(extents_grow_with_the_device),
		CASE(the_marks_of_a_copy_and_added_space_are_read_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

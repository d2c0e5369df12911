#include "core/format/label.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/crc32c.h"

#define MIN_EXTENT_SIZE OPF_MIB
#define MAX_EXTENT_SIZE (1024 * OPF_MIB)
/* Of a new label, and of one that has grown. */
#define MAX_EXTENTS (1u << 18)
#define MAX_GROWN_EXTENTS (16 * MAX_EXTENTS)
#define PAGE (4 * OPF_KIB)

/*
 * Every version keeps the first four fields, so that a reader can tell a label of a later version
 * from a torn one.
 */
struct stored_header {
	char magic[8];
	uint32_t crc; /* Of the bytes from `length` on. */
	uint32_t length, version;
	uint32_t volume_count;
	uint64_t generation;
	uint8_t uuid[16];
	uint32_t block_size, extent_size, extent_count;
	uint32_t profile_length; /* 0 if there is none. */
};

/* Followed by its runs, its note, its reservation and its IDs. */
struct stored_volume {
	char name[OPF_VOLUME_NAME_SIZE];
	uint8_t uuid[16];
	uint64_t size;
	uint32_t flags, run_count, note_length;
	uint16_t block_size, reservation_length; /* Both 0 in version 1. */
};

/*
 * It follows the last volume. A release that knows of no profile ignores it and its length, so it
 * needs no version of its own.
 */
struct stored_profile {
	uint64_t bytes_per_s[2][OPF_PROFILE_SIZES];
	uint32_t latency_ns, reserved;
};

#define MAX_BYTES_PER_S (UINT64_C(1) << 50)
#define WIPING 0x1
#define LOST_WRITES 0x2
#define INCOMPLETE 0x4
#define STANDBY 0x8
#define HAS_IDS 0x10
#define IDS_LENGTH 32
/* Runs, reservations and IDs share the room that the most fragmented device needs for runs alone.
 */
#define RUN_SPACE (MAX_EXTENTS * sizeof(struct opf_run))

#define CHECKED_FROM offsetof(struct stored_header, length)

_Static_assert(sizeof(struct stored_header) + OPF_LABEL_MAX_VOLUMES * sizeof(struct stored_volume) +
			       RUN_SPACE + OPF_LABEL_NOTE_SPACE + sizeof(struct stored_profile) <=
		       OPF_LABEL_SIZE,
	       "the fullest and most fragmented label fits");

static bool is_power_of_two(uint32_t value)
{
	return value && !(value & (value - 1));
}

static int start(struct opf_label *label, const struct stored_header *header)
{
	if (!is_power_of_two(header->block_size) || header->block_size > PAGE ||
	    !is_power_of_two(header->extent_size) || header->extent_size < MIN_EXTENT_SIZE ||
	    !header->extent_count || header->extent_count > MAX_GROWN_EXTENTS)
		return -EINVAL;
	*label = (struct opf_label){
		.generation = header->generation,
		.block_size = header->block_size,
		.extent_size = header->extent_size,
		.extent_count = header->extent_count,
		.free_extents = header->extent_count,
		.used = calloc(header->extent_count, sizeof(*label->used)),
	};
	memcpy(label->uuid, header->uuid, sizeof(label->uuid));
	TAILQ_INIT(&label->volumes);
	return label->used ? 0 : -ENOMEM;
}

int opf_label_init(struct opf_label *label, uint64_t device_size, uint32_t block_size,
		   const uint8_t uuid[16])
{
	struct stored_header header = {.block_size = block_size, .extent_size = MIN_EXTENT_SIZE};
	uint64_t space = device_size - OPF_LABEL_DATA_START;

	if (device_size < OPF_LABEL_DATA_START + MIN_EXTENT_SIZE)
		return -ENOSPC;
	while (space / header.extent_size > MAX_EXTENTS && header.extent_size < MAX_EXTENT_SIZE)
		header.extent_size *= 2;
	header.extent_count = opf_min(space / header.extent_size, MAX_EXTENTS);
	memcpy(header.uuid, uuid, sizeof(header.uuid));
	return start(label, &header);
}

void opf_label_fini(struct opf_label *label)
{
	while (!TAILQ_EMPTY(&label->volumes))
		opf_label_remove(label, TAILQ_FIRST(&label->volumes));
	free(label->used);
	label->used = NULL;
}

bool opf_label_has_profile(const struct opf_label *label)
{
	static const struct opf_profile empty;
	const struct opf_profile *profile = &label->profile;

	return profile->latency_ns ||
	       memcmp(profile->bytes_per_s, empty.bytes_per_s, sizeof(empty.bytes_per_s)) != 0;
}

static uint64_t extents_for(const struct opf_label *label, uint64_t size)
{
	return size / label->extent_size + (size % label->extent_size != 0);
}

/* Adds a volume with no extents yet. */
static int append(struct opf_label *label, const struct stored_volume *stored,
		  struct opf_label_volume **added)
{
	uint32_t block_size = stored->block_size ?: label->block_size;
	struct opf_label_volume *volume;

	if (!stored->name[0] || !memchr(stored->name, 0, sizeof(stored->name)) || !stored->size ||
	    stored->size % label->block_size || !is_power_of_two(block_size) ||
	    block_size > label->block_size)
		return -EINVAL;
	if (label->volume_count == OPF_LABEL_MAX_VOLUMES)
		return -EMFILE;
	volume = calloc(1, sizeof(*volume));
	if (!volume)
		return -ENOMEM;
	memcpy(volume->name, stored->name, sizeof(volume->name));
	memcpy(volume->uuid, stored->uuid, sizeof(volume->uuid));
	volume->block_size = block_size;
	volume->wiping = stored->flags & WIPING;
	volume->lost_writes = stored->flags & LOST_WRITES;
	volume->is_incomplete = stored->flags & INCOMPLETE;
	volume->is_standby = stored->flags & STANDBY;
	volume->has_ids = stored->flags & HAS_IDS;
	TAILQ_INSERT_TAIL(&label->volumes, volume, link);
	label->volume_count++;
	*added = volume;
	return 0;
}

static int make_room_for_runs(struct opf_label_volume *volume, uint32_t more)
{
	struct opf_run *runs = reallocarray(volume->runs, volume->run_count + more, sizeof(*runs));

	if (!runs)
		return -ENOMEM;
	volume->runs = runs;
	return 0;
}

static void take(struct opf_label *label, struct opf_label_volume *volume, struct opf_run run)
{
	struct opf_run *last = volume->run_count ? &volume->runs[volume->run_count - 1] : NULL;

	memset(label->used + run.first, true, run.count);
	label->free_extents -= run.count;
	if (last && last->first + last->count == run.first)
		last->count += run.count;
	else
		volume->runs[volume->run_count++] = run;
}

/* Frees the volume's last `extents` extents, or all if it has fewer. */
static void give_back(struct opf_label *label, struct opf_label_volume *volume, uint64_t extents)
{
	while (extents && volume->run_count) {
		struct opf_run *last = &volume->runs[volume->run_count - 1];
		uint32_t count = opf_min(extents, last->count);

		last->count -= count;
		memset(label->used + last->first + last->count, false, count);
		label->free_extents += count;
		volume->run_count -= !last->count;
		extents -= count;
	}
}

/* The first free run from extent `from` on, cut to `wanted` extents. There must be one. */
static struct opf_run free_run(const struct opf_label *label, uint32_t from, uint32_t wanted)
{
	struct opf_run run = {from, 0};

	while (label->used[run.first])
		run.first++;
	while (run.count < wanted && run.first + run.count < label->extent_count &&
	       !label->used[run.first + run.count])
		run.count++;
	return run;
}

static size_t reservation_length(const struct opf_label_volume *volume)
{
	return volume->reservation ? opf_reservation_size(volume->reservation) : 0;
}

static size_t run_space_used(const struct opf_label *label)
{
	const struct opf_label_volume *volume;
	size_t used = 0;

	TAILQ_FOREACH(volume, &label->volumes, link)
		used += volume->run_count * sizeof(*volume->runs) + reservation_length(volume) +
			volume->has_ids * IDS_LENGTH;
	return used;
}

static int reserve(struct opf_label *label, struct opf_label_volume *volume, uint64_t extents)
{
	struct opf_run run = {0, 0};
	uint32_t run_count = 0;

	if (extents > label->free_extents)
		return -ENOSPC;
	for (uint32_t left = extents; left; left -= run.count, run_count++)
		run = free_run(label, run.first + run.count, left);
	if (run_space_used(label) + run_count * sizeof(run) > RUN_SPACE)
		return -E2BIG;
	if (make_room_for_runs(volume, run_count))
		return -ENOMEM;
	run = (struct opf_run){0, 0};
	for (uint32_t left = extents; left; left -= run.count) {
		run = free_run(label, run.first + run.count, left);
		take(label, volume, run);
	}
	return 0;
}

int opf_label_resize(struct opf_label *label, struct opf_label_volume *volume, uint64_t size)
{
	uint64_t held = extents_for(label, volume->size), wanted = extents_for(label, size);
	int rc = 0;

	if (!size || size % label->block_size)
		return -EINVAL;
	if (wanted > held)
		rc = reserve(label, volume, wanted - held);
	else
		give_back(label, volume, held - wanted);
	if (!rc)
		volume->size = size;
	return rc;
}

static uint32_t note_length(const struct opf_label_volume *volume)
{
	return volume->note ? strlen(volume->note) : 0;
}

static int copy_note(struct opf_label *label, struct opf_label_volume *volume, const char *note,
		     size_t length)
{
	uint32_t others = label->note_bytes - note_length(volume);
	char *copy = NULL;

	if (length > OPF_LABEL_MAX_NOTE || others + length > OPF_LABEL_NOTE_SPACE)
		return -E2BIG;
	if (length && !(copy = strndup(note, length)))
		return -ENOMEM;
	free(volume->note);
	volume->note = copy;
	label->note_bytes = others + note_length(volume);
	return 0;
}

int opf_label_set_note(struct opf_label *label, struct opf_label_volume *volume, const char *note)
{
	return copy_note(label, volume, note, note ? strlen(note) : 0);
}

static int copy_reservation(struct opf_label_volume *volume,
			    const struct opf_reservation *reservation)
{
	if (!volume->reservation && !(volume->reservation = malloc(sizeof(*reservation))))
		return -ENOMEM;
	*volume->reservation = *reservation;
	return 0;
}

int opf_label_set_reservation(struct opf_label *label, struct opf_label_volume *volume,
			      const struct opf_reservation *reservation)
{
	size_t others = run_space_used(label) - reservation_length(volume);

	if (others + opf_reservation_size(reservation) > RUN_SPACE)
		return -E2BIG;
	return copy_reservation(volume, reservation);
}

int opf_label_add(struct opf_label *label, const char *name, const uint8_t uuid[16], uint64_t size,
		  struct opf_label_volume **added)
{
	struct stored_volume stored = {.size = size};
	int rc;

	if (strlen(name) >= sizeof(stored.name))
		return -EINVAL;
	strcpy(stored.name, name);
	memcpy(stored.uuid, uuid, sizeof(stored.uuid));
	rc = append(label, &stored, added);
	if (!rc && (rc = opf_label_resize(label, *added, size)))
		opf_label_remove(label, *added);
	return rc;
}

int opf_label_add_ids(struct opf_label *label, struct opf_label_volume *volume)
{
	volume->has_ids |= run_space_used(label) + IDS_LENGTH <= RUN_SPACE;
	return volume->has_ids ? 0 : -E2BIG;
}

struct opf_label_volume *opf_label_find(const struct opf_label *label, const char *name)
{
	struct opf_label_volume *volume;

	TAILQ_FOREACH(volume, &label->volumes, link) {
		if (!volume->wiping && strcmp(volume->name, name) == 0)
			break;
	}
	return volume;
}

int opf_label_grow(struct opf_label *label, uint64_t device_size, struct opf_label_volume **added)
{
	uint64_t count = (device_size - OPF_LABEL_DATA_START) / label->extent_size;
	struct opf_run run = {label->extent_count, count - label->extent_count};
	struct stored_volume stored = {.name = ":grown",
				       .size = (uint64_t)run.count * label->extent_size,
				       .flags = WIPING};
	bool *used;
	int rc;

	*added = NULL;
	if (count <= label->extent_count)
		return 0;
	if (count > MAX_GROWN_EXTENTS || run_space_used(label) + sizeof(run) > RUN_SPACE)
		return -E2BIG;
	if (!(used = realloc(label->used, count * sizeof(*used))))
		return -ENOMEM;
	label->used = used;
	if ((rc = append(label, &stored, added)))
		return rc;
	if (make_room_for_runs(*added, 1)) {
		opf_label_remove(label, *added);
		return -ENOMEM;
	}
	(*added)->size = stored.size;
	label->extent_count = count;
	label->free_extents += run.count;
	take(label, *added, run);
	return 0;
}

void opf_label_remove(struct opf_label *label, struct opf_label_volume *volume)
{
	give_back(label, volume, UINT64_MAX);
	opf_label_set_note(label, volume, NULL);
	TAILQ_REMOVE(&label->volumes, volume, link);
	label->volume_count--;
	free(volume->reservation);
	free(volume->runs);
	free(volume);
}

uint64_t opf_label_locate(const struct opf_label *label, const struct opf_run *runs,
			  uint64_t offset, uint64_t *adjacent)
{
	const struct opf_run *run = runs;
	uint64_t extent_size = label->extent_size;

	while (offset >= run->count * extent_size)
		offset -= run++->count * extent_size;
	*adjacent = run->count * extent_size - offset;
	return OPF_LABEL_DATA_START + run->first * extent_size + offset;
}

static size_t encode_profile(const struct opf_profile *profile, uint8_t *bytes)
{
	struct stored_profile stored = {.latency_ns = profile->latency_ns};

	memcpy(stored.bytes_per_s, profile->bytes_per_s, sizeof(stored.bytes_per_s));
	memcpy(bytes, &stored, sizeof(stored));
	return sizeof(stored);
}

static uint32_t flags_of(const struct opf_label_volume *volume)
{
	return volume->wiping * WIPING | volume->lost_writes * LOST_WRITES |
	       volume->is_incomplete * INCOMPLETE | volume->is_standby * STANDBY |
	       volume->has_ids * HAS_IDS;
}

static size_t encode_ids(const struct opf_label_volume *volume, uint8_t *bytes)
{
	memcpy(bytes, volume->origin, sizeof(volume->origin));
	memcpy(bytes + sizeof(volume->origin), volume->peer, sizeof(volume->peer));
	return IDS_LENGTH;
}

size_t opf_label_encode(const struct opf_label *label, uint8_t *bytes)
{
	struct stored_header header = {
		.length = sizeof(header),
		.version = OPF_LABEL_VERSION,
		.volume_count = label->volume_count,
		.generation = label->generation,
		.block_size = label->block_size,
		.extent_size = label->extent_size,
		.extent_count = label->extent_count,
	};
	const struct opf_label_volume *volume;
	size_t padding;

	TAILQ_FOREACH(volume, &label->volumes, link) {
		struct stored_volume stored = {
			.size = volume->size,
			.flags = flags_of(volume),
			.run_count = volume->run_count,
			.note_length = note_length(volume),
			.block_size = volume->block_size,
			.reservation_length = reservation_length(volume),
		};
		size_t runs = volume->run_count * sizeof(*volume->runs);

		memcpy(stored.name, volume->name, sizeof(stored.name));
		memcpy(stored.uuid, volume->uuid, sizeof(stored.uuid));
		memcpy(bytes + header.length, &stored, sizeof(stored));
		memcpy(bytes + header.length + sizeof(stored), volume->runs, runs);
		header.length += sizeof(stored) + runs;
		memcpy(bytes + header.length, volume->note ?: "", stored.note_length);
		header.length += stored.note_length;
		if (volume->reservation)
			memcpy(bytes + header.length, volume->reservation,
			       stored.reservation_length);
		header.length += stored.reservation_length;
		if (volume->has_ids)
			header.length += encode_ids(volume, bytes + header.length);
	}
	if (opf_label_has_profile(label))
		header.profile_length = encode_profile(&label->profile, bytes + header.length);
	header.length += header.profile_length;
	memcpy(header.magic, OPF_LABEL_MAGIC, sizeof(header.magic));
	memcpy(header.uuid, label->uuid, sizeof(header.uuid));
	memcpy(bytes, &header, sizeof(header));
	header.crc = opf_crc32c(bytes + CHECKED_FROM, header.length - CHECKED_FROM);
	memcpy(bytes, &header, sizeof(header));
	padding = -header.length % PAGE;
	memset(bytes + header.length, 0, padding);
	return header.length + padding;
}

/*
 * To a volume, opening its device is a power cycle, which ends a reservation that was not to
 * persist.
 */
static int decode_reservation(struct opf_label_volume *volume, const uint8_t *bytes, size_t length)
{
	struct opf_reservation reservation;

	if (!length)
		return 0;
	if (!opf_reservation_decode(&reservation, bytes, length))
		return -EINVAL;
	if (reservation.is_volatile)
		reservation = (struct opf_reservation){.is_volatile = true};
	return copy_reservation(volume, &reservation);
}

static int decode_ids(struct opf_label_volume *volume, const uint8_t **next, const uint8_t *end)
{
	if (end - *next < IDS_LENGTH)
		return -EINVAL;
	memcpy(volume->origin, *next, sizeof(volume->origin));
	memcpy(volume->peer, *next + sizeof(volume->origin), sizeof(volume->peer));
	*next += IDS_LENGTH;
	return 0;
}

static int decode_volume(struct opf_label *label, const uint8_t **next, const uint8_t *end)
{
	struct opf_label_volume *volume;
	struct stored_volume stored;
	uint32_t free_before = label->free_extents;
	int rc;

	if ((size_t)(end - *next) < sizeof(stored))
		return -EINVAL;
	memcpy(&stored, *next, sizeof(stored));
	*next += sizeof(stored);
	if (!stored.run_count || stored.run_count > (end - *next) / sizeof(struct opf_run))
		return -EINVAL;
	rc = append(label, &stored, &volume) ?: make_room_for_runs(volume, stored.run_count);
	if (rc)
		return rc;
	volume->size = stored.size;
	for (uint32_t i = 0; i < stored.run_count; i++) {
		struct opf_run run;

		memcpy(&run, *next, sizeof(run));
		*next += sizeof(run);
		if (!run.count || (uint64_t)run.first + run.count > label->extent_count ||
		    memchr(label->used + run.first, true, run.count))
			return -EINVAL;
		take(label, volume, run);
	}
	if (free_before - label->free_extents != extents_for(label, stored.size) ||
	    (size_t)stored.note_length + stored.reservation_length > (size_t)(end - *next))
		return -EINVAL;
	rc = copy_note(label, volume, (const char *)*next, stored.note_length);
	*next += stored.note_length;
	rc = rc ?: decode_reservation(volume, *next, stored.reservation_length);
	*next += stored.reservation_length;
	return rc || !volume->has_ids ? rc : decode_ids(volume, next, end);
}

/* The volumes do not depend on the profile, so one that makes no sense is only left out. */
static void decode_profile(struct opf_profile *profile, const uint8_t *bytes, size_t length)
{
	struct stored_profile stored;

	if (length < sizeof(stored))
		return;
	memcpy(&stored, bytes, sizeof(stored));
	for (unsigned i = 0; i < OPF_PROFILE_SIZES; i++) {
		if (opf_max(stored.bytes_per_s[0][i], stored.bytes_per_s[1][i]) > MAX_BYTES_PER_S)
			return;
	}
	memcpy(profile->bytes_per_s, stored.bytes_per_s, sizeof(stored.bytes_per_s));
	profile->latency_ns = stored.latency_ns;
}

int opf_label_decode(struct opf_label *label, const uint8_t *bytes)
{
	const uint8_t *next = bytes + sizeof(struct stored_header);
	struct stored_header header;
	int rc;

	memcpy(&header, bytes, sizeof(header));
	if (memcmp(header.magic, OPF_LABEL_MAGIC, sizeof(header.magic)) != 0)
		return -ENODATA;
	if (header.length < sizeof(header) || header.length > OPF_LABEL_SIZE ||
	    header.crc != opf_crc32c(bytes + CHECKED_FROM, header.length - CHECKED_FROM))
		return -EBADMSG;
	if (header.version > OPF_LABEL_VERSION)
		return -ENOTSUP;
	rc = start(label, &header);
	for (uint32_t i = 0; !rc && i < header.volume_count; i++) {
		rc = decode_volume(label, &next, bytes + header.length);
		if (rc)
			opf_label_fini(label);
	}
	if (!rc && run_space_used(label) > RUN_SPACE) {
		opf_label_fini(label);
		rc = -EINVAL;
	}
	if (!rc && header.profile_length <= bytes + header.length - next)
		decode_profile(&label->profile, next, header.profile_length);
	return !rc || rc == -ENOMEM ? rc : -EBADMSG;
}

static bool starts_as_ours(const uint8_t *copy, const uint8_t *whole)
{
	size_t at = offsetof(struct stored_header, uuid);

	return memcmp(copy, whole, strlen(OPF_LABEL_MAGIC)) == 0 ||
	       memcmp(copy + at, whole + at, 16) == 0;
}

/*
 * Formatting zeroes both copies, and no label contains a blank page. So what earlier labels have
 * left in a copy is contiguous from its start, except for pages that a torn write was adding.
 */
bool opf_label_is_foreign(const uint8_t *copy, const uint8_t *whole)
{
	bool may_be_label = starts_as_ours(copy, whole);
	struct stored_header header;

	memcpy(&header, whole, sizeof(header));
	for (size_t at = 0; at < OPF_LABEL_SIZE; at += PAGE) {
		if (opf_is_zero(copy + at, PAGE))
			may_be_label &= at < header.length + 2 * OPF_LABEL_MAX_NOTE;
		else if (!may_be_label && memcmp(copy + at, whole + at, PAGE) != 0)
			return true;
	}
	return false;
}

#include "core/pool/label.h"

#include <errno.h>
#include <string.h>

#include "core/crc32c.h"

#define STATE_MAGIC "OPFPOOLS"

struct head {
	char magic[8];
	uint32_t checksum; /* From here to the end of the block. */
	uint32_t version;
};

_Static_assert(sizeof(struct head) + sizeof(struct opf_pool_header) <= 512,
	       "a power cut cannot tear what lies in one sector");
_Static_assert(sizeof(struct head) + sizeof(struct opf_pool_state) <= OPF_POOL_BLOCK,
	       "a state takes one block");

static uint32_t checksum_of(const uint8_t *block)
{
	const size_t start = offsetof(struct head, version);

	return opf_crc32c(block + start, OPF_POOL_BLOCK - start);
}

static void encode(const char *magic, const void *fields, size_t size, uint8_t *block)
{
	struct head head = {.version = OPF_POOL_VERSION};

	memcpy(head.magic, magic, sizeof(head.magic));
	memset(block, 0, OPF_POOL_BLOCK);
	memcpy(mempcpy(block, &head, sizeof(head)), fields, size);
	head.checksum = checksum_of(block);
	memcpy(block, &head, sizeof(head));
}

static int decode(const char *magic, void *fields, size_t size, const uint8_t *block)
{
	struct head head;

	memcpy(&head, block, sizeof(head));
	if (memcmp(head.magic, magic, sizeof(head.magic)))
		return -ENODATA;
	if (head.checksum != checksum_of(block) || !head.version)
		return -EBADMSG;
	if (head.version > OPF_POOL_VERSION)
		return -ENOTSUP;
	memcpy(fields, block + sizeof(head), size);
	return 0;
}

void opf_pool_header_encode(const struct opf_pool_header *header, uint8_t block[OPF_POOL_BLOCK])
{
	encode(OPF_POOL_MAGIC, header, sizeof(*header), block);
}

void opf_pool_state_encode(const struct opf_pool_state *state, uint8_t block[OPF_POOL_BLOCK])
{
	encode(STATE_MAGIC, state, sizeof(*state), block);
}

static bool is_sound(const struct opf_pool_state *state)
{
	uint32_t segments = 0;

	if (!state->stamp || state->segment_shift < OPF_POOL_LEAST_SHIFT ||
	    state->segment_shift > OPF_POOL_MOST_SHIFT ||
	    state->member_count > OPF_POOL_MAX_MEMBERS ||
	    state->mirror_count > OPF_POOL_MAX_MIRRORS || state->stale >> state->member_count)
		return false;
	for (uint32_t i = 0; i < state->mirror_count; i++) {
		const uint8_t *members = state->mirrors[i].members;

		if (members[0] == members[1] || !state->mirrors[i].segments ||
		    opf_max(members[0], members[1]) >= state->member_count)
			return false;
		segments += state->mirrors[i].segments;
	}
	return segments <= OPF_POOL_MAX_SEGMENTS;
}

int opf_pool_label_decode(struct opf_pool_label *label, const uint8_t *blocks)
{
	struct opf_pool_header header;
	struct opf_pool_state state;
	int rc = decode(OPF_POOL_MAGIC, &header, sizeof(header), blocks);

	memset(label, 0, sizeof(*label));
	if (rc || !header.pool || header.member >= OPF_POOL_MAX_MEMBERS)
		return rc ?: -EBADMSG;
	header.process[sizeof(header.process) - 1] = '\0';
	label->header = header;
	/* A slot that is not whole was being written when the power went. */
	for (unsigned slot = 0; slot < 2; slot++) {
		rc = decode(STATE_MAGIC, &state, sizeof(state),
			    blocks + (1 + slot) * OPF_POOL_BLOCK);
		if (rc == -ENOTSUP)
			return rc;
		if (!rc && is_sound(&state) && state.pool == header.pool &&
		    header.member < state.member_count && state.stamp > label->state.stamp) {
			label->state = state;
			label->free_slot = !slot;
		}
	}
	return 0;
}

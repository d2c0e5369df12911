/* Writes and checks data that identifies its tenant, its place and the write that it came from. */
#include <stdlib.h>

#include "host/load/load.h"

#define UNKNOWN (1u << 31)

void verifier_init(struct verifier *verifier, uint64_t units, uint64_t key)
{
	verifier->versions = load_alloc(units, sizeof(*verifier->versions));
	verifier->busy = load_alloc(units, sizeof(*verifier->busy));
	verifier->key = key;
}

void verifier_fini(struct verifier *verifier)
{
	free(verifier->versions);
	free(verifier->busy);
}

static uint64_t seed_of(const struct verifier *verifier, uint64_t unit)
{
	uint64_t state = verifier->key ^ unit;

	state = opf_random(&state) ^ verifier->versions[unit];
	return opf_random(&state);
}

void verifier_fill(struct verifier *verifier, uint64_t unit, void *buffer, size_t length)
{
	uint64_t *words = buffer, state;

	verifier->versions[unit] = (verifier->versions[unit] + 1) & ~UNKNOWN;
	state = seed_of(verifier, unit);
	for (size_t i = 0; i < length / sizeof(*words); i++)
		words[i] = opf_random(&state);
}

void verifier_forget(struct verifier *verifier, uint64_t unit)
{
	verifier->versions[unit] |= UNKNOWN;
}

bool verifier_matches(const struct verifier *verifier, uint64_t unit, const void *buffer,
		      size_t length)
{
	uint64_t state = seed_of(verifier, unit), differences = 0;
	const uint64_t *words = buffer;

	for (size_t i = 0; i < length / sizeof(*words); i++)
		differences |= words[i] ^ opf_random(&state);
	return !differences || verifier->versions[unit] & UNKNOWN;
}

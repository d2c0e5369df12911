/* Data that tells which tenant, place and write it belongs to. */
#include <stdlib.h>

#include "host/load/load.h"

#define UNKNOWN (1u << 31)

void ledger_init(struct ledger *ledger, uint64_t units, uint64_t key)
{
	ledger->versions = load_alloc(units, sizeof(*ledger->versions));
	ledger->busy = load_alloc(units, sizeof(*ledger->busy));
	ledger->key = key;
}

void ledger_fini(struct ledger *ledger)
{
	free(ledger->versions);
	free(ledger->busy);
}

static uint64_t seed_of(const struct ledger *ledger, uint64_t unit)
{
	uint64_t state = ledger->key ^ unit;

	state = opf_random(&state) ^ ledger->versions[unit];
	return opf_random(&state);
}

void ledger_stamp(struct ledger *ledger, uint64_t unit, void *buffer, size_t length)
{
	uint64_t *words = buffer, state;

	ledger->versions[unit] = (ledger->versions[unit] + 1) & ~UNKNOWN;
	state = seed_of(ledger, unit);
	for (size_t i = 0; i < length / sizeof(*words); i++)
		words[i] = opf_random(&state);
}

void ledger_forget(struct ledger *ledger, uint64_t unit)
{
	ledger->versions[unit] |= UNKNOWN;
}

bool ledger_matches(const struct ledger *ledger, uint64_t unit, const void *buffer, size_t length)
{
	uint64_t state = seed_of(ledger, unit), differences = 0;
	const uint64_t *words = buffer;

	for (size_t i = 0; i < length / sizeof(*words); i++)
		differences |= words[i] ^ opf_random(&state);
	return !differences || ledger->versions[unit] & UNKNOWN;
}

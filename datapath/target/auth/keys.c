#include "target/auth/keys.h"

#include "spdk/nvmf_spec.h"
#include "spdk/stdinc.h"

#include "core/crc32c.h"

#define BUCKETS 1024

LIST_HEAD(bucket, opf_host_keys);

static struct bucket subsystems[BUCKETS], hosts[BUCKETS];
/* Only the main core changes the tables, so it reads them without this. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static size_t bucket_of(const char *nqn)
{
	return opf_crc32c(nqn, strlen(nqn)) % BUCKETS;
}

struct opf_host_keys *opf_keys_hold(struct opf_host_keys *keys)
{
	keys->references++;
	return keys;
}

void opf_keys_release(struct opf_host_keys *keys)
{
	if (!keys || --keys->references)
		return;
	explicit_bzero(keys, sizeof(*keys));
	free(keys);
}

void opf_keys_add(struct opf_host_keys *keys)
{
	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&subsystems[bucket_of(keys->subnqn)], keys, by_subsystem);
	LIST_INSERT_HEAD(&hosts[bucket_of(keys->hostnqn)], keys, by_host);
	opf_keys_hold(keys);
	pthread_mutex_unlock(&lock);
}

void opf_keys_remove(struct opf_host_keys *keys)
{
	pthread_mutex_lock(&lock);
	LIST_REMOVE(keys, by_subsystem);
	LIST_REMOVE(keys, by_host);
	pthread_mutex_unlock(&lock);
	opf_keys_release(keys);
}

struct opf_host_keys *opf_keys_next_of_host(const char *hostnqn, struct opf_host_keys *after)
{
	struct opf_host_keys *keys =
		after ? LIST_NEXT(after, by_host) : LIST_FIRST(&hosts[bucket_of(hostnqn)]);

	while (keys && strcmp(keys->hostnqn, hostnqn) != 0)
		keys = LIST_NEXT(keys, by_host);
	return keys;
}

struct opf_host_keys *opf_keys_next_of_subsystem(const char *subnqn, struct opf_host_keys *after)
{
	struct opf_host_keys *keys =
		after ? LIST_NEXT(after, by_subsystem) : LIST_FIRST(&subsystems[bucket_of(subnqn)]);

	while (keys && strcmp(keys->subnqn, subnqn) != 0)
		keys = LIST_NEXT(keys, by_subsystem);
	return keys;
}

struct opf_host_keys *opf_keys_next(struct opf_host_keys *after)
{
	struct opf_host_keys *keys = after ? LIST_NEXT(after, by_subsystem) : NULL;

	for (size_t i = after ? bucket_of(after->subnqn) + 1 : 0; !keys && i < BUCKETS; i++)
		keys = LIST_FIRST(&subsystems[i]);
	return keys;
}

struct opf_host_keys *opf_keys_find(const char *subnqn, const char *hostnqn)
{
	struct opf_host_keys *keys = NULL;

	while ((keys = opf_keys_next_of_subsystem(subnqn, keys)) &&
	       strcmp(keys->hostnqn, hostnqn) != 0)
		continue;
	return keys;
}

/* Holds the TLS keys that the identity may mean, of which it skips the first `skipped`. */
static struct opf_host_keys *hold_candidate(const struct opf_psk_identity *identity, size_t skipped)
{
	struct opf_host_keys *keys = NULL;

	pthread_mutex_lock(&lock);
	if (strcmp(identity->subnqn, SPDK_NVMF_DISCOVERY_NQN) == 0) {
		while ((keys = opf_keys_next_of_host(identity->hostnqn, keys)) &&
		       (!keys->tls.length || skipped--))
			continue;
	} else if (!skipped) {
		keys = opf_keys_find(identity->subnqn, identity->hostnqn);
	}
	keys = keys && keys->tls.length ? opf_keys_hold(keys) : NULL;
	pthread_mutex_unlock(&lock);
	return keys;
}

/* The arithmetic is done outside the lock, for which the main core may be waiting. */
struct opf_host_keys *opf_keys_hold_for_identity(const struct opf_psk_identity *identity,
						 struct opf_psk *psk)
{
	struct opf_host_keys *keys;

	for (size_t tried = 0; (keys = hold_candidate(identity, tried)); tried++) {
		if (opf_psk_for_identity(psk, &keys->tls, identity))
			break;
		opf_keys_release(keys);
	}
	return keys;
}

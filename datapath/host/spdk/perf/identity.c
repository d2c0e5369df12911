/* Which host each -r connects as. */
#include "host/spdk/perf/perf.h"

#define SPACE " \t\n"

const char *perf_find_key(const char *text, const char *key)
{
	size_t length = strlen(key);

	for (; *(text += strspn(text, SPACE)); text += strcspn(text, SPACE)) {
		if (strncasecmp(text, key, length) == 0 &&
		    (text[length] == ':' || text[length] == '='))
			return text + length + 1;
	}
	return NULL;
}

/* Moves the value of `key` out of `text`, if it is there: SPDK logs a key that it does not know. */
static bool take_key(char *text, const char *key, char *value, size_t size)
{
	char *found = (char *)perf_find_key(text, key);
	size_t length;

	if (!found)
		return false;
	length = strcspn(found, SPACE);
	if (!length || length >= size)
		perf_die("%s in -r must have 1 to %zu bytes", key, size - 1);
	snprintf(value, size, "%.*s", (int)length, found);
	memset(found - strlen(key) - 1, ' ', strlen(key) + 1 + length);
	if (perf_find_key(text, key))
		perf_die("one -r has %s twice", key);
	return true;
}

int perf_parse_trid(const char *text, struct spdk_nvme_transport_id *trid, struct perf_host *host)
{
	char id[SPDK_UUID_STRING_LEN], *rest = strdup(text);
	int rc;

	if (!rest)
		return -ENOMEM;
	take_key(rest, "hostnqn", host->nqn, sizeof(host->nqn));
	host->has_id = take_key(rest, "hostid", id, sizeof(id));
	if (host->has_id && spdk_uuid_parse(&host->id, id))
		perf_die("hostid is not a UUID: %s", id);
	/* SPDK refuses white space at the end. */
	for (size_t end = strlen(rest); end && strchr(SPACE, rest[end - 1]); end--)
		rest[end - 1] = '\0';
	rc = spdk_nvme_transport_id_parse(trid, rest);
	free(rest);
	return rc;
}

static const char *chosen_nqn(const struct perf_host *host)
{
	return host->nqn[0] ? host->nqn : g_perf.hostnqn;
}

void perf_host_apply(const struct perf_host *host, struct spdk_nvme_ctrlr_opts *opts)
{
	if (chosen_nqn(host))
		snprintf(opts->hostnqn, sizeof(opts->hostnqn), "%s", chosen_nqn(host));
	if (host->has_id)
		memcpy(opts->extended_host_id, &host->id, sizeof(opts->extended_host_id));
}

/* The driver keeps one controller for each address and subsystem, whoever asks for it. */
void perf_host_check(const struct perf_host *host, const struct spdk_nvme_transport_id *trid,
		     const struct spdk_nvme_ctrlr_opts *opts)
{
	if ((chosen_nqn(host) && strcmp(chosen_nqn(host), opts->hostnqn)) ||
	    (host->has_id && memcmp(&host->id, opts->extended_host_id, sizeof(host->id))))
		perf_die("one process cannot be two hosts of %s", trid->subnqn);
}

void perf_host_explain(const struct perf_host *host, const struct spdk_nvme_transport_id *trid)
{
	if (trid->trtype != SPDK_NVME_TRANSPORT_PCIE)
		fprintf(stderr, "error: cannot attach to %s at %s port %s as %s\n", trid->subnqn,
			trid->traddr, trid->trsvcid, chosen_nqn(host) ?: "a random host NQN");
}

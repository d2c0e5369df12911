/* Checks the application's options, and fills in their defaults. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "host/lib/host.h"

#define DEFAULT_TIMEOUT_MS 30000
#define ANY_CONTROLLER 0xffff
#define MAX_BUFFER_SIZE (UINT64_C(1) << 40)
#define MAX_POLL_US 1000000
/* A program has the options of the header that it was compiled with, and defaults for the rest. */
#define LEAST_OPTIONS_SIZE offsetof(struct opf_options, ctrl_key_file)
#define CHANNEL_FLAGS (OPF_TCP_ONLY | OPF_SHM_ONLY)

static bool parse_uuid(const char *text, uint8_t bytes[16])
{
	if (strlen(text) != 36)
		return false;
	for (int i = 0; i < 16; i++, text += 2) {
		if ((i == 4 || i == 6 || i == 8 || i == 10) && *text++ != '-')
			return false;
		if (strspn(text, "0123456789abcdefABCDEF") < 2 ||
		    sscanf(text, "%2hhx", &bytes[i]) != 1)
			return false;
	}
	return true;
}

static void name_after_id(struct opf_connect_data *identity)
{
	char *end = stpcpy(identity->hostnqn, "nqn.2014-08.org.nvmexpress:uuid:");

	for (int i = 0; i < 16; i++)
		end += sprintf(end, i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x",
			       identity->hostid[i]);
}

static int set_identity(struct opf_config *config, struct opf_why why)
{
	const struct opf_options *o = &config->options;
	struct opf_connect_data *identity = &config->identity;

	if (strlen(o->subnqn) > OPF_NQN_MAX || (o->hostnqn && strlen(o->hostnqn) > OPF_NQN_MAX))
		return opf_explain(why, -EINVAL, "an NQN has at most %d bytes", OPF_NQN_MAX);
	if (o->hostid && !parse_uuid(o->hostid, identity->hostid))
		return opf_explain(why, -EINVAL, "hostid is not a UUID: %s", o->hostid);
	if (!o->hostid && getrandom(identity->hostid, sizeof(identity->hostid), 0) < 0)
		return opf_explain(why, -errno, "cannot make a host ID: %m");
	while (!opf_session_id(identity)) {
		if (getrandom(identity->session, sizeof(identity->session), 0) < 0)
			return opf_explain(why, -errno, "cannot make a session ID: %m");
	}
	strcpy(identity->subnqn, o->subnqn);
	if (o->hostnqn)
		strcpy(identity->hostnqn, o->hostnqn);
	else
		name_after_id(identity);
	identity->cntlid = ANY_CONTROLLER;
	return 0;
}

static int choose_channel(struct opf_config *config, struct opf_why why)
{
	uint32_t flags = config->options.flags & CHANNEL_FLAGS;

	if (flags == CHANNEL_FLAGS)
		return opf_explain(why, -EINVAL,
				   "OPF_TCP_ONLY and OPF_SHM_ONLY exclude each other");
	if (flags)
		config->channel = flags == OPF_TCP_ONLY ? OPF_CHANNEL_TCP : OPF_CHANNEL_SHM;
	else if (opf_channel_from_environment(&config->channel))
		return opf_explain(why, -EINVAL, "OPF_CHANNEL must be auto, tcp or shm");
	return 0;
}

int opf_config_init(struct opf_config *config, const struct opf_options *given, struct opf_why why)
{
	struct opf_options *o = &config->options;

	if (given->size < LEAST_OPTIONS_SIZE || given->size > sizeof(*o) ||
	    given->size % sizeof(void *))
		return opf_explain(why, -EINVAL, "options.size is wrong, or from another libopf");
	*config = (struct opf_config){0};
	memcpy(o, given, given->size);
	if (!o->address || !o->subnqn)
		return opf_explain(why, -EINVAL, "address and subnqn are required");
	if (o->port > UINT16_MAX)
		return opf_explain(why, -EINVAL, "port %u is past 65535", o->port);
	if (o->depth > OPF_MAX_DEPTH || o->window > OPF_MAX_DEPTH)
		return opf_explain(why, -EINVAL, "depth and window are at most %d", OPF_MAX_DEPTH);
	if (o->flags & ~(OPF_HEADER_DIGEST | OPF_DATA_DIGEST | OPF_PLAIN | OPF_NO_RESEND |
			 OPF_NO_CREDIT | CHANNEL_FLAGS))
		return opf_explain(why, -EINVAL, "unknown flags 0x%x", o->flags);
	if (o->buffer_size > MAX_BUFFER_SIZE)
		return opf_explain(why, -EINVAL, "buffer_size is at most 1 TiB");
	if (o->poll_us > MAX_POLL_US && o->poll_us != OPF_POLL_NEVER)
		return opf_explain(why, -EINVAL, "poll_us is at most %d", MAX_POLL_US);
	o->shm_folder = o->shm_folder ?: secure_getenv("OPF_SHM_FOLDER") ?: "";
	o->key_file = o->key_file ?: secure_getenv("OPF_DHCHAP_KEY_FILE") ?: "";
	o->ctrl_key_file = o->ctrl_key_file ?: secure_getenv("OPF_DHCHAP_CTRL_KEY_FILE") ?: "";
	o->tls_key_file = o->tls_key_file ?: secure_getenv("OPF_TLS_KEY_FILE") ?: "";
	o->port = o->port ?: 4420;
	o->depth = o->depth ?: 128;
	o->nsid = o->nsid ?: 1;
	o->timeout_ms = o->timeout_ms ?: DEFAULT_TIMEOUT_MS;
	o->keep_alive_ms = o->keep_alive_ms ?: DEFAULT_TIMEOUT_MS;
	return choose_channel(config, why) ?: set_identity(config, why);
}

size_t opf_config_strings_size(const struct opf_config *config)
{
	const struct opf_options *o = &config->options;

	return strlen(o->address) + strlen(o->shm_folder) + strlen(o->key_file) +
	       strlen(o->ctrl_key_file) + strlen(o->tls_key_file) + 5;
}

void opf_config_copy(struct opf_config *copy, const struct opf_config *config, char *strings)
{
	struct opf_options *o = &copy->options;

	*copy = *config;
	o->address = strcpy(strings, o->address);
	o->shm_folder = strcpy(strings += strlen(strings) + 1, o->shm_folder);
	o->key_file = strcpy(strings += strlen(strings) + 1, o->key_file);
	o->ctrl_key_file = strcpy(strings += strlen(strings) + 1, o->ctrl_key_file);
	o->tls_key_file = strcpy(strings + strlen(strings) + 1, o->tls_key_file);
	o->subnqn = o->hostnqn = o->hostid = NULL;
}

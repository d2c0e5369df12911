/*
 * Who may write to a member. Its header names the owner's session. Another process may replace that
 * only once the target has said that the session is gone, and only if the header is still the one
 * that it read before it asked. An owner that was merely away changes the header when it is back,
 * so one of the two finds that it has lost.
 */
#include <limits.h>
#include <unistd.h>

#include "host/pool/private.h"

#define COMPARE_FAILED 0x285
/* A target that has just started lists nobody, although the owner is about to reconnect. */
#define AFTER_RESTART_MS 5000

static int give_up(struct opf_member *member, int error, const char *reason)
{
	if (!opf_member_drop(member, reason) && member->state != OPF_MEMBER_AWAY)
		opf_pool_fail(member->pool, error, "%s: %s", member->volume->name, reason);
	return error;
}

/* A lost connection has been dealt with where it was noticed. */
static int run(struct opf_member_command command)
{
	const int status = opf_members_run(command.member->pool, &command, 1);

	if (status <= 0)
		return status;
	if (status == COMPARE_FAILED)
		return give_up(command.member, -EBUSY, "another process has taken it");
	return give_up(command.member, -EIO, opf_strstatus(status));
}

int opf_member_read_label(struct opf_member *member)
{
	int rc = run((struct opf_member_command){.member = member,
						 .op = OPF_MEMBER_READ,
						 .flags = OPF_LS,
						 .length = sizeof(member->blocks),
						 .data = member->blocks});

	if (rc || !(rc = opf_pool_label_decode(&member->label, *member->blocks)) || rc == -ENODATA)
		return rc == -ENODATA ? 0 : rc;
	return give_up(member, rc,
		       rc == -ENOTSUP ? "it was stored by a later nvmeopf" :
					"its label is damaged");
}

bool opf_member_has_forgotten(const struct opf_member *member, const struct opf_pool_state *state)
{
	const uint64_t stamp = member->label.state.stamp;

	return !stamp || stamp < state->members[member->index].stamp;
}

static bool is_listed(const struct opf_sessions *sessions, uint64_t id)
{
	for (uint64_t i = 0; i < sessions->count; i++) {
		if (sessions->ids[i] == id)
			return true;
	}
	return false;
}

/* A target that lists no sessions has dropped a silent one after twice its keep-alive time. */
static bool has_expired(const struct opf_member *member)
{
	const uint64_t keep_alive_ns = member->pool->config.timeout_s * OPF_NS_PER_S;

	return member->label.header.session == member->old_session &&
	       opf_clock_ns() - member->dropped_ns > 2 * keep_alive_ns;
}

int opf_member_check_owner(struct opf_member *member, bool is_forced)
{
	const struct opf_pool_header *header = &member->label.header;
	const struct opf_pool *pool = member->pool;
	/* We have the lock that it had, or else we are the owner already. */
	const bool cannot_return = pool->witness.note.term == header->term || pool->is_open;
	struct opf_sessions *sessions;
	int rc;

	if (!header->session)
		return 0;
	if (!(sessions = malloc(sizeof(*sessions))))
		return -ENOMEM;
	rc = opf_member_list_sessions(member, sessions);
	if (rc == -ENOTSUP)
		rc = is_forced || has_expired(member) ? 0 : rc;
	else if (!rc && is_listed(sessions, header->session))
		rc = -EBUSY;
	else if (!rc && !cannot_return && sessions->age_ms < AFTER_RESTART_MS)
		rc = -EAGAIN;
	free(sessions);
	return rc;
}

static int replace_header(struct opf_member *member, struct opf_pool_header header)
{
	uint8_t block[OPF_POOL_BLOCK];
	int rc;

	header.claims = member->label.header.claims + 1;
	opf_pool_header_encode(&header, block);
	rc = run((struct opf_member_command){.member = member,
					     .op = OPF_MEMBER_SWAP,
					     .flags = OPF_LS | OPF_FUA,
					     .length = sizeof(block),
					     .data = block,
					     .expected = member->blocks[0]});
	if (!rc) {
		memcpy(member->blocks[0], block, sizeof(block));
		member->label.header = header;
	}
	return rc;
}

int opf_member_claim(struct opf_member *member)
{
	struct opf_pool *pool = member->pool;
	struct opf_pool_header header = {.pool = pool->wanted.pool,
					 .session = member->info.session,
					 .term = opf_max(pool->term, member->label.header.term),
					 .member = member->index};
	const uint64_t reconnects = member->reconnects;
	char host[HOST_NAME_MAX + 1] = "";
	int rc;

	gethostname(host, HOST_NAME_MAX);
	snprintf(header.process, sizeof(header.process), "%.32s, process %d on %s",
		 program_invocation_short_name, getpid(), host);
	if ((rc = replace_header(member, header)))
		return rc;
	if (member->state != OPF_MEMBER_UNCLAIMED || member->reconnects != reconnects)
		return -ECONNRESET;
	member->state = OPF_MEMBER_UP;
	/* An earlier owner may have left writes in the cache. */
	member->written++;
	pthread_cond_broadcast(&pool->changed);
	return 0;
}

int opf_member_reclaim(struct opf_member *member)
{
	const struct opf_pool_header *header = &member->label.header;
	int rc = opf_member_read_label(member);

	if (!rc && header->session != member->info.session)
		return opf_pool_fail(member->pool, -EBUSY,
				     "the pool was taken over while this process was away, by %s",
				     header->process);
	return rc ?: opf_member_claim(member);
}

void opf_member_release(struct opf_member *member)
{
	struct opf_pool_header header = member->label.header;

	if (member->state != OPF_MEMBER_UP)
		return;
	header.session = 0;
	replace_header(member, header);
}

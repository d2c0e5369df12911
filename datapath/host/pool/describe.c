/* The state of a pool as JSON. */
#include "host/json.h"
#include "host/pool/private.h"

#define FORMAT_VERSION 1

/* What it would have to copy to be current. */
static uint64_t bytes_behind(const struct opf_pool *pool, const struct opf_survey *survey,
			     const struct opf_member *member)
{
	const bool has_nothing = member->host && !(survey->present >> member->index & 1);
	struct opf_segment_set own = {0};
	uint64_t count = 0;

	opf_layout_collect(&pool->layout, member->index, has_nothing ? NULL : &survey->state.dirty,
			   &own);
	for (size_t i = 0; i < opf_count_of(own.words); i++)
		count += __builtin_popcountll(own.words[i]);
	return count << pool->layout.segment_shift;
}

static void describe_member(FILE *out, const struct opf_pool *pool, const struct opf_survey *survey,
			    const struct opf_member *member)
{
	const char *trouble = opf_survey_trouble(survey, member);

	fputs("\n {\"name\": ", out);
	opf_json_string(out, member->volume->name);
	fputs(", \"target\": ", out);
	opf_json_string(out, member->volume->target);
	fprintf(out, ", \"state\": \"%s\", \"problem\": ",
		!member->host ? "unreachable" :
		trouble	      ? "stale" :
				"current");
	opf_json_string(out, trouble);
	fprintf(out, ", \"used_bytes\": %" PRIu64 ", \"behind_bytes\": %" PRIu64 "}",
		pool->layout.used[member->index], trouble ? bytes_behind(pool, survey, member) : 0);
}

static const char *find_owner(struct opf_pool *pool)
{
	for (unsigned i = 0; i < pool->config.count; i++) {
		struct opf_member *member = &pool->volumes[i];
		const int rc = member->host ? opf_member_check_owner(member, false) : 0;

		if (rc == -EBUSY || rc == -ENOTSUP)
			return member->label.header.process;
	}
	return NULL;
}

static void describe(FILE *out, struct opf_pool *pool, const struct opf_survey *survey)
{
	fprintf(out, "{\"version\": %d, \"size_bytes\": %" PRIu64 ", \"owner\": ", FORMAT_VERSION,
		opf_pool_size(pool));
	opf_json_string(out, find_owner(pool));
	fputs(", \"volumes\": [", out);
	for (unsigned i = 0; i < pool->config.count; i++) {
		describe_member(out, pool, survey, &pool->volumes[i]);
		fputs(i + 1 < pool->config.count ? "," : "],\n \"problem\": ", out);
	}
	opf_witness_open(&pool->witness, survey->state.pool, false);
	opf_json_string(out, opf_survey_check(pool, survey, false) ? pool->why : NULL);
	fputs("}\n", out);
	pool->error = 0;
}

int opf_pool_describe(const char *path, FILE *out, char why[OPF_POOL_WHY_SIZE])
{
	struct opf_pool *pool = opf_pool_connect(path);
	struct opf_survey survey;

	if (pool && !pool->error && !opf_pool_survey(pool, false, &survey))
		describe(out, pool, &survey);
	return opf_pool_disconnect(pool, why);
}

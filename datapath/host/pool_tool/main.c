/* opf-pool: makes a pool of the volumes that a file lists, makes it whole, and describes it. */
#include <string.h>

#include "host/pool/pool.h"

static int make_whole(const char *path, unsigned flags, char *why)
{
	struct opf_pool *pool;
	int rc = opf_pool_open(path, flags, &pool, why);

	if (rc)
		return rc;
	/* Who forces a pool open knows that a volume is missing. */
	if (opf_pool_await_whole(pool, why) && (!(flags & OPF_POOL_FORCE) || opf_pool_error(pool)))
		rc = -1;
	opf_pool_close(pool);
	return rc;
}

/* A volume that is stale, as a replacement is at first, can give its new space only once it is
 * current. */
static int create(const char *path, unsigned flags, char *why)
{
	return make_whole(path, flags | OPF_POOL_GROW, why) ?:
		       make_whole(path, flags | OPF_POOL_GROW, why);
}

static int usage(void)
{
	fputs("Usage: opf-pool create FILE [--erase] [--force]\n"
	      "       opf-pool repair FILE [--force]\n"
	      "       opf-pool status FILE\n",
	      stderr);
	return 2;
}

int main(int argc, char **argv)
{
	char why[OPF_POOL_WHY_SIZE];
	unsigned flags = 0;
	int rc;

	if (argc < 3)
		return usage();
	for (int i = 3; i < argc; i++) {
		if (!strcmp(argv[i], "--erase"))
			flags |= OPF_POOL_ERASE;
		else if (!strcmp(argv[i], "--force"))
			flags |= OPF_POOL_FORCE;
		else
			return usage();
	}
	if (!strcmp(argv[1], "create"))
		rc = create(argv[2], flags, why);
	else if (!strcmp(argv[1], "repair"))
		rc = make_whole(argv[2], flags, why);
	else if (!strcmp(argv[1], "status"))
		rc = opf_pool_describe(argv[2], stdout, why);
	else
		return usage();
	if (rc)
		fprintf(stderr, "nvmeopf: %s\n", why);
	return rc != 0;
}

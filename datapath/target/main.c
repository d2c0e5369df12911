/* opf-target: SPDK's NVMe-oF target, with our transport ("OPF") beside its own ("TCP"). */
#include "spdk/event.h"
#include "spdk/stdinc.h"

#include "core/util.h"
#include "target/compat/compat.h"
#include "target/rpc/restore.h"

static int no_option(int option, char *value)
{
	(void)option;
	(void)value;
	return -EINVAL;
}

static void no_usage(void)
{
}

static void started(void *argument)
{
	const struct spdk_app_opts *opts = argument;

	opf_compat_wake_on_messages();
	opf_restore_start(opts->rpc_addr);
}

int main(int argc, char **argv)
{
	struct spdk_app_opts opts;
	int rc;

	opf_compat_begin_options(&opts, argv);
	opts.name = "opf-target";
	/* A trace buffer needs locked memory, and stays in /dev/shm after a crash. */
	opts.num_entries = 0;
	/* A core dump would hold tenants' data, so that is left to the operator's ulimit. */
	opts.enable_coredump = false;
	rc = spdk_app_parse_args(argc, argv, &opts, "", NULL, no_option, no_usage);
	if (rc != SPDK_APP_PARSE_ARGS_SUCCESS)
		return rc == SPDK_APP_PARSE_ARGS_HELP ? 0 : 2;
	if (!opf_compat_end_options(&opts))
		return 2;
	opf_raise_descriptor_limit();
	opf_restore_prepare(getenv("OPF_RESTORE_FOLDER"));
	rc = spdk_app_start(&opts, started, &opts);
	spdk_app_fini();
	return rc;
}

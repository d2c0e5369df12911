#include "host/lib/reconnect.h"

#include <errno.h>
#include <stdlib.h>

#include "os/thread.h"

#define FIRST_PAUSE_NS OPF_NS_PER_MS
#define LONGEST_PAUSE_NS (100 * OPF_NS_PER_MS)

struct opf_reconnect {
	struct opf_config config;
	uint64_t from_ns, until_ns;
	atomic_int users; /* The thread and the host. The last frees it. */
	/* These belong to the thread until it has released the structure. */
	struct opf_controller *controller;
	int rc;
	char why[512];
	char strings[];
};

void opf_reconnect_release(struct opf_reconnect *reconnect)
{
	if (--reconnect->users)
		return;
	if (reconnect->controller)
		opf_controller_close(reconnect->controller);
	free(reconnect);
}

static void *run(void *argument)
{
	struct opf_reconnect *reconnect = argument;
	const struct opf_why why = {reconnect->why, sizeof(reconnect->why)};
	uint64_t timeout_ns = reconnect->config.options.timeout_ms * OPF_NS_PER_MS;
	uint64_t pause_ns = FIRST_PAUSE_NS, now;

	reconnect->rc = opf_explain(why, -ETIMEDOUT, "no time was left for a try");
	while (reconnect->users > 1 && (now = opf_clock_ns()) < reconnect->until_ns) {
		if (now >= reconnect->from_ns) {
			reconnect->rc = opf_controller_open(
				&reconnect->config, opf_min(now + timeout_ns, reconnect->until_ns),
				&reconnect->controller, why);
		}
		if (!reconnect->rc)
			break;
		opf_sleep_on(-1, 0, opf_min(opf_clock_ns() + pause_ns, reconnect->until_ns));
		pause_ns = opf_min(2 * pause_ns, LONGEST_PAUSE_NS);
	}
	opf_reconnect_release(reconnect);
	return NULL;
}

struct opf_reconnect *opf_reconnect_start(const struct opf_config *config, uint64_t from_ns,
					  uint64_t until_ns)
{
	struct opf_reconnect *reconnect =
		calloc(1, sizeof(*reconnect) + opf_config_strings_size(config));

	if (!reconnect)
		return NULL;
	opf_config_copy(&reconnect->config, config, reconnect->strings);
	reconnect->from_ns = from_ns;
	reconnect->until_ns = until_ns;
	reconnect->users = 2;
	if (opf_thread_start(run, reconnect) == 0)
		return reconnect;
	free(reconnect);
	return NULL;
}

int opf_reconnect_result(struct opf_reconnect *reconnect, struct opf_controller **controller,
			 struct opf_why why)
{
	if (reconnect->users > 1)
		return -EINPROGRESS;
	*controller = reconnect->controller;
	reconnect->controller = NULL;
	return reconnect->rc ? opf_explain(why, reconnect->rc, "%s", reconnect->why) : 0;
}

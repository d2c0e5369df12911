#include "host/lib/reconnect.h"

#include <errno.h>
#include <stdlib.h>

#include "os/thread.h"

#define FIRST_PAUSE_NS OPF_NS_PER_MS
#define LONGEST_PAUSE_NS (100 * OPF_NS_PER_MS)

struct opf_redial {
	struct opf_route route;
	uint64_t from_ns, until_ns;
	atomic_int users; /* The thread and the host. The last frees it. */
	/* The thread's while it is a user. */
	struct opf_controller *controller;
	int rc;
	char why[512];
	char strings[];
};

void opf_redial_release(struct opf_redial *redial)
{
	if (--redial->users)
		return;
	if (redial->controller)
		opf_controller_close(redial->controller);
	free(redial);
}

static void *run(void *argument)
{
	struct opf_redial *redial = argument;
	const struct opf_why why = {redial->why, sizeof(redial->why)};
	uint64_t timeout_ns = redial->route.options.timeout_ms * OPF_NS_PER_MS;
	uint64_t pause_ns = FIRST_PAUSE_NS, now;

	redial->rc = opf_explain(why, -ETIMEDOUT, "no time was left for a try");
	while (redial->users > 1 && (now = opf_clock_ns()) < redial->until_ns) {
		if (now >= redial->from_ns) {
			redial->rc = opf_controller_open(
				&redial->route, opf_min(now + timeout_ns, redial->until_ns),
				&redial->controller, why);
		}
		if (!redial->rc)
			break;
		opf_sleep_on(-1, 0, opf_min(opf_clock_ns() + pause_ns, redial->until_ns));
		pause_ns = opf_min(2 * pause_ns, LONGEST_PAUSE_NS);
	}
	opf_redial_release(redial);
	return NULL;
}

struct opf_redial *opf_redial_start(const struct opf_route *route, uint64_t from_ns,
				    uint64_t until_ns)
{
	struct opf_redial *redial = calloc(1, sizeof(*redial) + opf_route_strings_size(route));

	if (!redial)
		return NULL;
	opf_route_copy(&redial->route, route, redial->strings);
	redial->from_ns = from_ns;
	redial->until_ns = until_ns;
	redial->users = 2;
	if (opf_thread_start(run, redial) == 0)
		return redial;
	free(redial);
	return NULL;
}

int opf_redial_result(struct opf_redial *redial, struct opf_controller **controller,
		      struct opf_why why)
{
	if (redial->users > 1)
		return -EINPROGRESS;
	*controller = redial->controller;
	redial->controller = NULL;
	return redial->rc ? opf_explain(why, redial->rc, "%s", redial->why) : 0;
}

/* Connects again and again on a thread of its own, so that polling never blocks. */
#ifndef OPF_REDIAL_H
#define OPF_REDIAL_H

#include "host/lib/host.h"

struct opf_redial;

/* Tries between those times. It copies `route`. Returns NULL if it cannot start. */
struct opf_redial *opf_redial_start(const struct opf_route *route, uint64_t from_ns,
				    uint64_t until_ns);

/* Returns -EINPROGRESS, 0 with a controller that is now the caller's, or the last try's error. */
int opf_redial_result(struct opf_redial *redial, struct opf_controller **controller,
		      struct opf_why why);

/* At any time. It does not wait for a try that is under way. */
void opf_redial_release(struct opf_redial *redial);

#endif

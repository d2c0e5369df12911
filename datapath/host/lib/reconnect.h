/* Connects again and again on a thread of its own, so that polling never blocks. */
#ifndef OPF_RECONNECT_H
#define OPF_RECONNECT_H

#include "host/lib/host.h"

struct opf_reconnect;

/* Tries between those times. It copies `config`. Returns NULL if it cannot start. */
struct opf_reconnect *opf_reconnect_start(const struct opf_config *config, uint64_t from_ns,
					  uint64_t until_ns);

/* Returns -EINPROGRESS, 0 with a controller that is now the caller's, or the last try's error. */
int opf_reconnect_result(struct opf_reconnect *reconnect, struct opf_controller **controller,
			 struct opf_why why);

/* May be called at any time. It does not wait for a try that is under way. */
void opf_reconnect_release(struct opf_reconnect *reconnect);

#endif

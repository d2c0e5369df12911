/* When the reactor, which SPDK never lets sleep, may sleep after all. */
#ifndef OPF_SLEEP_H
#define OPF_SLEEP_H

#include "core/util.h"

/* Long enough for a chain of SPDK's messages to reach its next step. */
#define OPF_STEP_NS (100 * OPF_NS_PER_US)

/* Keeps the reactor polling until `until_ns`. */
void opf_stay_awake(uint64_t until_ns);

/* How many milliseconds a poller with nothing to do may wait for its sockets. */
int opf_sleep_ms(uint64_t now_ns);

#endif

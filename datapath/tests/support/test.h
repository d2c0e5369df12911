/* cmocka, after the headers that it expects. */
#ifndef OPF_TEST_H
#define OPF_TEST_H

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "core/util.h"

#include <cmocka.h>

#define TEST(name) static void name(void **state __attribute__((unused)))

static inline uint32_t below(uint64_t *random, uint32_t limit)
{
	return opf_random(random) % limit;
}

#endif

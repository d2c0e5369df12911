/* Zipf's distribution over a number of units, such as blocks or keys. */
#ifndef OPF_ZIPF_H
#define OPF_ZIPF_H

#include "core/util.h"

struct zipf {
	double exponent, least_area, most_area;
	/* The popular units are spread over all, from `first` and a `stride` apart. */
	uint64_t units, first, stride;
};

void zipf_init(struct zipf *zipf, double exponent, uint64_t units, uint64_t seed);
uint64_t zipf_draw(const struct zipf *zipf, uint64_t *random);
/* The same before it is spread: 1 is the most popular. */
uint64_t zipf_draw_rank(const struct zipf *zipf, uint64_t *random);

#endif

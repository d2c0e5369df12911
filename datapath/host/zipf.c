/*
 * The k-th most popular unit is drawn in proportion to 1 / k^exponent. The
 * method needs no table. It is that of "Rejection-inversion to generate variates from monotone
 * discrete distributions", by Hörmann and Derflinger.
 */
#include "host/zipf.h"

#include <math.h>

/* Multiples of this share of a circle are the most evenly spread. */
#define GOLDEN_SECTION 0.6180339887498949

/* The area under x^-exponent, from 1 to `x`. */
static double area_to(const struct zipf *zipf, double x)
{
	const double rise = 1 - zipf->exponent;

	return rise ? expm1(rise * log(x)) / rise : log(x);
}

static double x_at(const struct zipf *zipf, double area)
{
	const double rise = 1 - zipf->exponent;

	return exp(rise ? log1p(rise * area) / rise : area);
}

static uint64_t common_divisor(uint64_t a, uint64_t b)
{
	return b ? common_divisor(b, a % b) : a;
}

void zipf_init(struct zipf *zipf, double exponent, uint64_t units, uint64_t seed)
{
	*zipf = (struct zipf){.exponent = exponent, .units = units, .first = seed % units};
	zipf->least_area = area_to(zipf, 1.5) - 1;
	zipf->most_area = area_to(zipf, units + 0.5);
	/* Only a stride that has no divisor in common with the count reaches every unit. */
	for (zipf->stride = units * GOLDEN_SECTION; common_divisor(zipf->stride, units) != 1;)
		zipf->stride++;
}

/* Each rank has the area from half below it to half above, which is a little more than its due. */
uint64_t zipf_draw_rank(const struct zipf *zipf, uint64_t *random)
{
	for (;;) {
		double area = zipf->least_area +
			      opf_random_fraction(random) * (zipf->most_area - zipf->least_area);
		double rank = fmin(fmax(round(x_at(zipf, area)), 1), zipf->units);

		if (area >= area_to(zipf, rank + 0.5) - pow(rank, -zipf->exponent))
			return rank;
	}
}

uint64_t zipf_draw(const struct zipf *zipf, uint64_t *random)
{
	return ((unsigned __int128)(zipf_draw_rank(zipf, random) - 1) * zipf->stride +
		zipf->first) %
	       zipf->units;
}

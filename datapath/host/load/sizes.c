/* The sizes of a tenant's I/Os: one, or a mix such as 4k/90:128k/10. */
#include <stdlib.h>
#include <string.h>

#include "host/load/load.h"
#include "host/size.h"

static uint32_t parse_size(const char *text)
{
	uint64_t value = opf_parse_size(text);

	if (value < 512 || value > 32 * OPF_MIB)
		load_die("--io-size takes a size from 512 to 32MiB, such as 4096 or 4KiB, not '%s'",
			 text);
	return value;
}

static double parse_percent(const char *text, const char *whole)
{
	char *end;
	double percent = strtod(text ?: "", &end);

	if (*end || !(percent > 0 && percent <= 100))
		load_die("--io-size takes a mix as SIZE/PERCENT:SIZE/PERCENT, not '%s'", whole);
	return percent;
}

uint32_t sizes_parse(struct sizes *sizes, const char *text)
{
	char *copy = strcpy(load_alloc(strlen(text) + 1, 1), text), *rest = copy, *part;
	bool is_mix = strpbrk(text, ":/");
	uint32_t largest = 0;
	double total = 0;

	*sizes = (struct sizes){.smallest = UINT32_MAX};
	while ((part = strsep(&rest, ":"))) {
		uint32_t bytes = parse_size(strsep(&part, "/"));

		if (sizes->count == MAX_SIZES)
			load_die("--io-size takes a mix of at most %d sizes", MAX_SIZES);
		total += is_mix ? parse_percent(part, text) : 100;
		sizes->bytes[sizes->count] = bytes;
		sizes->below[sizes->count++] = total / 100;
		sizes->smallest = opf_min(sizes->smallest, bytes);
		largest = opf_max(largest, bytes);
	}
	free(copy);
	if (total < 99.99 || total > 100.01)
		load_die("the percentages of --io-size come to %g, and not to 100", total);
	return largest;
}

uint32_t sizes_draw(const struct sizes *sizes, uint64_t *random)
{
	double drawn = sizes->count > 1 ? opf_random_fraction(random) : 0;
	uint32_t i = 0;

	while (i + 1 < sizes->count && drawn >= sizes->below[i])
		i++;
	return sizes->bytes[i];
}

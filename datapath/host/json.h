/* The JSON that our tools' reports have in common. */
#ifndef OPF_JSON_H
#define OPF_JSON_H

#include <inttypes.h>
#include <stdio.h>

#include "core/histogram.h"

/* Writes null if `text` is NULL. */
static inline void opf_json_string(FILE *out, const char *text)
{
	if (!text)
		return (void)fputs("null", out);
	fputc('"', out);
	for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
		if (*c < ' ' || *c == '"' || *c == '\\')
			fprintf(out, "\\u%04x", *c);
		else
			fputc(*c, out);
	}
	fputc('"', out);
}

static inline void opf_json_histogram(FILE *out, const struct opf_histogram *histogram)
{
	const char *separator = "";

	fprintf(out, "{\"sum_ns\": %" PRIu64 ", \"buckets\": [", histogram->sum_ns);
	for (unsigned i = 0; i < OPF_HISTOGRAM_BUCKETS; i++) {
		if (!histogram->counts[i])
			continue;
		fprintf(out, "%s[%" PRIu64 ",%" PRIu64 ",%" PRIu64 "]", separator,
			opf_histogram_floor(i), opf_histogram_floor(i + 1), histogram->counts[i]);
		separator = ",";
	}
	fputs("]}", out);
}

#endif

/* The results as JSON. */
#include <inttypes.h>

#include "host/json.h"
#include "host/load/load.h"

#define FORMAT_VERSION 1

static void write_tenant(FILE *out, const struct tenant *tenant, double seconds)
{
	const struct measurement *measured = &tenant->measured;
	double iops = (measured->reads + measured->writes) / seconds;

	fputs("  {\"name\": ", out);
	opf_json_string(out, tenant->workload->name);
	fprintf(out, ", \"opf\": %s, \"window\": %u", tenant->info.has_opf ? "true" : "false",
		tenant->info.window);
	fprintf(out, ", \"iops\": %.3f, \"bytes_per_s\": %.0f", iops,
		iops * tenant->workload->io_size);
	fprintf(out, ", \"reads\": %" PRIu64 ", \"writes\": %" PRIu64 ", \"completions\": %" PRIu64,
		measured->reads, measured->writes, measured->completions);
	fprintf(out, ", \"verified\": %" PRIu64 ", \"errors\": %" PRIu64 ", \"first_error\": ",
		tenant->verified, tenant->errors);
	opf_json_string(out, tenant->errors ? tenant->first_error : NULL);
	fputs(",\n   \"latency\": ", out);
	opf_json_histogram(out, &measured->latency);
	fputc('}', out);
}

static void write_scan(FILE *out, const struct scan *scan)
{
	const char *separator = "";

	fputs("\"scan\": {", out);
	for (const struct scanned *s = scan->windows; s < scan->windows + scan->count; s++) {
		if (!s->ns)
			continue;
		fprintf(out, "%s\"%u\": %.3f", separator, s->window,
			(double)s->ios * OPF_NS_PER_S / s->ns);
		separator = ", ";
	}
	fputc('}', out);
}

void load_report(FILE *out, double seconds, const struct tenant *tenants, size_t count,
		 const struct scan *scan)
{
	fprintf(out, "{\"version\": %d, \"seconds\": %.9g, ", FORMAT_VERSION, seconds);
	write_scan(out, scan);
	fputs(", \"tenants\": [\n", out);
	for (size_t i = 0; i < count; i++) {
		write_tenant(out, &tenants[i], seconds);
		fputs(i + 1 < count ? ",\n" : "\n", out);
	}
	fputs("]}\n", out);
}

/* Reads a pool's file and the environment. docs/reference/pools.md describes both. */
#include <ctype.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/pool/private.h"

#define FILE_VERSION "1"
#define MAX_LINE 1024
#define BOM "\xef\xbb\xbf"
#define FIELD(name) #name, offsetof(struct opf_pool_volume, name)

static const struct field {
	const char *name;
	size_t offset;
	enum {
		OPTIONAL,
		REQUIRED,
		KEY
	} kind;
} fields[] = {
	{FIELD(target), REQUIRED}, {FIELD(address), REQUIRED},	  {FIELD(port), REQUIRED},
	{FIELD(subnqn), REQUIRED}, {FIELD(hostnqn), OPTIONAL},	  {FIELD(hostid), OPTIONAL},
	{FIELD(dhchap_key), KEY},  {FIELD(dhchap_ctrl_key), KEY}, {FIELD(tls_key), KEY},
};

struct reader {
	struct opf_pool_config *config;
	const char *path;
	unsigned line; /* 0 once all are read. */
	bool has_version;
	char *why;
};

__attribute__((format(printf, 2, 3))) static int refuse(const struct reader *reader,
							const char *format, ...)
{
	char problem[512], line[32] = "";
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(problem, sizeof(problem), format, arguments);
	va_end(arguments);
	if (reader->line)
		snprintf(line, sizeof(line), ", line %u", reader->line);
	snprintf(reader->why, OPF_POOL_WHY_SIZE, "%.400s%s: %s", reader->path, line, problem);
	return -EINVAL;
}

static char **value_of(struct opf_pool_volume *volume, const struct field *field)
{
	return (char **)((char *)volume + field->offset);
}

static bool parse_number(const char *text, uint32_t least, uint32_t most, uint32_t *value)
{
	char *end;
	const unsigned long parsed = strtoul(text, &end, 10);

	*value = parsed;
	return isdigit((unsigned char)*text) && !*end && parsed >= least && parsed <= most;
}

static char *trim(char *text)
{
	char *end = text + strlen(text);

	while (end > text && isspace((unsigned char)end[-1]))
		*--end = '\0';
	return text + strspn(text, " \t");
}

/* libopf takes a key only from a file. Returns its path, or NULL. */
static char *keep_key(struct opf_pool_volume *volume, const char *key)
{
	const int fd = memfd_create("key", MFD_CLOEXEC);
	char *path;

	if (fd < 0)
		return NULL;
	volume->key_files[volume->key_count++] = fd;
	return dprintf(fd, "%s", key) < 0 || asprintf(&path, "/proc/self/fd/%d", fd) < 0 ? NULL :
											   path;
}

static int add_volume(struct reader *reader, const char *name)
{
	struct opf_pool_config *config = reader->config;

	if (config->count == OPF_POOL_MAX_MEMBERS)
		return refuse(reader, "a pool has at most %u volumes", OPF_POOL_MAX_MEMBERS);
	return (config->volumes[config->count++].name = strdup(name)) ? 0 : refuse(reader, "%m");
}

/* No message repeats what the line says, since it may be a key. */
static int set_field(struct reader *reader, const char *name, const char *text)
{
	struct opf_pool_volume *volume = &reader->config->volumes[reader->config->count - 1];

	for (const struct field *field = fields; field < fields + opf_count_of(fields); field++) {
		char **value = value_of(volume, field);

		if (strcasecmp(name, field->name))
			continue;
		if (*value || !*text)
			return refuse(reader, "%s is %s", field->name,
				      *text ? "set twice" : "empty");
		*value = field->kind == KEY ? keep_key(volume, text) : strdup(text);
		return *value ? 0 : refuse(reader, "%m");
	}
	return refuse(reader, "a volume has only target, address, port, subnqn, hostnqn, hostid, "
			      "dhchap_key, dhchap_ctrl_key and tls_key");
}

static int read_line(struct reader *reader, char *line)
{
	char *value = strchr(line, '=');

	if (!*line || *line == '#')
		return 0;
	if (value)
		*value++ = '\0';
	if (!reader->has_version) {
		if (!value || strcasecmp(trim(line), "version"))
			return refuse(reader, "a pool's file is UTF-8 text that begins with "
					      "`version = " FILE_VERSION "`");
		reader->has_version = true;
		return strcmp(trim(value), FILE_VERSION) ?
			       refuse(reader, "this nvmeopf reads only version " FILE_VERSION) :
			       0;
	}
	if (!value && *line == '[' && line[strlen(line) - 1] == ']') {
		line[strlen(line) - 1] = '\0';
		return add_volume(reader, trim(line + 1));
	}
	if (!value || !reader->config->count)
		return refuse(reader, "expected [VOLUME], and below it lines of NAME = VALUE");
	return set_field(reader, trim(line), trim(value));
}

static int read_lines(struct reader *reader, FILE *file)
{
	char line[MAX_LINE];
	int rc = 0;

	while (!rc && fgets(line, sizeof(line), file)) {
		const bool has_bom = !reader->line++ && !strncmp(line, BOM, strlen(BOM));

		if (!strchr(line, '\n') && !feof(file))
			rc = refuse(reader, "this is no line of UTF-8 text of up to %d bytes",
				    MAX_LINE - 2);
		else
			rc = read_line(reader, trim(line + has_bom * strlen(BOM)));
	}
	explicit_bzero(line, sizeof(line));
	reader->line = 0;
	return rc ?: ferror(file) ? refuse(reader, "%m") : 0;
}

static int check_volumes(const struct reader *reader)
{
	struct opf_pool_volume *volumes = reader->config->volumes;
	bool has_two_targets = false;
	uint32_t port;

	for (struct opf_pool_volume *each = volumes; each < volumes + reader->config->count;
	     each++) {
		for (size_t i = 0; i < opf_count_of(fields); i++) {
			if (fields[i].kind == REQUIRED && !*value_of(each, &fields[i]))
				return refuse(reader, "%s has no %s", each->name, fields[i].name);
		}
		if (!parse_number(each->port, 1, UINT16_MAX, &port))
			return refuse(reader, "the port of %s must be from 1 to 65535", each->name);
		for (const struct opf_pool_volume *other = volumes; other < each; other++) {
			if (!strcmp(other->subnqn, each->subnqn))
				return refuse(reader, "%s and %s have the same subnqn", other->name,
					      each->name);
		}
		has_two_targets |= strcmp(each->target, volumes->target) != 0;
	}
	return has_two_targets ? 0 : refuse(reader, "a pool needs volumes on two targets or more");
}

static int read_variable(const char *name, uint32_t least, uint32_t most, uint32_t *value,
			 char *why)
{
	const char *given = getenv(name);

	if (!given || !*given || parse_number(given, least, most, value))
		return 0;
	snprintf(why, OPF_POOL_WHY_SIZE, "%s must be a number from %u to %u", name, least, most);
	return -EINVAL;
}

int opf_pool_config_read(struct opf_pool_config *config, const char *path, char *why)
{
	struct reader reader = {.config = config, .path = path, .why = why};
	FILE *file = fopen(path, "re");
	int rc;

	*config = (struct opf_pool_config){
		.limits = 1, .balances = 1, .timeout_s = 10, .reconnect_s = 120};
	if (!file)
		return refuse(&reader, "%m");
	rc = read_lines(&reader, file) ?: check_volumes(&reader);
	fclose(file);
	rc = rc ?: read_variable("OPF_POOL_LIMITER", 0, 1, &config->limits, why);
	rc = rc ?: read_variable("OPF_POOL_BALANCER", 0, 1, &config->balances, why);
	rc = rc ?: read_variable("OPF_POOL_PLAIN", 0, 1, &config->is_plain, why);
	rc = rc ?: read_variable("OPF_POOL_TIMEOUT", 1, 3600, &config->timeout_s, why);
	return rc ?: read_variable("OPF_POOL_RECONNECT", 1, 1000000, &config->reconnect_s, why);
}

void opf_pool_config_free(struct opf_pool_config *config)
{
	for (unsigned i = 0; i < config->count; i++) {
		struct opf_pool_volume *volume = &config->volumes[i];

		free(volume->name);
		for (size_t field = 0; field < opf_count_of(fields); field++)
			free(*value_of(volume, &fields[field]));
		while (volume->key_count)
			close(volume->key_files[--volume->key_count]);
	}
}

/* A key in the environment is meant for some other volume, so "" keeps libopf from taking it. */
struct opf_options opf_pool_config_options(const struct opf_pool_config *config,
					   const struct opf_pool_volume *volume)
{
	return OPF_OPTIONS(.address = volume->address, .port = atoi(volume->port),
			   .subnqn = volume->subnqn, .hostnqn = volume->hostnqn,
			   .hostid = volume->hostid, .key_file = volume->dhchap_key ?: "",
			   .ctrl_key_file = volume->dhchap_ctrl_key ?: "",
			   .tls_key_file = volume->tls_key ?: "",
			   .flags = OPF_NO_RESEND | (config->limits ? 0 : OPF_NO_CREDIT) |
				    (config->is_plain ? OPF_PLAIN : 0),
			   .timeout_ms = config->timeout_s * 1000,
			   .keep_alive_ms = config->timeout_s * 1000,
			   .reconnect_ms = config->reconnect_s * 1000,
			   /* Every buffer is the caller's. */
			   .buffer_size = OPF_POOL_BLOCK);
}

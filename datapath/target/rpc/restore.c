#include "target/rpc/restore.h"

#include <glob.h>
#include <sys/un.h>

#include "spdk/json.h"
#include "spdk/log.h"
#include "spdk/stdinc.h"
#include "spdk/string.h"

#include "core/util.h"
#include "target/thread/worker.h"

#define VERSION_LINE "{\"version\": 1}"
/* What SPDK answers while a subsystem is in the middle of another change. */
#define BUSY "\"Internal error\""
#define MAX_TRIES 1000

/* One file. Its calls are made in order, and those of the other files meanwhile. */
struct sequence {
	const char *name;
	char *text;
	char *call, *rest; /* The line that is due, or NULL, and those after it. */
	unsigned tries;
	bool has_failed;
};

atomic_bool opf_is_restoring;
static const char *folder;
static struct sockaddr_un address = {.sun_family = AF_UNIX};
static unsigned failures;

static const char *path_of(const char *name)
{
	static char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	return path;
}

/* An empty line ends the calls. Those after it are made only if one has failed. */
static void advance(struct sequence *sequence)
{
	sequence->call = strsep(&sequence->rest, "\n");
	sequence->tries = 0;
	if (sequence->call && *sequence->call != '{')
		sequence->call = NULL;
}

static void fail(struct sequence *sequence, const char *why)
{
	SPDK_ERRLOG("Cannot restore %s: %s\n", sequence->name, why);
	failures++;
	while (sequence->call)
		advance(sequence);
	if (!sequence->has_failed)
		advance(sequence);
	sequence->has_failed = true;
}

/* SPDK would close the connection, which all files share. */
static bool is_json(char *text)
{
	for (void *end; *(text += strspn(text, "\n")); text = end) {
		if (spdk_json_parse(text, strcspn(text, "\n"), NULL, 0, &end, 0) <= 0)
			return false;
	}
	return true;
}

static void load(struct sequence *sequence, const char *name)
{
	FILE *file = fopen(name, "re");
	size_t size = 0;
	bool is_read = file && getdelim(&sequence->text, &size, 0, file) > 0;

	sequence->name = name;
	if (file)
		fclose(file);
	if (!is_read || strncmp(sequence->text, VERSION_LINE "\n", sizeof(VERSION_LINE)) != 0)
		return fail(sequence, "it cannot be read, or is of another version");
	if (!is_json(sequence->text))
		return fail(sequence, "it is damaged");
	sequence->rest = sequence->text + sizeof(VERSION_LINE);
	advance(sequence);
}

static bool take_reply(struct sequence *sequences, size_t count, char *reply)
{
	struct sequence *sequence;
	char key[8];
	size_t id;

	if (sscanf(reply, "{\"jsonrpc\":\"2.0\",\"id\":%zu,\"%7[a-z]", &id, key) != 2 ||
	    id >= count)
		return false;
	sequence = &sequences[id];
	if (strcmp(key, "result") == 0)
		advance(sequence);
	else if (!strstr(reply, BUSY) || ++sequence->tries == MAX_TRIES)
		fail(sequence, strsep(&reply, "\n"));
	return true;
}

/* Makes each sequence's next call. Returns how many those were, or -1. */
static int take_round(FILE *requests, FILE *replies, struct sequence *sequences, size_t count)
{
	char *reply = NULL;
	size_t size = 0;
	int calls = 0;

	for (size_t i = 0; i < count; i++) {
		if (sequences[i].call)
			calls += fprintf(requests, "{\"jsonrpc\":\"2.0\",\"id\":%zu,%s", i,
					 sequences[i].call + 1) > 0;
	}
	fflush(requests);
	for (int i = 0; i < calls; i++) {
		if (getline(&reply, &size, replies) <= 0 || !take_reply(sequences, count, reply))
			calls = -1;
	}
	free(reply);
	return calls;
}

static bool run_stage(FILE *requests, FILE *replies, const char *pattern)
{
	glob_t found = {0};
	int rc = glob(path_of(pattern), 0, NULL, &found);
	struct sequence *sequences = calloc(found.gl_pathc + 1, sizeof(*sequences));
	int calls = sequences && (!rc || rc == GLOB_NOMATCH) ? 1 : -1;

	for (size_t i = 0; sequences && i < found.gl_pathc; i++)
		load(&sequences[i], found.gl_pathv[i]);
	while (calls > 0)
		calls = take_round(requests, replies, sequences, found.gl_pathc);
	for (size_t i = 0; sequences && i < found.gl_pathc; i++)
		free(sequences[i].text);
	free(sequences);
	globfree(&found);
	return calls == 0;
}

static void note_success(void)
{
	FILE *file = fopen(path_of("restored"), "we");

	if (file) {
		fprintf(file, "%d\n", getpid());
		fclose(file);
	}
}

static void *run(void *unused)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	bool is_connected = fd >= 0 && !connect(fd, (struct sockaddr *)&address, sizeof(address));
	FILE *replies = fdopen(fd, "r"), *requests = fdopen(fcntl(fd, F_DUPFD_CLOEXEC, 0), "w");

	if (!is_connected || !replies || !requests || !run_stage(requests, replies, "1-*") ||
	    !run_stage(requests, replies, "2-*"))
		SPDK_ERRLOG("Restoring from %s was cut short\n", folder);
	else if (!failures)
		note_success();
	if (replies)
		fclose(replies);
	if (requests)
		fclose(requests);
	opf_is_restoring = false;
	return unused;
}

void opf_restore_prepare(const char *given)
{
	if (!(folder = given))
		return;
	unlink(path_of("restored"));
	opf_is_restoring = access(path_of("ready"), F_OK) == 0;
}

void opf_restore_start(const char *socket)
{
	pthread_t thread;

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", socket ?: "");
	if (opf_is_restoring && opf_worker_start(&thread, run, NULL) == 0)
		pthread_detach(thread);
	else
		opf_is_restoring = false;
}

#include "host/lib/keys.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define BOM "\xef\xbb\xbf"

struct kind {
	const char *file, *prefix;
	bool (*parse)(struct opf_key *key, const char *text);
};

static const struct kind dhchap = {"key file", OPF_DHCHAP_PREFIX, opf_key_parse_dhchap};
static const struct kind ctrl = {"controller key file", OPF_DHCHAP_PREFIX, opf_key_parse_dhchap};
static const struct kind tls = {"TLS key file", OPF_TLS_PREFIX, opf_key_parse_tls};

/*
 * If the program were the first to start OpenSSL, that would free its state at exit, before the
 * program's last writes to its volume.
 */
__attribute__((constructor)) static void load_before_the_program(void)
{
	const char *path = secure_getenv("OPF_TLS_KEY_FILE");

	if (path && *path)
		opf_openssl_load();
}

static int read_key(struct opf_key *key, const struct kind *kind, const char *path,
		    struct opf_why why)
{
	char text[OPF_KEY_TEXT_SIZE] = "";
	bool is_key;
	FILE *file;

	if (!*path || key->length)
		return 0;
	if (!opf_openssl_load())
		return opf_explain(why, -ENOTSUP, "keys need OpenSSL 3's " OPF_OPENSSL_LIBRARY);
	/* The message leaves the path out, since a key may have been given in its place. */
	if (!(file = fopen(path, "re")))
		return opf_explain(why, -errno, "cannot read the %s: %m", kind->file);
	setbuf(file, NULL);
	is_key = fread(text, 1, sizeof(text) - 1, file) &&
		 kind->parse(key, text + (strncmp(text, BOM, strlen(BOM)) ? 0 : strlen(BOM)));
	fclose(file);
	explicit_bzero(text, sizeof(text));
	if (!is_key)
		return opf_explain(why, -EINVAL, "%s does not hold a whole %s key in UTF-8", path,
				   kind->prefix);
	return 0;
}

int opf_keys_read_insisted(struct opf_keys *keys, const struct opf_options *options,
			   struct opf_why why)
{
	int rc = read_key(&keys->tls, &tls, options->tls_key_file, why);

	return rc ?: read_key(&keys->ctrl, &ctrl, options->ctrl_key_file, why);
}

int opf_keys_read_dhchap(struct opf_keys *keys, const struct opf_options *options,
			 const char *hostnqn, struct opf_why why)
{
	if (*options->key_file)
		return read_key(&keys->dhchap, &dhchap, options->key_file, why);
	return opf_explain(
		why, -EACCES, "%s the DH-HMAC-CHAP key of %s: name its file in OPF_DHCHAP_KEY_FILE",
		keys->ctrl.length ? "a controller key needs" : "the target wants", hostnqn);
}

#include "auth/openssl.h"

#include <dlfcn.h>
#include <pthread.h>

#define FIND(name) is_loaded = is_loaded && (opf_ssl.name = dlsym(library, #name));

struct opf_openssl opf_ssl;
static bool is_loaded;

/* A program may still write to its volume after OpenSSL's own handler at exit would have run. */
static void load(void)
{
	void *library = dlopen(OPF_OPENSSL_LIBRARY, RTLD_NOW | RTLD_LOCAL);

	is_loaded = library;
	OPF_OPENSSL_FUNCTIONS(FIND)
	is_loaded = is_loaded && opf_ssl.OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL);
}

bool opf_openssl_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	return is_loaded;
}

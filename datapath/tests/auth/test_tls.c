#include <dlfcn.h>
#include <unistd.h>

#include "tests/support/auth.h"

#define STREAM_SIZE (8 * OPF_MIB)

static struct opf_tls_scratch scratch;
static struct tls_ends ends;

static void shake_hands(void)
{
	assert_true(tls_ends_shake_hands(&ends, test_key(1, OPF_SHA256), test_key(1, OPF_SHA256)));
}

static ssize_t send_bytes(const void *bytes, size_t length)
{
	struct iovec iov = opf_bytes(bytes, length);

	return opf_tls_send(ends.host, &scratch,
			    &(struct msghdr){.msg_iov = &iov, .msg_iovlen = 1});
}

TEST(a_handshake_needs_the_same_key_at_both_ends)
{
	for (enum opf_hash hash = OPF_HASH_NONE; hash <= OPF_SHA384; hash++) {
		for (uint8_t other = 1; other <= 2; other++) {
			assert_int_equal(tls_ends_shake_hands(&ends, test_key(1, hash),
							      test_key(other, hash)),
					 other == 1);
			tls_ends_close(&ends);
		}
	}
}

/* Sends some vectors of random lengths. Returns the bytes that were taken. */
static size_t send_some(uint8_t *from, size_t left, uint64_t *random)
{
	struct iovec iov[16];
	ssize_t length;

	for (size_t i = 0; i < opf_count_of(iov);
	     from += iov[i].iov_len, left -= iov[i++].iov_len) {
		size_t wanted = below(random, below(random, 4) ? 100 : 80000);

		iov[i] = opf_bytes(from, opf_min(wanted, left));
	}
	length = opf_tls_send(ends.host, &scratch,
			      &(struct msghdr){.msg_iov = iov, .msg_iovlen = opf_count_of(iov)});
	assert_true(length >= 0 || errno == EAGAIN);
	return opf_max(length, 0);
}

TEST(a_stream_arrives_whole_however_it_is_cut_and_held_up)
{
	static uint8_t stream[STREAM_SIZE];
	size_t sent = 0, received = 0, held_up = 0;
	uint64_t random = 1;
	bool has_more;

	for (size_t i = 0; i < sizeof(stream); i++)
		stream[i] = opf_random(&random);
	shake_hands();
	while (received < sizeof(stream)) {
		size_t size = 1 + below(&random, below(&random, 2) ? 400 : 200000);
		ssize_t length;

		sent += send_some(stream + sent, sizeof(stream) - sent, &random);
		held_up += opf_tls_has_unsent(ends.host);
		length = opf_tls_receive(ends.target, &scratch, size, &has_more);
		assert_true(length > 0 || errno == EAGAIN);
		length = opf_max(length, 0);
		assert_memory_equal(scratch.plain, stream + received, length);
		received += length;
	}
	assert_true(held_up > 10);
	tls_ends_close(&ends);
}

TEST(what_came_before_a_forged_record_is_delivered_and_nothing_after_it)
{
	uint8_t forged[5 + 32] = {0x17, 3, 3, 0, 32};
	bool has_more;

	shake_hands();
	assert_int_equal(send_bytes("before", 6), 6);
	assert_int_equal(write(ends.sockets[0], forged, sizeof(forged)), sizeof(forged));
	assert_int_equal(send_bytes("after", 5), 5);
	assert_int_equal(opf_tls_receive(ends.target, &scratch, 4096, &has_more), 6);
	assert_true(has_more);
	assert_int_equal(opf_tls_receive(ends.target, &scratch, 4096, &has_more), -1);
	assert_int_equal(errno, ECONNRESET);
	tls_ends_close(&ends);
}

TEST(a_key_update_is_followed_and_a_flood_of_them_ends_the_connection)
{
	__typeof__(SSL_key_update) *update =
		dlsym(dlopen(OPF_OPENSSL_LIBRARY, RTLD_NOW), "SSL_key_update");
	bool has_more;

	shake_hands();
	for (ssize_t count = 1; count <= 100; count *= 100) {
		for (int i = 0; i < count; i++) {
			assert_true(update(ends.host->ssl, SSL_KEY_UPDATE_NOT_REQUESTED));
			assert_int_equal(send_bytes("x", 1), 1);
		}
		assert_in_range(opf_tls_receive(ends.target, &scratch, OPF_MIB, &has_more), 1, 32);
		assert_int_equal(ends.target->error, count == 1 ? 0 : ECONNRESET);
	}
	tls_ends_close(&ends);
}

TEST(a_handshake_with_a_peer_that_has_gone_raises_no_signal)
{
	struct opf_key key = test_key(1, OPF_SHA256);
	struct opf_psk psk;
	const char *why;

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.sockets), 0);
	shutdown(ends.sockets[1], SHUT_RDWR);
	assert_true(opf_psk_for_host(&psk, &key, HOSTNQN, SUBNQN));
	ends.host = opf_tls_connect(ends.sockets[0], &psk);
	ends.target = NULL;
	assert_int_equal(opf_tls_handshake(ends.host, &why), -ECONNRESET);
	tls_ends_close(&ends);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_handshake_needs_the_same_key_at_both_ends),
		cmocka_unit_test(a_stream_arrives_whole_however_it_is_cut_and_held_up),
		cmocka_unit_test(
			what_came_before_a_forged_record_is_delivered_and_nothing_after_it),
		cmocka_unit_test(a_key_update_is_followed_and_a_flood_of_them_ends_the_connection),
		cmocka_unit_test(a_handshake_with_a_peer_that_has_gone_raises_no_signal),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

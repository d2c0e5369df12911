/*
 * The functions of OpenSSL 3 that we call. The library is loaded on first use, so a program that
 * links libopf and uses no key does not need it.
 */
#ifndef OPF_OPENSSL_H
#define OPF_OPENSSL_H

#include <openssl/err.h>
#include <openssl/kdf.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <stdbool.h>

#define OPF_OPENSSL_LIBRARY "libssl.so.3"

/* clang-format off */
#define OPF_OPENSSL_FUNCTIONS(X) \
	X(BIO_clear_flags) X(BIO_ctrl) X(BIO_get_data) X(BIO_meth_new) X(BIO_meth_set_ctrl) \
	X(BIO_meth_set_read) X(BIO_meth_set_write) X(BIO_new) X(BIO_set_data) X(BIO_set_flags) \
	X(BIO_test_flags) \
	X(CRYPTO_memcmp) X(ERR_clear_error) X(ERR_peek_last_error) X(ERR_reason_error_string) \
	X(EVP_DecodeBlock) X(EVP_EncodeBlock) X(EVP_Q_digest) X(EVP_Q_mac) \
	X(EVP_KDF_CTX_free) X(EVP_KDF_CTX_new) X(EVP_KDF_derive) X(EVP_KDF_fetch) X(EVP_KDF_free) \
	X(EVP_PKEY_CTX_free) X(EVP_PKEY_CTX_new) X(EVP_PKEY_CTX_new_from_name) \
	X(EVP_PKEY_CTX_set_dh_pad) X(EVP_PKEY_CTX_set_group_name) X(EVP_PKEY_copy_parameters) \
	X(EVP_PKEY_derive) X(EVP_PKEY_derive_init) X(EVP_PKEY_derive_set_peer_ex) X(EVP_PKEY_free) \
	X(EVP_PKEY_generate) X(EVP_PKEY_get_octet_string_param) X(EVP_PKEY_keygen_init) \
	X(EVP_PKEY_new) X(EVP_PKEY_public_check_quick) X(EVP_PKEY_set1_encoded_public_key) \
	X(OPENSSL_init_ssl) X(RAND_bytes) X(TLS_method) \
	X(SSL_CIPHER_find) X(SSL_CTX_ctrl) X(SSL_CTX_new) X(SSL_CTX_set_ciphersuites) \
	X(SSL_CTX_set_num_tickets) X(SSL_CTX_set_options) X(SSL_CTX_set_psk_find_session_callback) \
	X(SSL_CTX_set_psk_use_session_callback) X(SSL_SESSION_free) X(SSL_SESSION_new) \
	X(SSL_SESSION_set1_master_key) X(SSL_SESSION_set_cipher) \
	X(SSL_SESSION_set_protocol_version) X(SSL_do_handshake) X(SSL_free) X(SSL_get_ex_data) \
	X(SSL_get_rbio) X(SSL_get_wbio) X(SSL_new) X(SSL_read_ex) \
	X(SSL_session_reused) X(SSL_set0_rbio) X(SSL_set0_wbio) X(SSL_set_accept_state) \
	X(SSL_set_ciphersuites) X(SSL_set_connect_state) X(SSL_set_ex_data) X(SSL_set_fd) \
	X(SSL_set_info_callback) X(SSL_set_verify) X(SSL_want) X(SSL_write_ex)
/* clang-format on */

#define OPF_OPENSSL_MEMBER(name) __typeof__(name) *name;

struct opf_openssl {
	OPF_OPENSSL_FUNCTIONS(OPF_OPENSSL_MEMBER)
};

extern struct opf_openssl opf_ssl;

/* Everything in this folder may be called once this has returned true. */
bool opf_openssl_load(void);

#endif

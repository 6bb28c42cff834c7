/* The certificate authority that vouches for decrypted hosts, and the certificates that it issues.
 */
#pragma once

#include <sys/types.h>
#include <time.h>

#include "util/error.h"

/* A certificate is valid from CA_BACKDATE before it is issued, for clients whose clocks are behind,
 * and for CA_LEAF_LIFETIME from then. Both are in seconds. */
#define CA_DAY (24L * 3600)
#define CA_BACKDATE (2 * CA_DAY)
#define CA_LEAF_LIFETIME (30 * CA_DAY)

struct ca;

/* `path` is one PEM file with the key and the certificates, or a folder with tls.key and tls.crt,
 * and perhaps the root in ca.crt. */
int ca_load(const char *path, time_t now, struct ca **out, struct error *error);

/* Loads such a folder, which it first makes if there is none. The folder must belong to `owner`,
 * and be closed to all others. */
int ca_load_own(const char *folder, uid_t owner, time_t now, struct ca **out, struct error *error);

void ca_free(struct ca *ca);
void ca_release(struct ca **ca); /* for AUTO() */

/* Fails if the CA has expired, or is not valid yet. */
int ca_check_dates(const struct ca *ca, time_t now, struct error *error);

/* What clients with strict checks will miss in the CA's certificate, as a phrase; or NULL. */
const char *ca_shortcoming(const struct ca *ca);

const char *ca_key_path(const struct ca *ca);

/* What clients must trust, as PEM: the CA's certificate, then any above it. */
const char *ca_certificates(const struct ca *ca);

/* A key and the chain of certificates for a server of that name, as PEM. NULL if the name is not
 * plain or the CA has expired. The key is the same each time. The caller frees the text. */
char *ca_issue(const struct ca *ca, const char *name, time_t now);

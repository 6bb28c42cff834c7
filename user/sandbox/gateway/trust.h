/* The daemon's CA: the one that it was given, or the host's own, which is made on first need. */
#pragma once

#include "gateway/ca.h"
#include "sandbox/core/registry.h"

/* A CA that was given is loaded now, so that a bad one keeps the daemon from starting. */
int trust_start(struct sandbox_manager *manager, const struct sandbox_environment *environment,
                struct error *error);
void trust_close(struct sandbox_manager *manager);

/* The file that holds the key of a CA that was given, or NULL. */
const char *trust_given_key(const struct sandbox_manager *manager);

/* Loads or makes the CA, unless that is done. Fails if it has expired. */
int trust_open(struct sandbox_manager *manager, struct error *error);

/* A key and the chain of certificates for a name, as PEM: see ca_issue(). NULL if the CA cannot be
 * opened, too. The caller frees it, and asks again within CA_LEAF_LIFETIME less CA_BACKDATE. */
char *trust_issue(struct sandbox_manager *manager, const char *name);

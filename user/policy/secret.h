/* The secrets of a policy: their grammar, and how they are stored. */
#pragma once

#include "policy/policy.h"

#define POLICY_MAX_SECRETS 32
#define SECRET_MAX_HOSTS 32

/* None of these quotes its text in an error, since a user may have put the value there. */
int secret_set_name(struct secret *secret, const char *name, struct error *error);
int secret_add_host(struct secret *secret, const char *text, struct error *error);
int secret_set_header(struct secret *secret, const char *header, struct error *error);

void secret_clear(struct secret *secret); /* for AUTO() */

/* Takes one of a secret's `to`, and ignores its ports. */
bool secret_host_matches(const struct rule *to, const char *name);

/* All but its origin, as one line. The caller frees it. */
char *secret_format(const struct secret *secret);

json_t *secret_to_json(const struct secret *secret);

/* Clear the secret after a failure too. */
int secret_from_json(json_t *json, struct secret *secret, struct error *error);

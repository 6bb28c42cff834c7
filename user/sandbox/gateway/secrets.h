/* The values and placeholders of a sandbox's secrets, and its proxy's password.
 *
 * They are kept in the map `secrets`, so they outlive the daemon and are in no file. Each create or
 * reload writes a whole set under a new version, which the record names. So values change with the
 * commit, and never before it. */
#pragma once

#include "sandbox/core/registry.h"

/* A file is read again at most this often. */
#define SECRET_FILE_INTERVAL (SECOND / 4)

struct secret_value {
	const char *placeholder, *value;
};

/* For a secret of the sandbox's policy. Its file, if any, is read again. Both texts are valid until
 * the next call, or until the loop runs. The value is NULL if there is none. */
struct secret_value secrets_get(struct sandbox *sandbox, const struct secret *secret);

/* Likewise "USER:PASSWORD" from the `auth_file` of its proxy, or NULL. */
const char *secrets_proxy_auth(struct sandbox *sandbox);

/* What a create or a reload brings. Each may be NULL. */
struct secrets_input {
	json_t *values;              /* {NAME: value} */
	json_t *read_as;             /* without it, the rights stay, or are the model's */
	const struct sandbox *model; /* of `like` */
	json_t *placeholders;        /* {NAME: placeholder}; the others are chosen at random */
};

/* What the sandbox had before secrets_stage(). */
struct secrets_undo {
	struct secret_set *set;
	json_t *read_as;
	__u32 version;
};

/* Gives the sandbox the secrets of the policy that is about to be committed. After a failure
 * nothing has changed. After a success, secrets_settle() must follow before the loop runs. */
int secrets_stage(struct sandbox *sandbox, const struct policy *policy,
                  const struct secrets_input *input, struct secrets_undo *undo,
                  struct error *error);
void secrets_settle(struct sandbox *sandbox, struct secrets_undo *undo, bool committed);

/* Takes over what the earlier daemon kept for the sandbox's policy. */
int secrets_adopt(struct sandbox *sandbox, const struct policy *policy, struct error *error);

/* Deletes the entries that belong to no sandbox, adopted or not. */
void secrets_sweep(struct sandbox_manager *manager);

void secrets_erase(struct sandbox *sandbox);  /* from the map */
void secrets_forget(struct sandbox *sandbox); /* from memory */

/* Reads all its files again. */
void secrets_refresh(struct sandbox *sandbox);

/* {NAME: placeholder}, or NULL if there are none. */
json_t *secrets_placeholders(const struct sandbox *sandbox);

/* Adds a sentence for each value that is missing or stale. */
void secrets_add_problems(const struct sandbox *sandbox, json_t *problems);

/* The user and groups that a command runs as, and dropping privileges to them. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "util/error.h"

struct identity {
	uid_t uid;
	gid_t gid;
	gid_t *groups;
	size_t group_count;
	char *name, *home; /* only from identity_of_user(), and only if the user has an account */
};

void identity_of_self(struct identity *identity);
int identity_of_peer(int socket, struct identity *identity, struct error *error);

/* USER or USER:GROUP, each a name or a number. */
int identity_of_user(const char *text, struct identity *identity, struct error *error);

void identity_release(struct identity *identity); /* for AUTO() */

/* Becomes `identity`, with no capabilities and no way to gain any, even as uid 0. But if
 * `nested`, uid 0 keeps CAP_SETFCAP, without which it cannot map itself into a user namespace. */
int identity_assume(const struct identity *identity, bool nested, struct error *error);

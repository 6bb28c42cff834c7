/* Reads a value from a BoltDB file, which is Podman's database before SQLite. */
#pragma once

#include <stddef.h>

struct bolt {
	int fd; /* holds the shared lock */
	const unsigned char *bytes;
	size_t size;
};

/* Waits for a writer to finish, for a bounded time. Release it after a failure too. */
int bolt_open(struct bolt *bolt, const char *path);
void bolt_release(struct bolt *bolt); /* for AUTO() */

/* `keys` names the nested buckets and then the value, and ends with NULL. Returns -ENOENT if there
 * is no such value, and -EBADMSG for a damaged file. The caller frees the value. */
int bolt_get(const struct bolt *bolt, const char *const keys[], char **value);

/* The log's rotated files: LOG.1, LOG.2 and so on, oldest first.
 *
 * A file's number never changes. LOG.N stays until LOG.N.gz is complete and synced, so a reader
 * that tries the first name and then the second finds all of it, even if the daemon was killed.
 */
#pragma once

#include <linux/types.h>
#include <stddef.h>

struct archives {
	__u64 *numbers; /* ascending */
	size_t count;
};

/* A directory that does not exist gives an empty list. */
int archives_list(const char *log, struct archives *archives);
void archives_release(struct archives *archives); /* for AUTO() */

/* Returns "LOG.NUMBER" with the suffix. The caller frees it. */
char *archive_path(const char *log, __u64 number, const char *suffix);

/* Opens a rotated file for reading, whether it is compressed or not. */
int archive_open(const char *log, __u64 number);

/* Removes all but the newest `keep` files, and compresses those. A file that fails stays as it
 * was. */
int archives_prune_and_compress(const char *log, size_t keep);

/* The log's rotated files: LOG.1, LOG.2 and so on, oldest first.
 *
 * A file keeps its number for life. It is LOG.N until LOG.N.gz is whole and on disk, so whoever
 * tries the first name and then the second finds all of it, whenever the daemon was killed.
 */
#pragma once

#include <linux/types.h>
#include <stddef.h>

struct archives {
	__u64 *numbers; /* ascending */
	size_t count;
};

/* A folder that does not exist has none. */
int archives_list(const char *log, struct archives *archives);
void archives_release(struct archives *archives); /* for AUTO() */

/* The caller frees it. */
char *archive_path(const char *log, __u64 number, const char *suffix);

/* A descriptor for reading, compressed or not. */
int archive_open(const char *log, __u64 number);

/* Removes all but the newest `keep`, and compresses those. What fails stays as it was. */
int archives_tidy(const char *log, size_t keep);

/* The files and variables by which unmodified clients trust the gateway's CA, besides the roots
 * that they would have had. */
#pragma once

#include "util/error.h"

/* Where Postern's documents put the files for a guest. */
#define TRUST_GUEST_FOLDER "/etc/postern/trust"
#define TRUST_BUNDLE "bundle.pem"

/* The files and variables that a workload would have had. */
struct trust_source {
	char *const *environment;

	/* Gives an O_PATH descriptor for one of its paths, or -1. NULL means this process's paths.
	 */
	int (*open)(const char *path, const void *context);
	const void *context;
};

struct trust_file {
	char *name;
	char *bytes;
	size_t size;
};

struct trust_files {
	struct trust_file *all;
	size_t count;
	json_t *variables; /* { NAME: text } */
};

/* `ca` is PEM, and `folder` is where the workload will find the files. Of what this reads, it takes
 * only the certificates. */
int trust_files_make(struct trust_files *files, const char *ca, const struct trust_source *source,
                     const char *folder, struct error *error);

/* Makes the folder if need be. Everybody may read the files. */
int trust_files_write(const struct trust_files *files, const char *folder, struct error *error);

void trust_files_release(struct trust_files *files); /* for AUTO() */

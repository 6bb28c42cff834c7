/* Another tool's configuration as a policy that allows no more than it did. */
#pragma once

#include "util/error.h"

#define IMPORT_MAX_BYTES (4 << 20)

struct import_request {
	const char *name; /* of the source, for messages */
	char *text;       /* terminated; it is overwritten */
	size_t size;
	const char *format;  /* or NULL, to tell by the content */
	const char *subject; /* the role, job or Cilium policy; or NULL */
};

/* Makes { "format": NAME, "allow": [ENTRY], "deny": [ENTRY], "warnings": [TEXT], "policy": YAML }.
 * Neither that nor an error holds a credential from the source. */
int import_convert(const struct import_request *request, json_t **result, struct error *error);

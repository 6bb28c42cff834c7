/* One policy's `spec`, checked alone and made into a document for the daemon. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

#define POLICY_SPEC_MAX_BYTES (256 << 10)

struct policy_spec {
	json_t *pod_selector, *namespace_selector;
	json_t *document;     /* for a source's "documents" */
	json_t *restrictions; /* the same with only `deny`, `max_sent` and `inbound` */
	bool audit;
};

/* A JSON string of the spec. One that is too large keeps only its selectors, and stays bad. */
json_t *policy_spec_to_text(const json_t *spec);

/* `key` is the policy's object_key(). A bad spec gives -EINVAL, and is filled in all the same: it
 * selects, enforces, allows nothing, and has each of its restrictions that loads. */
int policy_spec_read(const char *key, const char *text, struct policy_spec *spec,
                     struct error *error);

void policy_spec_clear(struct policy_spec *spec); /* for AUTO() */

/* What the parts of policy_load() share: load.c finds the documents, document.c reads the settings
 * in one, list.c its entries, gateway_keys.c its secrets and proxy, and encoding.c prepares its
 * text. */
#pragma once

#include <errno.h>

#include "policy/index.h"
#include "policy/node.h"
#include "policy/policy.h"
#include "util/table.h"

struct loader {
	struct policy *policy;
	struct error *error;
	size_t max_bytes;
	bool too_large;
	__u64 until; /* when the allowances of the document at hand end, or zero */
	size_t bytes, entries, item_bytes; /* so far, for the limits */
	struct table rules;                /* the texts of those that the policy has */
	struct table paths;                /* those in policy->files */
	struct table presets;              /* the names of those that were read */
	struct table visits;               /* struct visit, by the identity of a file */
	struct index patterns;             /* only for their cost */
	char *mode_origin, *upstream_origin, *proxy_origin;
};

struct document {
	struct loader *loader;
	const char *name;
	const char *path; /* NULL unless it is a file */
	unsigned depth;   /* how many `use` lead to it */
};

/* load.c: adds a preset or a file that the document uses. */
int document_use(const struct document *document, const char *what,
                 const struct location *location);

/* load.c: the absolute form of a path that the document gives under `key`. The caller frees it. */
int document_path(const struct document *document, const struct node *node, const char *key,
                  char **path);

/* document.c: adds the document's rules and settings to the policy. It overwrites the text. */
int document_read(const struct document *document, char *text, size_t size);

/* document.c: whether cleaned text is YAML, and not a plain list. */
bool document_is_yaml(const char *text);

/* gateway_keys.c */
int document_read_secrets(const struct document *document, const struct node *map);
int document_read_proxy(const struct document *document, const struct node *value);
int loader_add_secret(struct loader *loader, const char *text);
int loader_add_default_proxy(struct loader *loader, const json_t *json);

/* list.c. With no node, read_choice() leaves the choice as it is. */
int read_choice(const struct node *node, const char *key, enum choice *choice, struct error *error);
int loader_count_entry(struct loader *loader, const struct location *location);
int loader_add_text(struct loader *loader, const char *text, bool deny,
                    const struct location *location);
int loader_add_list(struct loader *loader, const struct node *list, bool deny);
int loader_add_lines(struct loader *loader, const char *file, char *text);

/* encoding.c: checks that the text is UTF-8, drops byte order marks and ends lines with "\n". */
int encoding_clean(const char *file, char *text, size_t size, struct error *error);

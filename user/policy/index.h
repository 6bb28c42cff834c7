/* An index of names and patterns: a trie of labels, read from the right. A search visits only the
 * nodes that match, each once. */
#pragma once

#include <stdbool.h>

#include "util/table.h"

/* A zeroed index is empty. */
struct index {
	struct table labels; /* by parent and label */
	struct table globs; /* by parent, and what stands before the first '*' and after the last */
	struct trie_node *root;
};

/* Where the value of a canonical name or pattern is kept. It is NULL at first. */
void **index_slot(struct index *index, const char *pattern);

/* An upper bound on how many labels with a '*' one search compares with its name. */
size_t index_cost(const struct index *index);

/* The value of exactly that name, or NULL. No pattern counts. */
void *index_exact(const struct index *index, const char *name);

/* Visits the value of each name and pattern that matches. The name may hold any bytes. */
typedef void index_visitor(void *value, void *context);
void index_match(const struct index *index, const char *name, index_visitor *visit, void *context);

/* Matches one pattern by itself. */
bool index_pattern_matches(const char *pattern, const char *name);

/* Frees the index, but not the values. */
void index_clear(struct index *index);

/* YAML as a tree that remembers where each node was, within the limits of a policy. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

/* Lines and columns count from one. In a flag, which has neither, the line is zero. */
struct place {
	const char *file;
	unsigned line, column;
};

enum node_kind {
	NODE_SCALAR,
	NODE_LIST,
	NODE_MAP,
};

struct node {
	enum node_kind kind;
	struct place place;
	char *text;  /* of a scalar */
	char *block; /* of a `>` or `|` scalar: its lines as written, from the next line on */
	struct node **items; /* in a map, keys and values take turns */
	size_t count;
	size_t nodes, bytes; /* in and under it, with aliases expanded */
	struct node *older;  /* aliases share nodes, so the tree owns them through this chain */
};

struct tree {
	struct node *root; /* NULL if the text holds no document */
	struct node *newest;
};

/* Lines must end in "\n". With a NULL `file`, errors give no place. Clear the tree in any case. */
int tree_parse(const char *file, const char *text, struct tree *tree, struct error *error);
void tree_clear(struct tree *tree); /* for AUTO() */

/* "FILE:LINE:COLUMN". The caller frees it. */
char *place_format(const struct place *place);

/* Like fail(), with EINVAL and the place in front. */
#define fail_at(error, place, ...)                                                                 \
	(error_format(error, EINVAL, __VA_ARGS__), error_code(place_blame(place, error)))
int place_blame(const struct place *place, struct error *error);

/* Sorts a map's values by `keys`, which ends with NULL. Unknown and repeated keys are errors. */
int node_fields(const struct node *map, const char *const *keys, const struct node **values,
                struct error *error);

/* The index of a scalar's text in `words`, which ends with NULL. `what` names it in an error. */
int node_choose(const struct node *node, const char *what, const char *const *words,
                struct error *error);

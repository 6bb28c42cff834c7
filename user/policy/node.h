/* YAML as a tree of bounded size, with the position of each node. Policies and `import` use it. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

/* Lines and columns count from one. In a flag, which has neither, the line is zero. */
struct location {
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
	struct location location;
	unsigned end_line; /* of a list or map; zero if an error came before its end */
	bool plain;        /* a scalar with neither quotes nor a tag */
	char *text;        /* of a scalar */
	char *block;       /* of a `>` or `|` scalar: its lines as written, from the next line on */
	struct node **items; /* in a map, keys and values alternate */
	size_t count;
	size_t nodes, bytes; /* in and under it, with aliases expanded */
	struct node *older;  /* aliases share nodes, so the tree owns them through this list */
};

struct tree {
	struct node *root;  /* of the first document; NULL if the text holds none */
	struct node stream; /* its items are the roots of all documents */
	struct node *newest;
};

/* Sizes are counted with aliases expanded. */
struct tree_limits {
	size_t depth, nodes, bytes;
	size_t items;       /* of one list or map */
	size_t event_bytes; /* what each libyaml event adds to `bytes`, besides a scalar's text */
	bool many_documents, tags;
};

enum tree_fault_kind {
	TREE_SYNTAX,
	TREE_UNKNOWN_ALIAS,
	TREE_RECURSIVE_ALIAS,
	TREE_NUL,
	TREE_TAG,
	TREE_SECOND_DOCUMENT,
	TREE_TOO_DEEP,
	TREE_TOO_LARGE,
	TREE_TOO_MANY_ITEMS,
};

struct tree_fault {
	enum tree_fault_kind kind;
	struct location location;
	const char *problem,
		*context; /* libyaml's words for a syntax error; `context` may be NULL */
	struct location context_location;
};

/* Lines must end in "\n". After a fault, the tree holds what came before it. Clear the tree in any
 * case. libyaml takes quadratic time over %TAG directives, so the caller refuses those first. */
bool tree_build(const char *file, const char *text, const struct tree_limits *limits,
                struct tree *tree, struct tree_fault *fault);

/* The same with a policy's limits, and with errors that may quote the text. With a NULL `file`,
 * they give no position. */
int tree_parse(const char *file, const char *text, struct tree *tree, struct error *error);
void tree_clear(struct tree *tree); /* for AUTO() */

/* Where a list is wanted, one scalar is a list of one. */
static inline size_t node_item_count(const struct node *node)
{
	return node->kind == NODE_LIST ? node->count : 1;
}

static inline const struct node *node_item(const struct node *node, size_t index)
{
	return node->kind == NODE_LIST ? node->items[index] : node;
}

/* "FILE:LINE:COLUMN". The caller frees it. */
char *location_format(const struct location *location);

/* Like fail(), with EINVAL and the location in front of the message. */
#define fail_at(error, location, ...)                                                              \
	(error_format(error, EINVAL, __VA_ARGS__),                                                 \
	 error_code(location_prefix_error(location, error)))
int location_prefix_error(const struct location *location, struct error *error);

/* Sorts a map's values by `keys`, which ends with NULL. Unknown and repeated keys are errors. */
int node_fields(const struct node *map, const char *const *keys, const struct node **values,
                struct error *error);

/* The index of a scalar's text in `words`, which ends with NULL. `what` names it in an error. */
int node_choose(const struct node *node, const char *what, const char *const *words,
                struct error *error);

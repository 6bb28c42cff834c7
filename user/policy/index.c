#include "policy/index.h"

#include <string.h>

#include "policy/name.h"
#include "util/alloc.h"
#include "util/text.h"

/* The lengths of a glob's literal prefix and suffix. */
struct shape {
	uint8_t head, tail;
	uint32_t cost; /* of the costliest list of globs with this shape */
};

struct trie_node {
	void *exact, *below, *exact_and_below; /* the values of NAME, **.NAME and .NAME */
	struct shape *shapes;                  /* of the globs among its children, each once */
	size_t shape_count;
	struct trie_node *next_glob; /* the next glob with the same parent and ends */
	uint32_t cost;               /* the most globs that one search can try below this node */
	uint32_t literal_cost;       /* of its costliest child that is no glob */
	uint32_t list_cost; /* of the list of globs that starts here, and of all below them */
	char label[];
};

struct key {
	size_t size;
	char bytes[sizeof(uintptr_t) + LABEL_MAX_LENGTH + 1];
};

struct search {
	const struct index *index;
	const char *name;
	index_visitor *visit;
	void *context;
};

static struct key label_key(const struct trie_node *parent, const char *label, size_t length)
{
	uintptr_t id = (uintptr_t)parent;
	struct key key = { .size = sizeof(id) + length };

	memcpy(mempcpy(key.bytes, &id, sizeof(id)), label, length);
	return key;
}

static struct key glob_key(const struct trie_node *parent, const char *label, size_t length,
                           struct shape shape)
{
	struct key key = label_key(parent, label, shape.head);

	key.bytes[key.size++] = '*';
	memcpy(key.bytes + key.size, label + length - shape.tail, shape.tail);
	key.size += shape.tail;
	return key;
}

static const char *last_label(const char *name, const char *end)
{
	const char *dot = memrchr(name, '.', end - name);

	return dot ? dot + 1 : name;
}

/* Adds the shape to the parent's, unless it is there. */
static struct shape *shape_of(struct trie_node *parent, const char *glob)
{
	struct shape shape = { .head = strcspn(glob, "*"), .tail = strlen(strrchr(glob, '*') + 1) };

	for (size_t i = 0; i < parent->shape_count; i++)
		if (parent->shapes[i].head == shape.head && parent->shapes[i].tail == shape.tail)
			return &parent->shapes[i];
	*APPEND(parent->shapes, parent->shape_count) = shape;
	return &parent->shapes[parent->shape_count - 1];
}

/* A search takes one literal child, and one list of globs for each shape. So a node's cost is a sum
 * of maxima, and `maximum` is one of those. */
static void raise_cost(struct trie_node *node, uint32_t *maximum, uint32_t cost)
{
	if (cost > *maximum) {
		node->cost += cost - *maximum;
		*maximum = cost;
	}
}

static void add_list_cost(const struct index *index, struct trie_node *parent, const char *glob,
                          uint32_t more)
{
	struct shape *shape = shape_of(parent, glob);
	struct key key = glob_key(parent, glob, strlen(glob), *shape);
	struct trie_node *first = table_get(&index->globs, key.bytes, key.size);

	first->list_cost += more;
	raise_cost(parent, &shape->cost, first->list_cost);
}

static void add_glob(struct index *index, struct trie_node *parent, struct trie_node *glob)
{
	const char *label = glob->label;
	struct key key = glob_key(parent, label, strlen(label), *shape_of(parent, label));

	glob->next_glob = table_put(&index->globs, key.bytes, key.size, glob);
	glob->list_cost = glob->next_glob ? glob->next_glob->list_cost : 0;
	add_list_cost(index, parent, label, 1);
}

static struct trie_node *add_child(struct index *index, struct trie_node *parent, const char *label,
                                   size_t length)
{
	struct key key = label_key(parent, label, length);
	struct trie_node *child = table_get(&index->labels, key.bytes, key.size);

	if (child)
		return child;
	child = xalloc(sizeof(*child) + length + 1);
	memcpy(child->label, label, length);
	table_put(&index->labels, key.bytes, key.size, child);
	if (strchr(child->label, '*'))
		add_glob(index, parent, child);
	return child;
}

/* Adds the labels of `name` that stand before `end`, and returns the node of the leftmost. */
static struct trie_node *add_labels(struct index *index, struct trie_node *parent, const char *name,
                                    const char *end)
{
	const char *label = last_label(name, end);
	struct trie_node *child = add_child(index, parent, label, end - label);

	if (label == name)
		return child;

	uint32_t before = child->cost;
	struct trie_node *leaf = add_labels(index, child, name, label - 1);

	if (strchr(child->label, '*'))
		add_list_cost(index, parent, child->label, child->cost - before);
	else
		raise_cost(parent, &parent->literal_cost, child->cost);
	return leaf;
}

void **index_slot(struct index *index, const char *pattern)
{
	if (!index->root)
		index->root = xalloc(sizeof(*index->root));
	if (!strcmp(pattern, "*"))
		return &index->root->below;

	bool below = text_starts_with(pattern, "**."), both = *pattern == '.';
	const char *name = pattern + (below ? strlen("**.") : both);
	struct trie_node *node = add_labels(index, index->root, name, name + strlen(name));

	return below ? &node->below : both ? &node->exact_and_below : &node->exact;
}

size_t index_cost(const struct index *index)
{
	return index->root ? index->root->cost : 0;
}

void *index_exact(const struct index *index, const char *name)
{
	const struct trie_node *node = index->root;

	for (const char *end = name + strlen(name), *label; node; end = label - 1) {
		label = last_label(name, end);
		if (end - label > LABEL_MAX_LENGTH)
			return NULL;

		struct key key = label_key(node, label, end - label);

		node = table_get(&index->labels, key.bytes, key.size);
		if (label == name)
			break;
	}
	return node ? node->exact : NULL;
}

/* Matches each literal piece at its first occurrence, which needs no backtracking. The prefix and
 * suffix are known to match. */
static bool middle_matches(const char *glob, const char *label, size_t length, struct shape shape)
{
	const char *at = label + shape.head, *end = label + length - shape.tail;

	for (const char *piece = glob + shape.head + 1, *star; (star = strchr(piece, '*'));
	     piece = star + 1) {
		at = memmem(at, end - at, piece, star - piece);
		if (!at)
			return false;
		at += star - piece;
	}
	return true;
}

static void report(const struct search *search, void *value)
{
	if (value)
		search->visit(value, search->context);
}

/* `end` ends the part of the name that is left, and is NULL if none is. */
static void descend(const struct search *search, const struct trie_node *node, const char *end)
{
	report(search, node->exact_and_below);
	report(search, end ? node->below : node->exact);
	if (!end)
		return;

	const char *label = last_label(search->name, end);
	const char *rest = label == search->name ? NULL : label - 1;
	size_t length = end - label;

	if (length <= LABEL_MAX_LENGTH && !memchr(label, '*', length)) {
		struct key key = label_key(node, label, length);
		const struct trie_node *child =
			table_get(&search->index->labels, key.bytes, key.size);

		if (child)
			descend(search, child, rest);
	}
	for (size_t i = 0; i < node->shape_count; i++) {
		struct shape shape = node->shapes[i];

		if ((size_t)shape.head + shape.tail > length || memchr(label, '*', shape.head) ||
		    memchr(end - shape.tail, '*', shape.tail))
			continue;

		struct key key = glob_key(node, label, length, shape);
		const struct trie_node *glob =
			table_get(&search->index->globs, key.bytes, key.size);

		for (; glob; glob = glob->next_glob)
			if (middle_matches(glob->label, label, length, shape))
				descend(search, glob, rest);
	}
}

void index_match(const struct index *index, const char *name, index_visitor *visit, void *context)
{
	if (index->root && *name)
		descend(&(struct search){ index, name, visit, context }, index->root,
		        name + strlen(name));
}

static void note_match(void *value, void *context)
{
	(void)value;
	*(bool *)context = true;
}

bool index_pattern_matches(const char *pattern, const char *name)
{
	const char *tail = strrchr(pattern, '*') ?: pattern;
	struct index index = { 0 };
	bool found = false;

	if (!text_ends_with(name, tail + 1))
		return false;
	*index_slot(&index, pattern) = &found;
	index_match(&index, name, note_match, &found);
	index_clear(&index);
	return found;
}

static void free_node(void *value)
{
	struct trie_node *node = value;

	if (node)
		free(node->shapes);
	free(node);
}

void index_clear(struct index *index)
{
	table_clear(&index->globs, NULL);
	table_clear(&index->labels, free_node);
	free_node(TAKE(index->root));
}

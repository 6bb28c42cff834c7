/* Builds the tree of node.h from libyaml's events, and words its faults for a policy. */
#include <errno.h>
#include <string.h>
#include <yaml.h>

#include "policy/node.h"
#include "policy/policy.h"
#include "util/table.h"
#include "util/text.h"

/* Finds positions in the text, in linear time as long as they move forward. */
struct cursor {
	const char *text;
	const char *at; /* the start of `line` */
	unsigned line;
};

struct builder {
	const char *file;
	const struct tree_limits *limits;
	struct cursor cursor;
	struct tree *tree;
	struct node **open; /* the stream, then the lists and maps that have not ended */
	size_t depth;
	size_t nodes, bytes;
	struct table anchors;
	struct location location; /* of the current event */
	struct tree_fault *fault;
};

static struct location location_of(const struct builder *builder, yaml_mark_t mark)
{
	return (struct location){ builder->file, mark.line + 1, mark.column + 1 };
}

/* Columns count characters, not bytes. */
static const char *text_at(struct cursor *cursor, unsigned line, unsigned column)
{
	if (!cursor->at || line < cursor->line)
		*cursor = (struct cursor){ cursor->text, cursor->text, 1 };
	for (; cursor->line < line; cursor->line++) {
		cursor->at = strchrnul(cursor->at, '\n');
		cursor->at += *cursor->at != '\0';
	}

	const char *at = cursor->at;

	for (; *at && column > 1; column--)
		while ((*++at & 0xc0) == 0x80)
			;
	return at;
}

static bool refuse(struct builder *builder, enum tree_fault_kind kind)
{
	*builder->fault = (struct tree_fault){ .kind = kind, .location = builder->location };
	return false;
}

static void add_to_parent(struct builder *builder, struct node *node)
{
	struct node *parent = builder->open[builder->depth];

	*APPEND(parent->items, parent->count) = node;
}

/* Runs at the end of each node. */
static bool check_size(struct builder *builder)
{
	const struct tree_limits *limits = builder->limits;

	if (builder->nodes > limits->nodes || builder->bytes > limits->bytes)
		return refuse(builder, TREE_TOO_LARGE);
	if (builder->open[builder->depth]->count > limits->items)
		return refuse(builder, TREE_TOO_MANY_ITEMS);
	return true;
}

static bool add_alias(struct builder *builder, const yaml_event_t *event)
{
	const char *anchor = (const char *)event->data.alias.anchor;
	struct node *node = table_get(&builder->anchors, anchor, strlen(anchor));

	if (!node)
		return refuse(builder, TREE_UNKNOWN_ALIAS);
	if (node->kind != NODE_SCALAR && !node->end_line)
		return refuse(builder, TREE_RECURSIVE_ALIAS);
	builder->nodes += node->nodes;
	builder->bytes += node->bytes;
	if (builder->nodes <= builder->limits->nodes && builder->bytes <= builder->limits->bytes)
		add_to_parent(builder, node);
	return check_size(builder);
}

/* Until a node ends, its `nodes` and `bytes` hold the builder's totals from before its start. */
static bool end_node(struct builder *builder, struct node *node)
{
	node->nodes = builder->nodes - node->nodes;
	node->bytes = builder->bytes - node->bytes;
	return check_size(builder);
}

static bool fill_scalar(struct builder *builder, struct node *node, const yaml_event_t *event)
{
	yaml_scalar_style_t style = event->data.scalar.style;

	node->text = xstrdup((const char *)event->data.scalar.value);
	node->plain = event->data.scalar.plain_implicit;
	builder->bytes += event->data.scalar.length;
	if (strlen(node->text) != event->data.scalar.length)
		return refuse(builder, TREE_NUL);
	/* Folding joins lines, after which nothing would show where a comment ends. */
	if (style == YAML_FOLDED_SCALAR_STYLE || style == YAML_LITERAL_SCALAR_STYLE) {
		struct location last = location_of(builder, event->end_mark);
		const char *start = text_at(&builder->cursor, node->location.line + 1, 1);
		const char *end = text_at(&builder->cursor, last.line, last.column);

		node->block = xstrndup(start, end > start ? end - start : 0);
	}
	add_to_parent(builder, node);
	return end_node(builder, node);
}

static bool add_node(struct builder *builder, const yaml_event_t *event, enum node_kind kind,
                     const yaml_char_t *anchor, const yaml_char_t *tag)
{
	struct node *node = xalloc(sizeof(*node));

	*node = (struct node){ .kind = kind,
		               .location = builder->location,
		               .nodes = builder->nodes,
		               .bytes = builder->bytes - builder->limits->event_bytes,
		               .older = builder->tree->newest };
	builder->tree->newest = node;
	builder->nodes++;
	if (tag && !builder->limits->tags)
		return refuse(builder, TREE_TAG);
	if (anchor)
		table_put(&builder->anchors, anchor, strlen((const char *)anchor), node);
	if (kind == NODE_SCALAR)
		return fill_scalar(builder, node, event);
	if (builder->depth == builder->limits->depth)
		return refuse(builder, TREE_TOO_DEEP);
	add_to_parent(builder, node);
	builder->open[++builder->depth] = node;
	return true;
}

static bool end_collection(struct builder *builder)
{
	if (!builder->depth)
		return true;

	struct node *node = builder->open[builder->depth--];

	node->end_line = builder->location.line;
	return end_node(builder, node);
}

static bool take_event(struct builder *builder, const yaml_event_t *event)
{
	builder->location = location_of(builder, event->start_mark);
	builder->bytes += builder->limits->event_bytes;
	switch (event->type) {
	case YAML_DOCUMENT_START_EVENT:
		if (builder->tree->stream.count && !builder->limits->many_documents)
			return refuse(builder, TREE_SECOND_DOCUMENT);
		return true;
	case YAML_ALIAS_EVENT:
		return add_alias(builder, event);
	case YAML_SCALAR_EVENT:
		return add_node(builder, event, NODE_SCALAR, event->data.scalar.anchor,
		                event->data.scalar.tag);
	case YAML_SEQUENCE_START_EVENT:
		return add_node(builder, event, NODE_LIST, event->data.sequence_start.anchor,
		                event->data.sequence_start.tag);
	case YAML_MAPPING_START_EVENT:
		return add_node(builder, event, NODE_MAP, event->data.mapping_start.anchor,
		                event->data.mapping_start.tag);
	case YAML_SEQUENCE_END_EVENT:
	case YAML_MAPPING_END_EVENT:
		return end_collection(builder);
	default:
		return true;
	}
}

static bool refuse_syntax(struct builder *builder, const yaml_parser_t *parser)
{
	*builder->fault =
		(struct tree_fault){ TREE_SYNTAX, location_of(builder, parser->problem_mark),
		                     parser->problem ?: "it cannot be read", parser->context,
		                     location_of(builder, parser->context_mark) };
	return false;
}

bool tree_build(const char *file, const char *text, const struct tree_limits *limits,
                struct tree *tree, struct tree_fault *fault)
{
	AUTO_FREE struct node **open = xalloc((limits->depth + 1) * sizeof(struct node *));
	struct builder builder = { file, limits, { .text = text }, tree, open, .fault = fault };
	yaml_parser_t parser;
	bool ok = true;

	*tree = (struct tree){ .stream.kind = NODE_LIST };
	open[0] = &tree->stream;
	if (!yaml_parser_initialize(&parser))
		abort(); /* out of memory */
	yaml_parser_set_input_string(&parser, (const unsigned char *)text, strlen(text));
	for (bool ended = false; ok && !ended;) {
		yaml_event_t event;

		if (!yaml_parser_parse(&parser, &event)) {
			ok = refuse_syntax(&builder, &parser);
			break;
		}
		ok = take_event(&builder, &event);
		ended = event.type == YAML_STREAM_END_EVENT;
		yaml_event_delete(&event);
	}
	yaml_parser_delete(&parser);
	table_clear(&builder.anchors, NULL);
	tree->root = tree->stream.count ? tree->stream.items[0] : NULL;
	return ok;
}

void tree_clear(struct tree *tree)
{
	while (tree->newest) {
		struct node *node = tree->newest;

		tree->newest = node->older;
		free(node->text);
		free(node->block);
		free(node->items);
		free(node);
	}
	free(tree->stream.items);
	*tree = (struct tree){ 0 };
}

static int advise_quotes(struct cursor *cursor, struct location location, struct error *error)
{
	const char *word = text_at(cursor, location.line, location.column);
	int length = strcspn(word, " \t\n");

	while (length > 1 && strchr(",]}", word[length - 1]))
		length--;
	return fail_at(
		error, &location,
		"YAML gives a leading '%c' another meaning; put the entry in quotes: \"%.*s\"",
		*word, length, word);
}

static int explain_syntax(struct cursor *cursor, const struct tree_fault *fault,
                          struct error *error)
{
	struct location location = fault->location;
	const char *line = text_at(cursor, location.line, 1);
	const char *problem = text_at(cursor, location.line, location.column);

	if (fault->context && strstr(fault->context, "alias"))
		return advise_quotes(cursor, fault->context_location, error);
	if (memchr(line, '\t', strspn(line, " \t-")))
		return fail_at(error, &location, "YAML cannot be indented by tabs; use spaces");

	/* An IPv6 address that starts with a bracket or a colon. */
	const char *word = problem;

	while (word > line && !strchr(" ,", word[-1]))
		word--;
	if (*problem == ':' && (*word == '[' || *word == ':')) {
		const char *close = word + strcspn(word, "] \n");
		bool opens_list =
			word[1] == '[' || *close != ']' || (close[1] != ':' && close[1] != '/');

		word += *word == '[' && opens_list;
		location.column -= problem - word;
		return advise_quotes(cursor, location, error);
	}
	if (text_starts_with(line, "```"))
		return fail_at(error, &location, "this is a Markdown fence; remove the line");
	if (text_starts_with(cursor->text, "//") || text_starts_with(cursor->text, "/*"))
		return fail_at(
			error, &location,
			"the first line is no comment here; start it with '#', or remove it");
	if (fault->context && fault->context_location.line != location.line)
		return fail_at(error, &location,
		               "this is not valid YAML: %s %s from line %u; check the indentation, "
		               "quotes and brackets",
		               fault->problem, fault->context, fault->context_location.line);
	return fail_at(error, &location,
	               "this is not valid YAML: %s; check the indentation, quotes and brackets",
	               fault->problem);
}

static int explain_fault(const char *text, const struct tree_fault *fault, struct error *error)
{
	const struct location *location = &fault->location;
	struct cursor cursor = { .text = text };

	switch (fault->kind) {
	case TREE_UNKNOWN_ALIAS:
		return advise_quotes(&cursor, *location, error);
	case TREE_RECURSIVE_ALIAS:
		return fail_at(error, location, "the alias is inside its own anchor");
	case TREE_NUL:
		return fail_at(error, location, "the text holds a NUL; remove it");
	case TREE_TAG:
		return fail_at(error, location,
		               "a '!' means nothing here; to exclude a host, list it under 'deny'");
	case TREE_SECOND_DOCUMENT:
		return fail_at(error, location,
		               "a second document starts here; give each its own file");
	case TREE_TOO_DEEP:
		return fail_at(error, location, "this is nested more than %d levels deep",
		               POLICY_MAX_DEPTH);
	case TREE_TOO_LARGE:
		return fail_at(
			error, location,
			"the policy, with its aliases expanded, is past the limit of %d MiB or "
			"%d entries",
			POLICY_MAX_BYTES >> 20, POLICY_MAX_ENTRIES);
	case TREE_TOO_MANY_ITEMS:
		return fail_at(error, location, "the policy has more than %d entries",
		               POLICY_MAX_ENTRIES);
	default:
		return explain_syntax(&cursor, fault, error);
	}
}

static int refuse_tag_directives(const char *file, const char *text, struct error *error)
{
	struct location location = { file, 1, 1 };

	for (const char *line = text; line; location.line++) {
		if (text_starts_with(line, "%TAG"))
			return fail_at(error, &location, "a policy has no tags; remove %%TAG");
		line = strchr(line, '\n');
		line = line ? line + 1 : NULL;
	}
	return 0;
}

int tree_parse(const char *file, const char *text, struct tree *tree, struct error *error)
{
	static const struct tree_limits limits = {
		.depth = POLICY_MAX_DEPTH,
		/* An entry with every option is a map of four keys and four values. */
		.nodes = (size_t)10 * POLICY_MAX_ENTRIES,
		.bytes = POLICY_MAX_BYTES,
		.items = POLICY_MAX_ENTRIES,
	};
	struct tree_fault fault;

	*tree = (struct tree){ 0 };
	if (refuse_tag_directives(file, text, error))
		return -EINVAL;
	return tree_build(file, text, &limits, tree, &fault) ? 0
	                                                     : explain_fault(text, &fault, error);
}

/* Builds the tree of node.h from libyaml's events. */
#include <errno.h>
#include <string.h>
#include <yaml.h>

#include "policy/node.h"
#include "policy/policy.h"
#include "util/table.h"
#include "util/text.h"

/* An entry with every option is a map of four keys and four values. */
#define MAX_NODES (10 * POLICY_MAX_ENTRIES)

struct builder {
	const char *file, *text;
	const char *cursor; /* the start of line number `cursor_line`, from zero */
	size_t cursor_line;
	struct tree *tree;
	struct node *open[POLICY_MAX_DEPTH];
	size_t depth;
	size_t nodes, bytes;
	struct table anchors;
	struct error *error;
};

static struct place place_of(const struct builder *builder, yaml_mark_t mark)
{
	return (struct place){ builder->file, mark.line + 1, mark.column + 1 };
}

static const char *text_at(struct builder *builder, yaml_mark_t mark)
{
	if (mark.line < builder->cursor_line) {
		builder->cursor = builder->text;
		builder->cursor_line = 0;
	}
	for (; builder->cursor_line < mark.line; builder->cursor_line++) {
		builder->cursor = strchrnul(builder->cursor, '\n');
		builder->cursor += *builder->cursor != '\0';
	}

	const char *at = builder->cursor;

	for (size_t column = 0; *at && column < mark.column; column++)
		while ((*++at & 0xc0) == 0x80)
			;
	return at;
}

static int advise_quotes(struct builder *builder, yaml_mark_t mark)
{
	struct place place = place_of(builder, mark);
	const char *word = text_at(builder, mark);
	int length = strcspn(word, " \t\n");

	while (length > 1 && strchr(",]}", word[length - 1]))
		length--;
	return fail_at(
		builder->error, &place,
		"YAML gives a leading '%c' another meaning; put the entry in quotes: \"%.*s\"",
		*word, length, word);
}

static int explain_syntax(struct builder *builder, const yaml_parser_t *parser)
{
	yaml_mark_t mark = parser->problem_mark, start = { .line = mark.line };
	struct place place = place_of(builder, mark);
	const char *line = text_at(builder, start), *problem = text_at(builder, mark);

	if (parser->context && strstr(parser->context, "alias"))
		return advise_quotes(builder, parser->context_mark);
	if (memchr(line, '\t', strspn(line, " \t-")))
		return fail_at(builder->error, &place,
		               "YAML cannot be indented by tabs; use spaces");

	/* An IPv6 address that starts with a bracket or a colon. */
	const char *word = problem;

	while (word > line && !strchr(" ,", word[-1]))
		word--;
	if (*problem == ':' && (*word == '[' || *word == ':')) {
		const char *close = word + strcspn(word, "] \n");
		bool opens_list =
			word[1] == '[' || *close != ']' || (close[1] != ':' && close[1] != '/');

		word += *word == '[' && opens_list;
		mark.column -= problem - word;
		return advise_quotes(builder, mark);
	}
	if (text_starts_with(line, "```"))
		return fail_at(builder->error, &place, "this is a Markdown fence; remove the line");
	if (parser->context && parser->context_mark.line != mark.line)
		return fail_at(
			builder->error, &place,
			"this is not valid YAML: %s %s from line %zu; check the indentation, "
			"quotes and brackets",
			parser->problem, parser->context, parser->context_mark.line + 1);
	return fail_at(builder->error, &place,
	               "this is not valid YAML: %s; check the indentation, quotes and brackets",
	               parser->problem ?: "it cannot be read");
}

/* Counts a finished node, and hands it to its parent. */
static int attach(struct builder *builder, struct node *node, const struct place *place)
{
	if (builder->nodes > MAX_NODES || builder->bytes > POLICY_MAX_BYTES)
		return fail_at(
			builder->error, place,
			"the policy, with its aliases expanded, is past the limit of %d MiB or "
			"%d entries",
			POLICY_MAX_BYTES >> 20, POLICY_MAX_ENTRIES);
	if (!builder->depth) {
		builder->tree->root = node;
		return 0;
	}

	struct node *parent = builder->open[builder->depth - 1];

	if (parent->count == POLICY_MAX_ENTRIES)
		return fail_at(builder->error, place, "the policy has more than %d entries",
		               POLICY_MAX_ENTRIES);
	*APPEND(parent->items, parent->count) = node;
	parent->nodes += node->nodes;
	parent->bytes += node->bytes;
	return 0;
}

static int add_alias(struct builder *builder, const yaml_event_t *event)
{
	const char *anchor = (const char *)event->data.alias.anchor;
	struct node *node = table_get(&builder->anchors, anchor, strlen(anchor));
	struct place place = place_of(builder, event->start_mark);

	if (!node)
		return advise_quotes(builder, event->start_mark);
	for (size_t i = 0; i < builder->depth; i++)
		if (builder->open[i] == node)
			return fail_at(builder->error, &place,
			               "the alias is inside its own anchor");
	builder->nodes += node->nodes;
	builder->bytes += node->bytes;
	return attach(builder, node, &place);
}

static int fill_scalar(struct builder *builder, struct node *node, const yaml_event_t *event)
{
	yaml_scalar_style_t style = event->data.scalar.style;

	node->text = xstrdup((const char *)event->data.scalar.value);
	node->bytes = event->data.scalar.length;
	builder->bytes += node->bytes;
	if (strlen(node->text) != node->bytes)
		return fail_at(builder->error, &node->place, "the text holds a NUL; remove it");
	/* Folding joins lines, after which nothing would show where a comment ends. */
	if (style == YAML_FOLDED_SCALAR_STYLE || style == YAML_LITERAL_SCALAR_STYLE) {
		yaml_mark_t below = { .line = event->start_mark.line + 1 };
		const char *start = text_at(builder, below);
		const char *end = text_at(builder, event->end_mark);

		node->block = xstrndup(start, end > start ? end - start : 0);
	}
	return attach(builder, node, &node->place);
}

static int add_node(struct builder *builder, const yaml_event_t *event, enum node_kind kind,
                    const yaml_char_t *anchor, const yaml_char_t *tag)
{
	struct node *node = xalloc(sizeof(*node));

	*node = (struct node){ .kind = kind,
		               .place = place_of(builder, event->start_mark),
		               .nodes = 1,
		               .older = builder->tree->newest };
	builder->tree->newest = node;
	builder->nodes++;
	if (tag)
		return fail_at(builder->error, &node->place,
		               "a '!' means nothing here; to exclude a host, list it under 'deny'");
	if (anchor)
		table_put(&builder->anchors, anchor, strlen((const char *)anchor), node);
	if (kind == NODE_SCALAR)
		return fill_scalar(builder, node, event);
	if (builder->depth == POLICY_MAX_DEPTH)
		return fail_at(builder->error, &node->place,
		               "this is nested more than %d levels deep", POLICY_MAX_DEPTH);
	builder->open[builder->depth++] = node;
	return 0;
}

static int take_event(struct builder *builder, const yaml_event_t *event)
{
	struct place place = place_of(builder, event->start_mark);

	switch (event->type) {
	case YAML_DOCUMENT_START_EVENT:
		if (builder->tree->root)
			return fail_at(builder->error, &place,
			               "a second document starts here; give each its own file");
		return 0;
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
		return builder->depth ? attach(builder, builder->open[--builder->depth], &place)
		                      : 0;
	default:
		return 0;
	}
}

/* libyaml compares each %TAG with all before it, which takes quadratic time. */
static int refuse_tag_directives(const struct builder *builder)
{
	struct place place = { builder->file, 1, 1 };

	for (const char *line = builder->text; line; place.line++) {
		if (text_starts_with(line, "%TAG"))
			return fail_at(builder->error, &place,
			               "a policy has no tags; remove %%TAG");
		line = strchr(line, '\n');
		line = line ? line + 1 : NULL;
	}
	return 0;
}

int tree_parse(const char *file, const char *text, struct tree *tree, struct error *error)
{
	struct builder builder = {
		.file = file, .text = text, .cursor = text, .tree = tree, .error = error
	};
	int result = refuse_tag_directives(&builder);
	yaml_parser_t parser;

	*tree = (struct tree){ 0 };
	if (!yaml_parser_initialize(&parser))
		return fail(error, ENOMEM, "cannot start the YAML parser: %m");
	yaml_parser_set_input_string(&parser, (const unsigned char *)text, strlen(text));
	for (bool ended = false; !result && !ended;) {
		yaml_event_t event;

		if (!yaml_parser_parse(&parser, &event)) {
			result = explain_syntax(&builder, &parser);
			break;
		}
		result = take_event(&builder, &event);
		ended = event.type == YAML_STREAM_END_EVENT;
		yaml_event_delete(&event);
	}
	yaml_parser_delete(&parser);
	table_clear(&builder.anchors, NULL);
	return result;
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
	tree->root = NULL;
}

/* JSON, or a stream of YAML documents, as jansson values. Errors never quote the text, which may
 * hold a password. */
#include <errno.h>
#include <stdint.h>
#include <string.h>

#include "import/importer.h"
#include "policy/node.h"
#include "util/text.h"

static const struct tree_limits limits = { .depth = 62,
	                                   .nodes = SIZE_MAX,
	                                   .bytes = 32 << 20,
	                                   .items = SIZE_MAX,
	                                   .event_bytes = 16,
	                                   .many_documents = true,
	                                   .tags = true };

/* The first thing that is wrong with a source. */
struct problem {
	const char *text;
	unsigned line;
};

static json_t *refuse(struct problem *problem, unsigned line, const char *text)
{
	if (!problem->text)
		*problem = (struct problem){ text, line };
	return NULL;
}

/* Numbers stay strings, so that a port or an address is read as it was written. */
static json_t *scalar_to_json(const struct node *node, struct problem *problem)
{
	const char *text = node->text;

	if (node->plain && (!*text || !strcmp(text, "~") || !strcasecmp(text, "null")))
		return json_null();
	if (node->plain && (!strcasecmp(text, "true") || !strcasecmp(text, "false")))
		return json_boolean(!strcasecmp(text, "true"));
	return json_string(text) ?: refuse(problem, node->location.line, "a string is not UTF-8");
}

static json_t *node_to_json(const struct node *node, struct problem *problem);

static json_t *list_to_json(const struct node *node, struct problem *problem)
{
	json_t *list = json_array();

	for (size_t i = 0; i < node->count; i++)
		json_array_append_new(list, node_to_json(node->items[i], problem));
	return list;
}

/* Applies the merge key "<<". A key that the map has already keeps its value. */
static void merge(json_t *map, unsigned line, struct problem *problem)
{
	AUTO_JSON json_t *merged = json_incref(json_object_get(map, "<<"));
	size_t count = json_is_array(merged) ? json_array_size(merged) : merged != NULL;

	json_object_del(map, "<<");
	for (size_t i = 0; i < count; i++)
		if (json_object_update_missing(map, json_array_get(merged, i) ?: merged))
			refuse(problem, line, "'<<' takes mappings");
}

static json_t *map_to_json(const struct node *node, struct problem *problem)
{
	json_t *map = json_object();

	for (size_t i = 0; i < node->count; i += 2) {
		const struct node *key = node->items[i];
		AUTO_JSON json_t *json = node_to_json(key, problem);

		if (problem->text || (key->kind != NODE_SCALAR && !key->end_line))
			break;

		AUTO_FREE char *name = json_is_string(json) ? xstrdup(json_string_value(json))
		                                            : json_dumps(json, JSON_ENCODE_ANY);

		if (json_object_get(map, name))
			refuse(problem, key->end_line ?: key->location.line, "a key is repeated");
		if (i + 1 < node->count)
			json_object_set_new(map, name, node_to_json(node->items[i + 1], problem));
	}
	if (node->end_line)
		merge(map, node->end_line, problem);
	return map;
}

static json_t *node_to_json(const struct node *node, struct problem *problem)
{
	if (node->kind == NODE_SCALAR)
		return scalar_to_json(node, problem);
	return node->kind == NODE_LIST ? list_to_json(node, problem) : map_to_json(node, problem);
}

static const char *describe(const struct tree_fault *fault)
{
	switch (fault->kind) {
	case TREE_SYNTAX:
		return fault->problem;
	case TREE_UNKNOWN_ALIAS:
	case TREE_RECURSIVE_ALIAS:
		return "a value that starts with '*' needs quotes";
	case TREE_NUL:
		return "a string holds a NUL";
	default:
		return "it is nested too deeply, or too large with its aliases expanded";
	}
}

/* Names the usual causes of a syntax error, which libyaml's messages do not. */
static const char *advise(const char *text)
{
	if (text_starts_with(text, "```"))
		return "; remove the Markdown fence";
	if (text_starts_with(text, "//") || text_starts_with(text, "/*"))
		return "; if it is JSON, remove the comments";
	return strstr(text, "\n\t") ? "; indent with spaces, not tabs" : "";
}

static int parse_yaml(struct source *source, struct error *error)
{
	AUTO(tree_clear) struct tree tree = { 0 };
	struct problem problem = { 0 };
	struct tree_fault fault;

	if (strstr(source->text, "\n%TAG"))
		return fail(error, EINVAL, "%%TAG is not supported; remove it");

	bool complete = tree_build(NULL, source->text, &limits, &tree, &fault);

	/* An incomplete tree is converted too, since it may hold an earlier problem. */
	AUTO_JSON json_t *documents = node_to_json(&tree.stream, &problem);

	if (!complete)
		refuse(&problem, fault.location.line, describe(&fault));
	if (problem.text)
		return fail(error, EINVAL, "line %u is not valid YAML: %s%s", problem.line,
		            problem.text, advise(source->text));
	for (size_t i = json_array_size(documents); i--;)
		if (json_is_null(json_array_get(documents, i)))
			json_array_remove(documents, i);
	source->documents = TAKE(documents);
	return 0;
}

/* Faulty JSON is not tried as YAML, where a comment would become part of the next key. */
static int parse_json(struct source *source, struct error *error)
{
	json_error_t fault;
	json_t *root = json_loads(source->text, JSON_REJECT_DUPLICATES, &fault);

	if (!root)
		return fail(error, EINVAL, "line %d, column %d is not valid JSON: %s", fault.line,
		            fault.column,
		            json_error_code(&fault) == json_error_duplicate_key
		                    ? "a key is repeated"
		                    : "look for a comment, a stray comma or a missing quote");
	source->documents = json_pack("[o]", root);
	return 0;
}

int source_parse(struct source *source, struct error *error)
{
	source->is_json = source->text[strspn(source->text, " \t\n")] == '{';

	int result = source->is_json ? parse_json(source, error) : parse_yaml(source, error);

	if (json_array_size(source->documents) == 1)
		source->root = json_array_get(source->documents, 0);
	return result;
}

void source_clear(struct source *source)
{
	release_json(&source->documents);
}

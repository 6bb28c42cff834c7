/* JSON, or a stream of YAML documents, as jansson values. The policy's own reader would not do: it
 * takes one document, and its errors quote the text, which here may be a password. */
#include <errno.h>
#include <string.h>
#include <yaml.h>

#include "import/importer.h"
#include "util/text.h"

#define MAX_DEPTH 64
#define MAX_WEIGHT (32 << 20) /* nodes and bytes, with aliases expanded */
#define NODE_WEIGHT 16

struct reader {
	yaml_parser_t parser;
	json_t *anchors; /* [value, weight] by name */
	size_t weight, line;
	const char *problem;
};

static json_t *refuse(struct reader *reader, const char *problem)
{
	reader->problem = reader->problem ?: problem;
	return NULL;
}

/* Numbers stay strings, so that a port or an address is read as it was written. */
static json_t *read_scalar(struct reader *reader, const yaml_event_t *event)
{
	const char *text = (const char *)event->data.scalar.value;
	bool plain = event->data.scalar.plain_implicit;

	reader->weight += event->data.scalar.length;
	if (strlen(text) != event->data.scalar.length)
		return refuse(reader, "a string holds a NUL");
	if (plain && (!*text || !strcmp(text, "~") || !strcasecmp(text, "null")))
		return json_null();
	if (plain && (!strcasecmp(text, "true") || !strcasecmp(text, "false")))
		return json_boolean(!strcasecmp(text, "true"));
	return json_string(text) ?: refuse(reader, "a string is not UTF-8");
}

static json_t *read_node(struct reader *reader, unsigned depth);

static json_t *read_list(struct reader *reader, unsigned depth)
{
	json_t *list = json_array();

	for (json_t *item; (item = read_node(reader, depth));)
		json_array_append_new(list, item);
	return list;
}

/* Applies "<<": a key that is there already stays. */
static void merge(struct reader *reader, json_t *map)
{
	AUTO_JSON json_t *merged = json_incref(json_object_get(map, "<<"));
	size_t count = json_is_array(merged) ? json_array_size(merged) : merged != NULL;

	json_object_del(map, "<<");
	for (size_t i = 0; i < count; i++)
		if (json_object_update_missing(map, json_array_get(merged, i) ?: merged))
			refuse(reader, "'<<' takes mappings");
}

static json_t *read_map(struct reader *reader, unsigned depth)
{
	json_t *map = json_object();

	for (;;) {
		AUTO_JSON json_t *key = read_node(reader, depth);

		if (!key)
			break;

		AUTO_FREE char *name = json_is_string(key) ? xstrdup(json_string_value(key))
		                                           : json_dumps(key, JSON_ENCODE_ANY);

		if (json_object_get(map, name))
			refuse(reader, "a key is repeated");
		json_object_set_new(map, name, read_node(reader, depth));
	}
	merge(reader, map);
	return map;
}

static json_t *read_alias(struct reader *reader, const yaml_event_t *event)
{
	json_t *anchor = json_object_get(reader->anchors, (const char *)event->data.alias.anchor);

	if (!anchor)
		return refuse(reader, "a value that starts with '*' needs quotes");
	reader->weight += json_integer_value(json_array_get(anchor, 1));
	return json_incref(json_array_get(anchor, 0));
}

static json_t *read_event(struct reader *reader, const yaml_event_t *event, unsigned depth,
                          const yaml_char_t **anchor)
{
	switch (event->type) {
	case YAML_ALIAS_EVENT:
		return read_alias(reader, event);
	case YAML_SCALAR_EVENT:
		*anchor = event->data.scalar.anchor;
		return read_scalar(reader, event);
	case YAML_MAPPING_START_EVENT:
		*anchor = event->data.mapping_start.anchor;
		return read_map(reader, depth + 1);
	case YAML_SEQUENCE_START_EVENT:
		*anchor = event->data.sequence_start.anchor;
		return read_list(reader, depth + 1);
	case YAML_STREAM_START_EVENT:
		return read_list(reader, depth + 1);
	case YAML_DOCUMENT_START_EVENT: {
		AUTO_JSON json_t *content = read_list(reader, depth + 1);

		return json_incref(json_array_get(content, 0));
	}
	default:
		return NULL;
	}
}

/* NULL at the end of what holds the node, and after a problem. */
static json_t *read_node(struct reader *reader, unsigned depth)
{
	const yaml_char_t *anchor = NULL;
	size_t before = reader->weight;
	yaml_event_t event;

	if (depth > MAX_DEPTH || before > MAX_WEIGHT)
		refuse(reader, "it is nested too deeply, or too large with its aliases expanded");
	if (reader->problem)
		return NULL;
	if (!yaml_parser_parse(&reader->parser, &event)) {
		reader->line = reader->parser.problem_mark.line;
		return refuse(reader, reader->parser.problem ?: "it cannot be read");
	}
	reader->line = event.start_mark.line;
	reader->weight += NODE_WEIGHT;

	json_t *node = read_event(reader, &event, depth, &anchor);

	if (node && anchor)
		json_object_set_new(
			reader->anchors, (const char *)anchor,
			json_pack("[O, I]", node, (json_int_t)(reader->weight - before)));
	yaml_event_delete(&event);
	return node;
}

/* The usual causes, which libyaml's own words do not name. */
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
	AUTO_JSON json_t *anchors = json_object();
	struct reader reader = { .anchors = anchors };

	/* libyaml takes quadratic time over these. */
	if (strstr(source->text, "\n%TAG"))
		return fail(error, EINVAL, "%%TAG is not supported; remove it");
	if (!yaml_parser_initialize(&reader.parser))
		return fail(error, ENOMEM, "cannot start the YAML parser: %m");
	yaml_parser_set_input_string(&reader.parser, (const unsigned char *)source->text,
	                             strlen(source->text));

	AUTO_JSON json_t *documents = read_node(&reader, 0);

	yaml_parser_delete(&reader.parser);
	if (reader.problem)
		return fail(error, EINVAL, "line %zu is not valid YAML: %s%s", reader.line + 1,
		            reader.problem, advise(source->text));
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

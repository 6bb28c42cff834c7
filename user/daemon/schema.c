#include "daemon/schema.h"

#include <errno.h>
#include <event2/http.h>
#include <string.h>

#include "policy/policy.h"
#include "util/text.h"
#include "util/units.h"

#define MAX_QUOTED 64
#define MAX_DIGITS 19

/* The loop hooks a sandbox's targets in one go. */
#define MAX_TARGETS 256

/* A parsed `{}` takes about 200 bytes. The largest policy fits, as a list of entries. */
#define MAX_VALUES (POLICY_MAX_ENTRIES + 50000)

/* Of each key of a body that is no policy. The loop works on those. */
#define MAX_SMALL_VALUE (256 << 10)

const struct field events_query[] = {
	{ "sandbox", .type = TYPE_STRING },
	{ "all", .type = TYPE_BOOLEAN },
	{ "after", .type = TYPE_INTEGER },
	{ "label", .type = TYPE_STRING, .list = true },
	{ 0 },
};

const struct field history_query[] = {
	{ "sandbox", .type = TYPE_STRING }, { "label", .type = TYPE_STRING, .list = true },
	{ "since", .type = TYPE_STRING },   { "until", .type = TYPE_STRING },
	{ "verdict", .type = TYPE_STRING }, { "limit", .type = TYPE_INTEGER },
	{ "cursor", .type = TYPE_INTEGER }, { 0 },
};

const struct field list_query[] = {
	{ "label", .type = TYPE_STRING, .list = true },
	{ "limit", .type = TYPE_INTEGER },
	{ "cursor", .type = TYPE_INTEGER },
	{ 0 },
};

const struct field selector_query[] = {
	{ "label", .type = TYPE_STRING, .list = true },
	{ 0 },
};

const struct field explain_query[] = {
	{ "destination", .type = TYPE_STRING },
	{ "resolves_to", .type = TYPE_STRING },
	{ 0 },
};

static const struct field target[] = {
	{ "cgroup", .type = TYPE_STRING },    { "pid", .type = TYPE_INTEGER },
	{ "container", .type = TYPE_STRING }, { "link", .type = TYPE_STRING },
	{ "netns", .type = TYPE_STRING },     { 0 },
};

static const struct field document[] = {
	{ "name", .type = TYPE_STRING },
	{ "text", .type = TYPE_STRING, .required = true },
	{ "expires", .type = TYPE_STRING },
	{ 0 },
};

static const struct field policy[] = {
	{ "files", .type = TYPE_STRING, .list = true },
	{ "documents", .type = TYPE_OBJECT, .list = true, .members = document },
	{ "use", .type = TYPE_STRING, .list = true },
	{ "allow", .type = TYPE_STRING, .list = true },
	{ "deny", .type = TYPE_STRING, .list = true },
	{ "secrets", .type = TYPE_STRING, .list = true },
	{ "audit", .type = TYPE_BOOLEAN },
	{ "ask", .type = TYPE_BOOLEAN },
	{ 0 },
};

static const struct field cluster[] = {
	{ "domain", .type = TYPE_STRING, .required = true },
	{ "namespace", .type = TYPE_STRING, .required = true },
	{ "dns", .type = TYPE_STRING, .list = true },
	{ 0 },
};

static const struct field engine[] = {
	{ "hosts", .type = TYPE_OBJECT },
	{ "search", .type = TYPE_STRING, .list = true },
	{ "resolver", .type = TYPE_STRING },
	{ "nameservers", .type = TYPE_STRING, .list = true },
	{ "cluster", .type = TYPE_OBJECT, .members = cluster },
	{ 0 },
};

static const struct field job[] = {
	{ "gaps", .type = TYPE_STRING, .list = true, .max_items = MAX_TARGETS },
	{ 0 },
};

static const struct field guard[] = {
	{ "fd", .type = TYPE_INTEGER, .required = true },
	{ "uid", .type = TYPE_INTEGER, .required = true },
	{ "last_read_only", .type = TYPE_INTEGER, .required = true },
	{ "last_component", .type = TYPE_INTEGER, .required = true },
	{ 0 },
};

static const struct field read_as[] = {
	{ "uid", .type = TYPE_INTEGER, .required = true },
	{ "gid", .type = TYPE_INTEGER, .required = true },
	{ "groups", .type = TYPE_INTEGER, .list = true },
	{ 0 },
};

const struct field create_body[] = {
	{ "targets", .type = TYPE_OBJECT, .list = true, .max_items = MAX_TARGETS,
	  .members = target },
	{ "run", .type = TYPE_BOOLEAN },
	{ "policy", .type = TYPE_OBJECT, .large = true, .members = policy },
	{ "like", .type = TYPE_STRING },
	{ "keep", .type = TYPE_STRING, .list = true, .max_items = MAX_TARGETS },
	{ "fresh", .type = TYPE_BOOLEAN },
	{ "engine", .type = TYPE_OBJECT, .members = engine },
	{ "job", .type = TYPE_OBJECT, .members = job },
	{ "name", .type = TYPE_STRING },
	{ "labels", .type = TYPE_OBJECT },
	{ "command", .type = TYPE_STRING, .list = true },
	{ "user", .type = TYPE_STRING },
	{ "watch", .type = TYPE_BOOLEAN },
	{ "guard", .type = TYPE_OBJECT, .members = guard },
	{ "timeout", .type = TYPE_DURATION },
	{ "secrets", .type = TYPE_OBJECT },
	{ "placeholders", .type = TYPE_OBJECT },
	{ "read_as", .type = TYPE_OBJECT, .members = read_as },
	{ 0 },
};

const struct field reload_body[] = {
	{ "policy", .type = TYPE_OBJECT, .large = true, .members = policy },
	{ "files", .type = TYPE_STRING, .list = true, .large = true },
	{ "documents", .type = TYPE_OBJECT, .list = true, .large = true, .members = document },
	{ "secrets", .type = TYPE_OBJECT },
	{ "read_as", .type = TYPE_OBJECT, .members = read_as },
	{ 0 },
};

const struct field scan_body[] = {
	{ "links", .type = TYPE_STRING, .list = true, .max_items = MAX_TARGETS },
	{ "pids", .type = TYPE_INTEGER, .list = true, .max_items = MAX_TARGETS },
	{ 0 },
};

const struct field grant_body[] = {
	{ "entry", .type = TYPE_STRING, .required = true },
	{ "for", .type = TYPE_DURATION, .required = true },
	{ "private", .type = TYPE_BOOLEAN },
	{ "reason", .type = TYPE_STRING },
	{ 0 },
};

const struct field revoke_body[] = {
	{ "entry", .type = TYPE_STRING, .required = true },
	{ 0 },
};

const struct field pending_query[] = {
	{ "sandbox", .type = TYPE_STRING },
	{ "label", .type = TYPE_STRING, .list = true },
	{ 0 },
};

const struct field approve_body[] = {
	{ "entry", .type = TYPE_STRING, .required = true },
	{ "for", .type = TYPE_DURATION },
	{ "save", .type = TYPE_BOOLEAN },
	{ 0 },
};

static const char *const type_words[] = {
	[TYPE_STRING] = "a string",
	[TYPE_BOOLEAN] = "true or false",
	[TYPE_INTEGER] = "a whole number",
	[TYPE_DURATION] = "a duration above zero, like \"10m\" or a number of seconds",
	[TYPE_OBJECT] = "an object",
};

static const struct field *find_field(const struct field *fields, const char *name,
                                      int (*compare)(const char *one, const char *other))
{
	for (; fields && fields->name; fields++)
		if (!compare(fields->name, name))
			return fields;
	return NULL;
}

static int refuse_unknown(const char *kind, const char *name, const char *owner,
                          const struct field *fields, struct error *error)
{
	AUTO_FREE char *shown = text_clipped(name, MAX_QUOTED);
	int result = fail(error, EINVAL, "there is no %s \"%s\"; %s takes %s", kind, shown, owner,
	                  fields ? fields->name : "none");

	while (fields && (++fields)->name)
		result = fail(error, EINVAL, "%s%s%s", error->text, fields[1].name ? ", " : " and ",
		              fields->name);
	return result;
}

static bool parameter_fits(enum value_type type, const char *value)
{
	size_t digits = strspn(value, "0123456789");

	if (type == TYPE_BOOLEAN)
		return !strcmp(value, "1") || !strcmp(value, "true") || !strcmp(value, "0") ||
		       !strcmp(value, "false");
	return type != TYPE_INTEGER || (digits && digits <= MAX_DIGITS && !value[digits]);
}

int schema_read_query(const struct field *fields, const char *text, struct evkeyvalq *parameters,
                      struct error *error)
{
	/* A NUL would cut a value short, perhaps to another sandbox's name. */
	if (evhttp_parse_query_str(text ?: "", parameters) || strstr(text ?: "", "%00"))
		return fail(error, EINVAL,
		            "the query '%.*s' is malformed; write NAME=VALUE&NAME=VALUE",
		            MAX_QUOTED, text);
	for (const struct evkeyval *each = parameters->tqh_first; each;
	     each = each->next.tqe_next) {
		/* evhttp_find_header() ignores case too, and gives the first value. */
		const struct field *field = find_field(fields, each->key, strcasecmp);

		if (!field)
			return refuse_unknown("parameter", each->key, "this route", fields, error);
		if (!field->list &&
		    strcmp(evhttp_find_header(parameters, each->key), each->value) != 0)
			return fail(error, EINVAL,
			            "the parameter \"%s\" takes one value, but is repeated",
			            field->name);
		if (!parameter_fits(field->type, each->value))
			return fail(error, EINVAL, "the parameter \"%s\" must be %s%s", field->name,
			            field->type == TYPE_BOOLEAN ? "1, 0, " : "",
			            type_words[field->type]);
	}
	return 0;
}

__u64 schema_duration(const json_t *value)
{
	AUTO_FREE char *seconds = xasprintf("%.3f", json_number_value(value));
	__u64 duration;

	return duration_parse(json_string_value(value) ?: seconds, &duration) ? duration : 0;
}

static bool value_fits(enum value_type type, const json_t *value)
{
	switch (type) {
	case TYPE_STRING:
		return json_is_string(value);
	case TYPE_BOOLEAN:
		return json_is_boolean(value);
	case TYPE_INTEGER:
		return json_is_integer(value);
	case TYPE_DURATION:
		return schema_duration(value);
	default:
		return json_is_object(value);
	}
}

static int check_object(const struct field *fields, json_t *object, const char *path,
                        struct error *error);

/* The depth of the recursion is that of the tables above. `path` is like policy.allow[2]. */
static int check_value(const struct field *field, json_t *value, const char *path,
                       struct error *error)
{
	if (!value_fits(field->type, value))
		return fail(error, EINVAL, "\"%s\" must be %s", path, type_words[field->type]);
	return field->members ? check_object(field->members, value, path, error) : 0;
}

static int check_list(const struct field *field, json_t *list, const char *path,
                      struct error *error)
{
	json_t *item;
	size_t i;

	if (!json_is_array(list))
		return fail(error, EINVAL, "\"%s\" must be a list, with each item %s", path,
		            type_words[field->type]);
	if (field->max_items && json_array_size(list) > field->max_items)
		return fail(error, EINVAL, "\"%s\" may have %zu items, but has %zu", path,
		            field->max_items, json_array_size(list));
	json_array_foreach(list, i, item) {
		AUTO_FREE char *inner = xasprintf("%s[%zu]", path, i);

		if (check_value(field, item, inner, error))
			return -EINVAL;
	}
	return 0;
}

/* The body's own path is empty. */
static int check_object(const struct field *fields, json_t *object, const char *path,
                        struct error *error)
{
	const char *key;
	json_t *value;

	json_object_foreach(object, key, value) {
		if (find_field(fields, key, strcmp))
			continue;

		AUTO_FREE char *owner = *path ? xasprintf("\"%s\"", path) : xstrdup("this route");

		return refuse_unknown("key", key, owner, fields, error);
	}
	for (const struct field *field = fields; field && field->name; field++) {
		value = json_object_get(object, field->name);
		if (!value && !field->required)
			continue;

		AUTO_FREE char *inner = xasprintf("%s%s%s", path, *path ? "." : "", field->name);

		if (!value)
			return fail(error, EINVAL, "\"%s\" is missing; it must be %s", inner,
			            type_words[field->type]);
		if ((field->list ? check_list : check_value)(field, value, inner, error))
			return -EINVAL;
	}
	return 0;
}

static int check_sizes(const struct field *fields, const json_t *body, struct error *error)
{
	for (; fields && fields->name; fields++)
		if (!fields->large && json_dumpb(json_object_get(body, fields->name), NULL, 0,
		                                 JSON_COMPACT | JSON_ENCODE_ANY) > MAX_SMALL_VALUE)
			return fail(error, EINVAL, "\"%s\" is larger than %d KiB", fields->name,
			            MAX_SMALL_VALUE >> 10);
	return 0;
}

/* Every value but the outermost follows a comma or an opening bracket. */
static bool has_too_many_values(const char *text, size_t size)
{
	bool in_string = false;
	size_t count = 0;

	for (size_t i = 0; i < size && count <= MAX_VALUES; i++) {
		if (text[i] == '"')
			in_string = !in_string;
		else if (in_string)
			i += text[i] == '\\';
		else
			count += text[i] == ',' || text[i] == '[' || text[i] == '{';
	}
	return count > MAX_VALUES;
}

/* Jansson stops just after the duplicate's closing quote. A quote inside a key is escaped, and its
 * opening quote never follows a backslash. */
static int refuse_duplicate(const char *text, int end, struct error *error)
{
	int start = end - 2;

	while (start > 0 && (text[start] != '"' || text[start - 1] == '\\'))
		start--;
	return fail(error, EINVAL, "the key %.*s is a duplicate; give each key once", end - start,
	            text + start);
}

static const char *syntax_fault(const json_error_t *problem)
{
	switch (json_error_code(problem)) {
	case json_error_premature_end_of_input:
		return "ends too soon";
	case json_error_end_of_input_expected:
		return "goes on after its end";
	case json_error_invalid_utf8:
		return "is not UTF-8";
	case json_error_stack_overflow:
		return "is nested too deeply";
	case json_error_null_character:
	case json_error_null_byte_in_key:
		return "has a NUL in a string";
	case json_error_numeric_overflow:
		return "has too large a number";
	default:
		return "is not JSON";
	}
}

int schema_read_body(const struct field *fields, const char *text, size_t size, json_t **body,
                     struct error *error)
{
	json_error_t problem;

	*body = NULL;
	if (has_too_many_values(text, size))
		return fail(error, EINVAL, "the body has more than %d values", MAX_VALUES);
	*body = size ? json_loadb(text, size, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &problem)
	             : json_object();
	if (json_is_object(*body))
		return check_object(fields, *body, "", error) ?: check_sizes(fields, *body, error);
	if (*body || !size)
		return fail(error, EINVAL, "the body must be a JSON object, like {\"KEY\": VALUE}");
	if (json_error_code(&problem) == json_error_duplicate_key)
		return refuse_duplicate(text, problem.position, error);
	return fail(error, EINVAL,
	            "the body must be a JSON object, but it %s, at line %d, column %d",
	            syntax_fault(&problem), problem.line, problem.column);
}

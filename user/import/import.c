#include "import/import.h"

#include <string.h>

#include "import/importer.h"
#include "policy/loader.h"
#include "policy/yaml_writer.h"
#include "util/text.h"

static const struct format *const formats[] = {
	&format_e2b,           &format_vercel, &format_sandbox_runtime,
	&format_harden_runner, &format_cilium, &format_smokescreen,
	&format_list,          &format_apt,    &format_npm,
	&format_conda,         &format_pip,
};

/* The names of the formats that match the source, or of all if that is NULL. */
static char *name_formats(const struct source *source)
{
	char *names = xstrdup("");

	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		if (source && !formats[i]->matches(source))
			continue;

		AUTO_FREE char *before = names;

		names = xasprintf("%s%s%s", before, *before ? ", " : "", formats[i]->name);
	}
	return names;
}

/* `syntax` says why the source is not JSON or YAML, if it is not. */
static int find_named(const char *name, const struct source *source, const char *syntax,
                      const struct format **format, struct error *error)
{
	AUTO_FREE char *all = name_formats(NULL);

	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		if (strcasecmp(name, formats[i]->name) != 0)
			continue;
		*format = formats[i];
		if (syntax && (formats[i]->structured || source->is_json))
			return fail(error, EINVAL, "%s", syntax);
		/* Where the default is to allow, a wrong file would read as "allow all". */
		if (formats[i]->signature && !formats[i]->matches(source))
			return fail(error, EINVAL,
			            "--from %s needs %s; check the file and the format",
			            formats[i]->name, formats[i]->signature);
		return 0;
	}
	return fail(error, EINVAL, "'%s' is no format; --from takes one of: %s", name, all);
}

static int recognise(const struct source *source, const char *syntax, const struct format **format,
                     struct error *error)
{
	size_t count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		if (formats[i]->matches(source)) {
			*format = formats[i];
			count++;
		}
	}
	if (count == 1)
		return 0;

	AUTO_FREE char *names = name_formats(count ? source : NULL);

	if (count)
		return fail(error, EINVAL, "this fits several formats; give --from with one of: %s",
		            names);
	if (json_object_get(source->root, "allow") || json_object_get(source->root, "use"))
		return fail(error, EINVAL,
		            "this looks like a Postern policy, which needs no import; if it is not "
		            "one, give --from with one of: %s",
		            names);
	return fail(error, EINVAL, "cannot tell the format%s%s%s; give --from with one of: %s",
	            syntax ? " (" : "", syntax ?: "", syntax ? ")" : "", names);
}

static json_t *list_keys(json_t *set)
{
	json_t *list = json_array(), *unused;
	const char *key;

	json_object_foreach(set, key, unused)
		json_array_append_new(list, json_string(key));
	return list;
}

static void write_rules(FILE *out, const char *key, json_t *rules)
{
	const char *rule;
	json_t *unused;

	fprintf(out, "%s:%s\n", key, json_object_size(rules) ? "" : " []");
	json_object_foreach(rules, rule, unused) {
		AUTO_FREE char *value = yaml_rule(rule);

		fprintf(out, "  - %s\n", value);
	}
}

static char *write_policy(const struct import *import, const struct format *format,
                          const char *name)
{
	const char *warning;
	char *text = NULL;
	json_t *unused;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		abort();
	yaml_comment(out, "Imported from %s (%s)%s%s.", name, format->title,
	             import->subject ? ", for " : "", import->subject ?: "");
	json_object_foreach(import->warnings, warning, unused)
		yaml_comment(out, "warning: %s", warning);
	write_rules(out, "allow", import->allow);
	if (json_object_size(import->deny))
		write_rules(out, "deny", import->deny);
	if (fclose(out))
		abort();
	return text;
}

/* Each rule is valid already, but together they may pass a policy's limits. */
static int check_policy(const char *text, struct error *error)
{
	AUTO_JSON json_t *source =
		json_pack("{s:[{s:s, s:s}]}", "documents", "name", "the result", "text", text);
	AUTO(policy_release) struct policy *policy = NULL;

	return policy_load(source, &policy, error);
}

static int convert(const struct import_request *request, const struct format *format,
                   const struct source *source, json_t **result, struct error *error)
{
	AUTO_JSON json_t *allow = json_object(), *deny = json_object(), *warnings = json_object();
	struct import import = { source, request->subject, allow, deny, warnings, .error = error };

	if (request->subject && !format->has_subjects)
		return fail(error, EINVAL, "the %s format has no roles or jobs; remove --for",
		            format->name);
	format->read(&import);
	if (import.failed)
		return -EINVAL;
	if (!json_object_size(allow))
		import_warn(&import, "this policy allows nothing");

	AUTO_FREE char *text = write_policy(&import, format, request->name);

	if (check_policy(text, error))
		return -EINVAL;
	*result = json_pack("{s:s, s:o, s:o, s:o, s:s}", "format", format->name, "allow",
	                    list_keys(allow), "deny", list_keys(deny), "warnings",
	                    list_keys(warnings), "policy", text);
	return 0;
}

int import_convert(const struct import_request *request, json_t **result, struct error *error)
{
	AUTO(source_clear) struct source source = { .text = request->text };
	const struct format *format = NULL;
	struct error fault;

	if (encoding_clean(request->name, request->text, request->size, error))
		return -EINVAL;
	if (!source.text[strspn(source.text, " \t\n")])
		return fail(error, EINVAL, "%s is empty, so there is nothing to import",
		            request->name);

	const char *syntax = source_parse(&source, &fault) ? fault.text : NULL;
	int status = request->format ? find_named(request->format, &source, syntax, &format, error)
	                             : recognise(&source, syntax, &format, error);

	if (status || convert(request, format, &source, result, error))
		return fail(error, EINVAL, "%s: %s", request->name, error->text);
	return 0;
}

/* harden-runner: the allowed-endpoints of a GitHub workflow. Each job has its own. */
#include <string.h>

#include "import/importer.h"
#include "util/text.h"

#define KEY "allowed-endpoints"

static const struct dialect endpoints = {
	.wildcards = WILDCARDS_LEADING, .ports = true, .name_ports = ":443", .address_ports = ":443"
};

/* Adds the inputs of every step that has endpoints, at any depth, so a fragment will do too. */
static void collect(json_t *node, json_t *steps)
{
	const char *key;
	json_t *child;
	size_t index;

	if (json_object_get(node, KEY)) {
		json_array_append(steps, node);
		return;
	}
	json_array_foreach(node, index, child)
		collect(child, steps);
	json_object_foreach(node, key, child)
		collect(child, steps);
}

static json_t *find_steps(json_t *node)
{
	json_t *steps = json_array();

	collect(node, steps);
	return steps;
}

static bool matches(const struct source *source)
{
	AUTO_JSON json_t *steps = find_steps(source->root);

	return json_array_size(steps);
}

/* Fills each ${{ expression }} with '$', so that no word inside it passes for a host. */
static void mask_expressions(char *text)
{
	for (char *start; (start = strstr(text, "${{"));) {
		char *end = strstr(start, "}}");

		text = end ? end + 2 : start + strlen(start);
		memset(start, '$', text - start);
	}
}

static void read_line(struct import *import, char *line, size_t *count)
{
	for (char *word, *rest; (word = strtok_r(line, " \t", &rest)); line = NULL) {
		AUTO_FREE char *where = xasprintf(KEY "[%zu]", (*count)++);

		if (*word == '#') {
			import_warn(import,
			            "what follows a '#' in " KEY " is left out, which in a '>' "
			            "block includes the lines below; move the comment out of the "
			            "block");
			return;
		}
		if (strchr(word, '$'))
			import_drop(import, where, false,
			            "it is known only when the workflow runs");
		else
			import_entry(import, where, word, &endpoints);
	}
}

static void read_step(struct import *import, const json_t *inputs)
{
	AUTO_FREE char *text = xstrdup(json_text(inputs, KEY) ?: "");
	const json_t *value = json_object_get(inputs, KEY);
	size_t count = 0;

	if (!json_is_string(value) && !json_is_null(value))
		import_fail(import, "'" KEY "' must be a string; write it as a '>' block");
	if (json_says(inputs, "egress-policy", "audit"))
		import_warn(import, "egress-policy is audit, but this policy enforces; to block "
		                    "nothing, add --audit");
	mask_expressions(text);
	for (char *rest = text; rest;)
		read_line(import, strsep(&rest, "\n"), &count);
}

static void read_harden_runner(struct import *import)
{
	json_t *root = import->source->root, *job, *inputs;
	AUTO_JSON json_t *jobs = json_object(), *all = find_steps(root);
	const char *name;
	size_t index;

	json_object_foreach(json_object_get(root, "jobs"), name, job) {
		AUTO_JSON json_t *own = find_steps(job);

		if (json_array_size(own))
			json_object_set(jobs, name, own);
	}

	const json_t *steps = import_choose(import, jobs, "job") ?: all;

	json_array_foreach(steps, index, inputs)
		read_step(import, inputs);
}

const struct format format_harden_runner = {
	.name = "harden-runner",
	.title = "harden-runner",
	.signature = "a step with " KEY,
	.structured = true,
	.has_subjects = true,
	.matches = matches,
	.read = read_harden_runner,
};

/* harden-runner: the allowed-endpoints of a GitHub workflow. Each job has its own. */
#include <fnmatch.h>
#include <string.h>

#include "import/importer.h"
#include "policy/ports.h"
#include "util/text.h"

#define KEY "allowed-endpoints"
#define INTERNAL ".internal" /* harden-runner resolves no name that ends so */

static const struct dialect allowing = { .wildcards = WILDCARDS_ONE, .qualified = true };
static const struct dialect denying = { .deny = true };

/* Both are keyed by a host in a policy's spelling. */
struct endpoints {
	json_t *names;     /* the set of its ports, each as ":PORT" */
	json_t *wildcards; /* its first port */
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

static void keep_endpoint(struct import *import, const char *where, const struct host *host,
                          const char *port, struct endpoints *endpoints)
{
	const char *first = json_text(endpoints->wildcards, host->text);

	if (first && strcmp(first, port) != 0) {
		import_drop(import, where, false,
		            "harden-runner opens only the first port of a wildcard");
		return;
	}
	if (text_ends_with(host->text, INTERNAL)) {
		import_drop(import, where, false, "harden-runner resolves no name under " INTERNAL);
		return;
	}
	import_add(import, host->text, port, &allowing);
	if (host->kind == HOST_PATTERN) {
		if (!strcmp(host->text, "*"))
			import_add(import, "**" INTERNAL, "", &denying);
		json_object_set_new(endpoints->wildcards, host->text, json_string(port));
	} else if (host->kind == HOST_NAME) {
		if (!json_object_get(endpoints->names, host->text))
			json_object_set_new(endpoints->names, host->text, json_object());
		json_object_set_new(json_object_get(endpoints->names, host->text), port,
		                    json_null());
	}
}

static void read_endpoint(struct import *import, const char *where, char *word,
                          struct endpoints *endpoints)
{
	AUTO(hosts_clear) struct hosts hosts = { 0 };
	char *colon = strchr(word, ':');
	const char *end = colon ? colon + 1 : "443";
	__u16 port;

	if (strchr(word, '$')) {
		import_drop(import, where, false, "it is known only when the workflow runs");
	} else if (strpbrk(word, "\t\n")) {
		import_drop(import, where, false,
		            "harden-runner splits only at spaces; write the list as a '>' block, "
		            "with no empty or further indented line");
	} else if (!port_read(&end, &port) || *end) {
		import_drop(import, where, false, "it is not HOST or HOST:PORT");
	} else {
		AUTO_FREE char *host = xstrndup(word, strcspn(word, ":")),
			       *ports = xasprintf(":%u", port);

		if (hosts_read(import, where, host, &allowing, &hosts))
			keep_endpoint(import, where, hosts.items, ports, endpoints);
	}
}

/* harden-runner tries no wildcard on a name that is listed itself. */
static void close_wildcard_ports(struct import *import, const struct endpoints *endpoints)
{
	const char *wildcard, *name;
	json_t *first, *own;

	json_object_foreach(endpoints->wildcards, wildcard, first) {
		const char *port = json_string_value(first);

		json_object_foreach(endpoints->names, name, own) {
			if (json_object_get(own, port) || fnmatch(wildcard, name, 0))
				continue;
			import_warn(import,
			            "%s%s is denied: harden-runner gives a listed name only its "
			            "own ports, and not a wildcard's",
			            name, port);
			import_add(import, name, port, &denying);
		}
	}
}

static void read_step(struct import *import, json_t *inputs)
{
	static const char *const known[] = { KEY, NULL };
	AUTO_FREE char *copy = xstrdup(json_text(inputs, KEY) ?: "");
	AUTO_JSON json_t *names = json_object(), *wildcards = json_object();
	struct endpoints endpoints = { names, wildcards };
	const json_t *value = json_object_get(inputs, KEY);
	char *text = import_trim(copy + strspn(copy, "\n"));
	size_t count = 0;

	if (!json_is_string(value) && !json_is_null(value))
		import_fail(import, "'" KEY "' must be a string; write it as a '>' block");
	if (json_says(inputs, "egress-policy", "audit"))
		import_warn(import, "egress-policy is audit, but this policy enforces; to block "
		                    "nothing, add --audit");
	import_refuse_denials(import, inputs, known);
	mask_expressions(text);
	for (char *word, *rest; (word = strtok_r(text, " ", &rest)); text = NULL) {
		AUTO_FREE char *where = xasprintf(KEY "[%zu]", count++);

		if (strchr(word, '#')) {
			import_warn(import,
			            "%s has a '#', so it and the rest are left out; move the "
			            "comment out of the block",
			            where);
			break;
		}
		read_endpoint(import, where, word, &endpoints);
	}
	close_wildcard_ports(import, &endpoints);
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

	json_array_foreach(steps, index, inputs) {
		if (!json_equal(json_object_get(inputs, KEY),
		                json_object_get(json_array_get(steps, 0), KEY)))
			import_fail(import, "several steps have their own " KEY
			                    ", and to pool them would widen each; import one step");
		read_step(import, inputs);
	}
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

#include "report/learn_kubernetes.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "policy/yaml_writer.h"
#include "report/learn.h"
#include "util/text.h"

#define NAMESPACE_LABEL "io.kubernetes.pod.namespace"
#define MAX_OBJECT_NAME 63

/* The labels that name a workload, best first. */
static const char *const naming[] = { "app.kubernetes.io/name", "app", "k8s-app",
	                              "app.kubernetes.io/instance", "app.kubernetes.io/component" };

static const char *namespace_of(const json_t *event)
{
	return json_text(json_object_get(event, "labels"), NAMESPACE_LABEL);
}

bool event_is_pods(const json_t *event)
{
	return namespace_of(event);
}

void pod_group_add(struct pod_group *group, const json_t *event)
{
	json_t *labels = json_object_get(event, "labels"), *value;
	const char *key;
	void *next;

	if (!event_is_pods(event) || json_says(event, "verdict", "notice"))
		return;
	group->labels = group->labels ?: json_deep_copy(labels);
	if (!json_says(group->labels, NAMESPACE_LABEL, namespace_of(event))) {
		group->other_namespace = group->other_namespace ?: xstrdup(namespace_of(event));
		return;
	}
	json_object_foreach_safe(group->labels, next, key,
	                         value) if (!json_is_string(value) ||
	                                    !json_equal(value, json_object_get(labels, key)))
		json_object_del(group->labels, key);
}

void pod_group_release(struct pod_group *group)
{
	json_decref(group->labels);
	free(group->other_namespace);
}

/* The workload's next pod will have it too. */
static bool is_lasting(const char *key)
{
	static const char *const endings[] = { "-hash",  "controller-uid", "job-name", "/pod-name",
		                               "-index", "-generation",    "version" };

	for (size_t i = 0; i < ARRAY_SIZE(endings); i++)
		if (text_ends_with(key, endings[i]))
			return false;
	return !text_starts_with(key, "io.kubernetes.pod.");
}

static json_t *choose_selector(json_t *labels)
{
	json_t *selector = json_object(), *value;
	const char *key;

	for (size_t i = 0; i < ARRAY_SIZE(naming); i++)
		if ((value = json_object_get(labels, naming[i])))
			json_object_set(selector, naming[i], value);
	if (json_object_size(selector))
		return selector;
	json_object_foreach(labels, key, value)
		if (is_lasting(key))
			json_object_set(selector, key, value);
	return selector;
}

/* An object's name allows fewer characters than a label's value. */
static char *choose_name(json_t *selector)
{
	const char *value = json_string_value(json_object_iter_value(json_object_iter(selector)));
	AUTO_FREE char *name = xstrndup(value ?: "", strnlen(value ?: "", MAX_OBJECT_NAME));

	for (char *at = name; *at; at++)
		*at = isascii(*at) && isalnum(*at) ? tolower(*at) : '-';
	return !*name || *name == '-' || text_ends_with(name, "-") ? xstrdup("learned")
	                                                           : TAKE(name);
}

/* Always in quotes: to YAML, a value such as 1.5 is a number. */
static void print_string(const char *before, const char *text, const char *after, FILE *out)
{
	AUTO_FREE char *scalar = yaml_scalar(text);
	const char *quote = *scalar == '"' ? "" : "\"";

	fprintf(out, "%s%s%s%s%s", before, quote, scalar, quote, after);
}

static void print_selector(json_t *selector, FILE *out)
{
	const json_t *value;
	const char *key;

	if (!json_object_size(selector)) {
		fputs("  # No lasting label is common to the pods. This selects the whole "
		      "namespace.\n"
		      "  podSelector: {}\n",
		      out);
		return;
	}
	fputs("  podSelector:\n    matchLabels:\n", out);
	json_object_foreach(selector, key, value) {
		print_string("      ", key, ": ", out);
		print_string("", json_string_value(value), "\n", out);
	}
}

int proposal_print_kubernetes(const json_t *proposal, const struct pod_group *group, FILE *out,
                              struct error *error)
{
	const char *namespace = json_text(group->labels, NAMESPACE_LABEL);
	AUTO_JSON json_t *selector = choose_selector(group->labels);
	AUTO_FREE char *name = choose_name(selector), *spec = NULL;
	size_t size;

	if (group->other_namespace)
		return fail(error, EINVAL,
		            "the events are from several namespaces, such as %s and %s; choose one "
		            "with --label " NAMESPACE_LABEL "=NAME",
		            namespace, group->other_namespace);

	FILE *memory = open_memstream(&spec, &size);

	if (memory)
		proposal_print(proposal, memory);
	if (!memory || fclose(memory))
		return fail(error, ENOMEM, "there is no memory for the policy");
	fputs("apiVersion: postern.internal/v1alpha1\nkind: EgressPolicy\nmetadata:\n", out);
	print_string("  name: ", name, "\n", out);
	if (namespace)
		print_string("  namespace: ", namespace, "\n", out);
	fputs("spec:\n", out);
	print_selector(selector, out);
	for (char *rest = spec, *line; (line = strsep(&rest, "\n")) && rest;)
		fprintf(out, "%s%s\n", *line ? "  " : "", line);
	return 0;
}

#include "kubernetes/resources.h"

#include <string.h>

#include "kubernetes/object.h"
#include "kubernetes/pod_object.h"
#include "kubernetes/policy_spec.h"
#include "kubernetes/selector.h"
#include "policy/policy.h"
#include "util/table.h"
#include "util/text.h"

#define MAX_POOL_BYTES (1 << 20) /* of one pod's documents */
#define MAX_POOLS 256

struct resource {
	char *key, *namespace;   /* which is "" for a cluster policy */
	struct policy_spec good; /* the last that loaded; it has no document if none has */
	double good_generation;
	struct policy_spec bad; /* the current one, if that does not load */
};

struct resources {
	struct table policies; /* struct resource, by key */
	json_t *pools;         /* what pool() gave, by the names of the specs */
};

struct match {
	const struct resource *resource;
	const struct policy_spec *spec;
};

struct resources *resources_new(void)
{
	struct resources *resources = xalloc(sizeof(*resources));

	resources->pools = json_object();
	return resources;
}

static void resource_free(void *context)
{
	struct resource *resource = context;

	if (!resource)
		return;
	policy_spec_clear(&resource->good);
	policy_spec_clear(&resource->bad);
	free(resource->key);
	free(resource->namespace);
	free(resource);
}

void resources_free(struct resources *resources)
{
	table_clear(&resources->policies, resource_free);
	json_decref(resources->pools);
	free(resources);
}

static void set_good(struct resource *resource, const struct policy_spec *spec, double generation)
{
	policy_spec_clear(&resource->good);
	resource->good = *spec;
	resource->good_generation = generation;
}

/* The status has the last good spec for an agent that was not there to see it. */
static void recall_good(struct resource *resource, const json_t *policy)
{
	double generation = json_number_value(object_at(policy, "status.lastGoodGeneration"));
	const char *text = object_text(policy, "status.lastGoodSpec");
	struct policy_spec spec;

	if (!*text || generation <= resource->good_generation)
		return;
	if (policy_spec_read(resource->key, text, &spec, &(struct error){ "" }))
		policy_spec_clear(&spec);
	else
		set_good(resource, &spec, generation);
}

static bool differs(const json_t *before, const json_t *after, const char *path)
{
	return strcmp(object_text(before, path), object_text(after, path));
}

bool resources_update(struct resources *resources, const json_t *before, const json_t *after)
{
	AUTO_FREE char *key = object_key(after ?: before);
	struct resource *resource = table_get(&resources->policies, key, strlen(key));
	struct policy_spec spec;

	if (after && resource && !differs(before, after, "spec") &&
	    !(resource->bad.document && differs(before, after, "status.lastGoodSpec")))
		return false;
	json_object_clear(resources->pools);
	if (!after) {
		resource_free(table_remove(&resources->policies, key, strlen(key)));
		return true;
	}
	if (!resource) {
		resource = xalloc(sizeof(*resource));
		resource->key = xstrdup(key);
		resource->namespace = xstrdup(object_text(after, "metadata.namespace"));
		table_put(&resources->policies, key, strlen(key), resource);
	}
	policy_spec_clear(&resource->bad);
	if (policy_spec_read(key, object_text(after, "spec"), &spec, &(struct error){ "" })) {
		resource->bad = spec;
		recall_good(resource, after);
	} else {
		set_good(resource, &spec,
		         json_number_value(object_at(after, "metadata.generation")));
	}
	return true;
}

static bool selects(const struct policy_spec *spec, const json_t *pod, const json_t *namespace)
{
	return spec->document &&
	       selector_matches(spec->namespace_selector,
	                        object_at(namespace, "metadata.labels")) &&
	       selector_matches(spec->pod_selector, object_at(pod, "metadata.labels"));
}

/* A pod that only the bad spec selects was meant to be guarded too. */
static const struct policy_spec *spec_for(const struct resource *resource, const json_t *pod,
                                          const json_t *namespace)
{
	if (selects(&resource->good, pod, namespace))
		return &resource->good;
	return selects(&resource->bad, pod, namespace) ? &resource->bad : NULL;
}

/* Cluster policies come first, so that a rule that both kinds have is known as theirs. */
static int compare_matches(const void *one, const void *other)
{
	const struct resource *a = ((const struct match *)one)->resource;
	const struct resource *b = ((const struct match *)other)->resource;

	return strcmp(a->namespace, b->namespace) ?: strcmp(a->key, b->key);
}

/* NULL if it is too large. With `reduced`, a namespace's policies only restrict. */
static json_t *make_source(const struct match *matches, size_t count, bool reduced,
                           struct error *error)
{
	AUTO_JSON json_t *documents = json_array();
	bool audit = true;
	size_t bytes = 0;

	for (size_t i = 0; i < count; i++) {
		const struct policy_spec *spec = matches[i].spec;
		bool whole = !reduced || !*matches[i].resource->namespace;
		json_t *document = whole ? spec->document : spec->restrictions;

		json_array_append(documents, document);
		bytes += json_string_length(json_object_get(document, "text"));
		audit &= spec->audit;
	}
	if (bytes > MAX_POOL_BYTES) {
		error_format(error, 0, "they are larger than %d KiB", MAX_POOL_BYTES >> 10);
		return NULL;
	}
	return json_pack("{sO sb}", "documents", documents, "audit", audit);
}

/* NULL if it does not load. */
static json_t *try_source(const struct match *matches, size_t count, bool reduced,
                          struct error *error)
{
	AUTO(policy_release) struct policy *policy = NULL;
	AUTO_JSON json_t *source = make_source(matches, count, reduced, error);

	return !source || policy_load(source, &policy, error) ? NULL : TAKE(source);
}

/* Specs that load alone may pass a limit together. The pod cannot then stay as it is: a namespace
 * could hold off a cluster policy's new denial that way. */
static json_t *pool(const struct match *matches, size_t count)
{
	struct error error;
	json_t *source = try_source(matches, count, false, &error);

	if (source)
		return json_pack("{so so*}", "source", source, "reduced",
		                 make_source(matches, count, true, &error));
	source = try_source(matches, count, true, &(struct error){ "" });

	AUTO_FREE char *problem = xasprintf(
		"its policies do not load together, so %s: %s",
		source ? "only the cluster's allow anything" : "nothing is allowed", error.text);

	if (!source)
		source = json_pack("{s[{ss ss}] sb}", "documents", "name", "closed", "text",
		                   "allow: []\ninbound: deny\n", "audit", false);
	return json_pack("{so so}", "source", source, "problem", text_json(problem));
}

static const json_t *find_pool(struct resources *resources, const struct match *matches,
                               size_t count)
{
	AUTO_FREE char *name = xalloc(count * sizeof("0x0123456789abcdef") + 1);
	char *end = name;

	/* The addresses last as long as the pools do. */
	for (size_t i = 0; i < count; i++)
		end += sprintf(end, "%p ", (const void *)matches[i].spec);
	if (!json_object_get(resources->pools, name)) {
		if (json_object_size(resources->pools) == MAX_POOLS)
			json_object_clear(resources->pools);
		json_object_set_new(resources->pools, name, pool(matches, count));
	}
	return json_object_get(resources->pools, name);
}

void resources_judge(struct resources *resources, const json_t *pod, const json_t *namespace,
                     struct ruling *ruling)
{
	const char *home = object_text(pod, "metadata.namespace");
	AUTO_FREE struct match *matches = NULL;
	const struct resource *resource;
	size_t count = 0;

	*ruling = (struct ruling){ 0 };
	table_foreach(&resources->policies, resource) {
		bool in_scope = !*resource->namespace || !strcmp(resource->namespace, home);
		const struct policy_spec *spec =
			in_scope ? spec_for(resource, pod, namespace) : NULL;

		if (spec)
			*APPEND(matches, count) = (struct match){ resource, spec };
	}
	if (!count)
		return;
	qsort(matches, count, sizeof(*matches), compare_matches);

	const json_t *pooled = find_pool(resources, matches, count);
	const char *problem = json_text(pooled, "problem");

	*ruling = (struct ruling){ .selected = true,
		                   .lockdown = pod_object_is_locked_down(pod),
		                   .source = json_incref(json_object_get(pooled, "source")),
		                   .reduced = json_incref(json_object_get(pooled, "reduced")),
		                   .policies = json_array(),
		                   .unguardable = pod_object_escape(pod),
		                   .problem = problem ? xstrdup(problem) : NULL };
	for (size_t i = 0; i < count; i++)
		json_array_append_new(ruling->policies, json_string(matches[i].resource->key));
}

void ruling_clear(struct ruling *ruling)
{
	json_decref(ruling->source);
	json_decref(ruling->reduced);
	json_decref(ruling->policies);
	free(ruling->problem);
	*ruling = (struct ruling){ 0 };
}

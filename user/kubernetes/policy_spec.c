#include "kubernetes/policy_spec.h"

#include <errno.h>
#include <string.h>

#include "kubernetes/object.h"
#include "kubernetes/selector.h"
#include "policy/policy.h"
#include "util/text.h"

#define TOO_LARGE "tooLarge"

/* Nothing else reaches the loader, which runs as root on the node. */
static const char *const copied[] = { "use",      "allow",   "deny",
	                              "max_sent", "inbound", "dns.trusted_ranges",
	                              NULL };
static const char *const restricting[] = { "deny", "max_sent", "inbound", NULL };

/* A document's text has a line for each entry, so that a message can name the entry. */
struct draft {
	FILE *out;
	json_t *places; /* where in the spec each line comes from */
};

static void write_value(FILE *out, const json_t *value)
{
	if (json_is_real(value))
		fprintf(out, "%.19g", json_real_value(value));
	else
		json_dumpf(value, out, JSON_ENCODE_ANY | JSON_SORT_KEYS);
}

static void write_key(struct draft *draft, const char *key, const json_t *value)
{
	const json_t *item;
	size_t index;

	json_array_append_new(draft->places, json_sprintf("spec.%s", key));
	fprintf(draft->out, "%s:", key);
	if (!json_array_size(value)) {
		fputc(' ', draft->out);
		write_value(draft->out, value);
	}
	json_array_foreach(value, index, item) {
		json_array_append_new(draft->places, json_sprintf("spec.%s[%zu]", key, index));
		fputs("\n- ", draft->out);
		write_value(draft->out, item);
	}
	fputc('\n', draft->out);
}

/* `places` may be NULL. */
static json_t *make_document(const char *name, json_t *keys, json_t *places)
{
	AUTO_FREE char *text = NULL;
	size_t size;
	struct draft draft = { open_memstream(&text, &size), places };
	const char *key;
	json_t *value;

	if (!draft.out)
		abort();
	json_object_foreach(keys, key, value)
		write_key(&draft, key, value);
	if (!json_object_size(keys))
		fputs("allow: []\n", draft.out);
	if (fclose(draft.out))
		abort();
	return json_pack("{ss ss}", "name", name, "text", text);
}

static int load_alone(json_t *document, struct error *error)
{
	AUTO_JSON json_t *source = json_pack("{s[O]}", "documents", document);
	AUTO(policy_release) struct policy *policy = NULL;

	return policy_load(source, &policy, error);
}

/* Turns "NAME:LINE:COLUMN: " into the place in the spec. */
static int name_place(const char *name, const json_t *places, struct error *error)
{
	char *end = error->text + strlen(name);

	if (!text_starts_with(error->text, name) || *end != ':')
		return -EINVAL;

	const char *place =
		json_string_value(json_array_get(places, strtoul(end + 1, &end, 10) - 1));
	const char *message = strchr(end, ' ');

	return place && message ? fail(error, EINVAL, "%s:%s", place, message) : -EINVAL;
}

static bool is_among(const char *key, const char *const *keys)
{
	while (*keys && strcmp(key, *keys) != 0)
		keys++;
	return *keys;
}

static int check_keys(json_t *json, bool cluster, struct error *error)
{
	static const char *const known[] = { "podSelector", "version", "mode", "use",
		                             "allow",       "deny",    "dns",  "max_sent",
		                             "inbound",     "expires", NULL };
	const json_t *dns = json_object_get(json, "dns"), *value;
	const char *key;

	if (!json_is_object(json))
		return fail(error, EINVAL, "the policy needs a 'spec'");
	if (json_object_get(json, TOO_LARGE))
		return fail(error, EINVAL, "the spec is larger than %d KiB; split the policy",
		            POLICY_SPEC_MAX_BYTES >> 10);
	json_object_foreach(json, key, value)
		if (!is_among(key, known) && (!cluster || strcmp(key, "namespaceSelector") != 0))
			return fail(error, EINVAL,
			            "spec.%.100s is not a key of this kind; remove it", key);
	if (dns && (!json_is_object(dns) ||
	            json_object_size(dns) != !!json_object_get(dns, "trusted_ranges")))
		return fail(error, EINVAL,
		            "spec.dns may have only trusted_ranges, since a pod keeps its own "
		            "resolver");
	return 0;
}

static int check_presets(const json_t *use, struct error *error)
{
	const json_t *item;
	size_t index;

	if (use && !json_is_array(use))
		return fail(error, EINVAL, "spec.use is a list of presets, such as [python]");
	json_array_foreach(use, index, item) {
		const char *name = json_string_value(item) ?: "";

		if (!*name || name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-")])
			return fail(
				error, EINVAL,
				"spec.use[%zu] must name a preset, such as python, and not a file",
				index);
	}
	return 0;
}

/* The loader would take null or true for a host's name. */
static int check_entries(const json_t *json, const char *key, struct error *error)
{
	const json_t *entry;
	size_t index;

	json_array_foreach(json_object_get(json, key), index, entry)
		if (!json_is_string(entry) && !json_is_object(entry))
			return fail(error, EINVAL,
			            "spec.%s[%zu] must be a string, or an object with 'to'", key,
			            index);
	return 0;
}

static int check_settings(const json_t *json, struct error *error)
{
	const json_t *version = json_object_get(json, "version");

	if (version && json_number_value(version) != 1)
		return fail(error, EINVAL, "spec.version must be 1");
	if (json_object_get(json, "mode") && !json_says(json, "mode", "enforce") &&
	    !json_says(json, "mode", "audit"))
		return fail(error, EINVAL, "spec.mode must be enforce or audit");
	if (check_entries(json, "allow", error) || check_entries(json, "deny", error))
		return -EINVAL;
	return check_presets(json_object_get(json, "use"), error);
}

static int read_whole(const char *name, json_t *json, bool cluster, struct policy_spec *spec,
                      struct error *error)
{
	if (check_keys(json, cluster, error) || check_settings(json, error) ||
	    selector_check(spec->pod_selector, "podSelector", error) ||
	    selector_check(spec->namespace_selector, "namespaceSelector", error))
		return -EINVAL;

	AUTO_JSON json_t *keys = object_pick(json, copied);
	AUTO_JSON json_t *places = json_array();
	AUTO_JSON json_t *document = make_document(name, keys, places);

	if (json_object_get(json, "expires"))
		json_object_set(document, "expires", json_object_get(json, "expires"));
	if (load_alone(document, error))
		return name_place(name, places, error);
	spec->document = TAKE(document);
	spec->audit = json_says(json, "mode", "audit");
	return 0;
}

static bool loads(const char *key, json_t *value)
{
	AUTO_JSON json_t *keys = json_pack("{sO}", key, value);
	AUTO_JSON json_t *document = make_document("spec", keys, NULL);

	return !load_alone(document, &(struct error){ "" });
}

static void drop_what_fails(json_t *keys)
{
	json_t *denials = json_object_get(keys, "deny"), *value;
	const char *key;
	void *next;

	for (size_t i = json_array_size(denials); i--;) {
		AUTO_JSON json_t *alone = json_pack("[O]", json_array_get(denials, i));

		if (!loads("deny", alone))
			json_array_remove(denials, i);
	}
	json_object_foreach_safe(keys, next, key,
	                         value) if (!(value == denials && json_is_array(value)) &&
	                                    !loads(key, value)) json_object_del(keys, key);
}

int policy_spec_read(const char *key, const char *text, struct policy_spec *spec,
                     struct error *error)
{
	bool cluster = !strchr(key, '/');
	AUTO_FREE char *name = xasprintf("%sEgressPolicy/%s", cluster ? "Cluster" : "", key);
	AUTO_JSON json_t *json = json_loads(text, JSON_DECODE_INT_AS_REAL, NULL);
	AUTO_JSON json_t *keys = object_pick(json, restricting);

	*spec = (struct policy_spec){ .pod_selector =
		                              json_incref(json_object_get(json, "podSelector")) };
	if (cluster)
		spec->namespace_selector = json_incref(json_object_get(json, "namespaceSelector"));

	int result = read_whole(name, json, cluster, spec, error);

	if (result)
		drop_what_fails(keys);
	spec->restrictions = make_document(name, keys, NULL);
	if (result)
		spec->document = json_incref(spec->restrictions);
	return result;
}

json_t *policy_spec_to_text(const json_t *spec)
{
	static const char *const selectors[] = { "podSelector", "namespaceSelector", NULL };
	AUTO_FREE char *text = json_dumps(spec, JSON_COMPACT | JSON_SORT_KEYS);

	if (text && strlen(text) > POLICY_SPEC_MAX_BYTES) {
		AUTO_JSON json_t *stub = object_pick(spec, selectors);

		json_object_set_new(stub, TOO_LARGE, json_true());
		free(text);
		text = json_dumps(stub, JSON_COMPACT | JSON_SORT_KEYS);
	}
	return json_string(text ?: "");
}

void policy_spec_clear(struct policy_spec *spec)
{
	json_decref(spec->pod_selector);
	json_decref(spec->namespace_selector);
	json_decref(spec->document);
	json_decref(spec->restrictions);
	*spec = (struct policy_spec){ 0 };
}

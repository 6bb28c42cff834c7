#include "kubernetes/unguarded.h"

#include "kubernetes/object.h"
#include "kubernetes/policy_object.h"
#include "util/text.h"

static bool is_selected_by(const json_t *pod, const json_t *policy_key)
{
	const json_t *key;
	size_t index;

	json_array_foreach(json_object_get(pod, "policies"), index, key)
		if (json_equal(key, policy_key))
			return true;
	return false;
}

json_t *unguarded_patch(const json_t *policy, const char *node, json_t *pods)
{
	AUTO_FREE char *name = object_key(policy);
	AUTO_JSON json_t *policy_key = json_string(name);
	AUTO_JSON json_t *patch = json_object();
	json_t *entries = object_at(policy, "status.unguarded"), *value;
	size_t count = json_object_size(entries);
	const char *key;

	json_object_foreach(entries, key, value) {
		if (!json_says(value, "node", node) ||
		    is_selected_by(json_object_get(pods, key), policy_key))
			continue;
		json_object_set_new(patch, key, json_null());
		count--;
	}
	json_object_foreach(pods, key, value) {
		const json_t *entry = json_object_get(entries, key);
		const char *reason = json_text(value, "reason");

		if (!is_selected_by(value, policy_key))
			continue;
		/* A pod may come back on another node. The first node then removes its entry. */
		if (entry ? !json_says(entry, "node", node) || json_says(entry, "reason", reason)
		          : count >= POLICY_MAX_UNGUARDED)
			continue;
		json_object_set_new(patch, key,
		                    json_pack("{ss ss}", "node", node, "reason", reason));
		count += !entry;
	}
	return json_object_size(patch) ? json_pack("{sO}", "unguarded", patch) : NULL;
}

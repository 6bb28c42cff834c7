/* Tells whether a request for a named sandbox repeats the one that made it. */
#include <errno.h>
#include <string.h>

#include "sandbox/targets/targets.h"
#include "util/cgroup.h"
#include "util/text.h"

static json_t *digest_of(const json_t *value)
{
	AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS | JSON_ENCODE_ANY);

	if (!text)
		abort();
	return json_sprintf("%016llx", (__u64)hash_stable(text, strlen(text)));
}

static bool says_nothing(const json_t *value)
{
	return json_is_false(value) || (json_is_object(value) && !json_object_size(value));
}

json_t *sandbox_digest_request(json_t *request)
{
	json_t *digests = json_object(), *value;
	const char *key;

	json_object_foreach(request, key, value)
		if (!says_nothing(value) && strcmp(key, "secrets") != 0 && strcmp(key, "keep") != 0)
			json_object_set_new(digests, key, digest_of(value));
	return digests;
}

static const char *key_not_in(json_t *digests, const json_t *others)
{
	const json_t *digest;
	const char *key;

	json_object_foreach(digests, key, digest)
		if (!json_equal(digest, json_object_get(others, key)))
			return key;
	return NULL;
}

/* 1, 0 or a negative errno. A new cgroup or device under the old name does not count. */
static int keeps_all_targets(const struct sandbox *sandbox)
{
	int result = 1;

	for (size_t i = 0; result > 0 && i < sandbox->cgroup_count; i++)
		result = cgroup_has_id(sandbox->cgroups[i].path, sandbox->cgroups[i].id);
	for (size_t i = 0; result > 0 && i < sandbox->link_count; i++)
		if (!sandbox->links[i].found)
			result = kernel_of(sandbox)->link_hooks_exist(&sandbox->links[i].hooks);
	return result;
}

/* The process may have moved, or its pid may be another's by now. One that is gone does no harm. */
static int check_process(const struct sandbox *sandbox, pid_t pid, struct error *error)
{
	AUTO_FREE char *path = NULL;
	int result = cgroup_of_process(pid, &path, error);

	if (result)
		return result == -ESRCH ? 0 : result;
	for (size_t i = 0; i < sandbox->cgroup_count; i++)
		if (cgroup_encloses(sandbox->cgroups[i].path, path))
			return 0;
	return fail(error, EEXIST,
	            "the sandbox '%s' does not guard process %d, which is in %s now; delete the "
	            "sandbox, and ask again",
	            sandbox->subject.name, pid, path);
}

static int check_targets(const struct sandbox *sandbox, const json_t *targets, struct error *error)
{
	int kept = keeps_all_targets(sandbox), result = 0;

	if (kept < 0)
		return fail(error, -kept, "cannot look up the targets of '%s': %m",
		            sandbox->subject.name);
	if (!kept)
		return fail(
			error, EEXIST,
			"the sandbox '%s' has lost one of its targets, and does not guard a new "
			"one in its place; delete the sandbox, and ask again",
			sandbox->subject.name);
	for (size_t i = 0; !result && i < json_array_size(targets); i++) {
		const json_t *pid = json_object_get(json_array_get(targets, i), "pid");

		if (json_integer_value(pid) > 0)
			result = check_process(sandbox, (pid_t)json_integer_value(pid), error);
	}
	return result;
}

int sandbox_check_repeat(const struct sandbox *sandbox, const struct sandbox_spec *spec,
                         struct error *error)
{
	const char *name = spec->name;
	bool abandoned = !sandbox->runner.pid && targets_remain(sandbox) == 0;

	if (abandoned || sandbox->ending)
		return fail(error, abandoned ? ESTALE : EEXIST,
		            "the sandbox '%s' is ending; ask again in a moment", name);
	if (!sandbox->digests)
		return fail(
			error, EEXIST,
			"there is a sandbox '%s' already, which no PUT made; delete it, or choose "
			"another name",
			name);

	const char *key = key_not_in(spec->digests, sandbox->digests)
	                          ?: key_not_in(sandbox->digests, spec->digests);

	if (key)
		return fail(error, EEXIST,
		            "there is a sandbox '%s' already, and its request differed in \"%s\"; "
		            "reload or delete it, or choose another name",
		            name, key);
	return check_targets(sandbox, spec->targets, error);
}

#include "sandbox/record.h"

#include <errno.h>

#include "sandbox/store.h"
#include "util/text.h"

int record_write(const struct sandbox *sandbox, const json_t *source, __u32 epoch,
                 struct error *error)
{
	json_t *cgroups = json_array();

	for (size_t i = 0; i < sandbox->cgroup_count; i++)
		json_array_append_new(cgroups,
		                      json_pack("{s:s, s:I}", "path", sandbox->cgroups[i].path,
		                                "id", (json_int_t)sandbox->cgroups[i].id));
	if (json_array_size(cgroups) != sandbox->cgroup_count) {
		json_decref(cgroups);
		return fail(error, EINVAL, "the cgroup's path is not UTF-8 text; rename it");
	}

	AUTO_FREE char *text = store_encode(json_pack(
		"{s:s, s:O*, s:O, s:O, s:o, s:b, s:b, s:i, s:I}", "name", sandbox->subject.name,
		"labels", sandbox->subject.labels, "source", source, "attach",
		sandbox->attach_event, "cgroups", cgroups, "watch", sandbox->watched, "partial",
		sandbox->partial, "runner", sandbox->runner.pid, "runner_started",
		(json_int_t)sandbox->runner.started));

	return store_write(STORE_SANDBOX, sandbox->subject.id, epoch, text, error);
}

static __u64 number(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

int record_read(__u32 index, struct sandbox **out, struct error *error)
{
	const struct slot *slot = kernel_slot(index);
	AUTO_JSON json_t *record = NULL;
	int result =
		store_read(STORE_SANDBOX, slot->sandbox, WORD_EPOCH(slot->word), &record, error);
	const json_t *cgroup;
	size_t i;

	if (result)
		return result;

	struct sandbox *sandbox = sandbox_in_slot(index, json_text(record, "name"));

	sandbox->subject.labels = json_incref(json_object_get(record, "labels"));
	sandbox->source = json_incref(json_object_get(record, "source")) ?: json_object();
	sandbox->attach_event = json_incref(json_object_get(record, "attach")) ?: json_object();
	sandbox->watched = json_is_true(json_object_get(record, "watch"));
	sandbox->partial = json_is_true(json_object_get(record, "partial"));
	sandbox->runner.pid = number(record, "runner");
	sandbox->runner.started = number(record, "runner_started");
	json_array_foreach(json_object_get(record, "cgroups"), i, cgroup)
		*APPEND(sandbox->cgroups, sandbox->cgroup_count) =
			(struct cgroup_target){ xstrdup(json_text(cgroup, "path") ?: ""),
			                        number(cgroup, "id") };
	*out = sandbox;
	return 0;
}

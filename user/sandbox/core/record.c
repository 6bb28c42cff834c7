#include "sandbox/core/record.h"

#include <errno.h>

#include "sandbox/tables/store.h"
#include "util/text.h"

static json_t *links_to_json(const struct sandbox *sandbox)
{
	json_t *links = json_array();

	for (size_t i = 0; i < sandbox->link_count; i++) {
		const struct link_target *link = &sandbox->links[i];

		json_array_append_new(
			links, json_pack("{s:I, s:o, s:i, s:b, s:b, s:I, s:I, s:s*, s:I, s:I, s:b, "
		                         "s:b, s:b}",
		                         "id", (json_int_t)link->id, "name", text_json(link->name),
		                         "index", link->index, "tap", link->tap, "found",
		                         link->found, "cookie", (json_int_t)link->cookie, "inode",
		                         (json_int_t)link->inode, "netns", link->path, "from_guest",
		                         (json_int_t)link->hooks.stubs[FROM_GUEST], "to_guest",
		                         (json_int_t)link->hooks.stubs[TO_GUEST], "own_qdisc",
		                         link->hooks.own_qdisc, "one_way", link->hooks.one_way,
		                         "preexisting", link->preexisting));
	}
	return links;
}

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

	AUTO_JSON json_t *record = json_pack(
		"{s:s, s:O*, s:O, s:O, s:o, s:o, s:O*, s:b, s:b, s:i, s:I, s:O*, s:O*, s:O*}",
		"name", sandbox->subject.name, "labels", sandbox->subject.labels, "source", source,
		"attach", sandbox->attach_event, "cgroups", cgroups, "links",
		links_to_json(sandbox), "engine", sandbox->engine, "watch", sandbox->watched,
		"partial", sandbox->partial, "runner", sandbox->runner.pid, "runner_started",
		(json_int_t)sandbox->runner.started, "command", sandbox->command, "user",
		sandbox->user, "guard", sandbox->guard);

	json_object_set_new(record, "had_gap", json_boolean(sandbox->subject.had_gap));
	if (sandbox->digests)
		json_object_set(record, "digests", sandbox->digests);
	if (sandbox->keep)
		json_object_set(record, "keep", sandbox->keep);
	if (sandbox->job)
		json_object_set(record, "job", sandbox->job);
	if (sandbox->read_as)
		json_object_set(record, "read_as", sandbox->read_as);
	if (sandbox->secrets_version)
		json_object_set_new(record, "secrets_version",
		                    json_integer(sandbox->secrets_version));

	AUTO_FREE char *text = json_dumps(record, JSON_COMPACT);

	return store_write(&sandbox->manager->tables, STORE_SANDBOX, sandbox->subject.id, epoch,
	                   text, error);
}

static __u64 number(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

static bool flag(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

static struct link_target link_from_json(const json_t *json)
{
	const char *path = json_text(json, "netns");
	struct link_target link = {
		.id = number(json, "id"),
		.index = number(json, "index"),
		.tap = flag(json, "tap"),
		.preexisting = flag(json, "preexisting"),
		.found = flag(json, "found"),
		.cookie = number(json, "cookie"),
		.inode = number(json, "inode"),
		.path = path ? xstrdup(path) : NULL,
		.hooks = { .stubs = { number(json, "from_guest"), number(json, "to_guest") },
		           .fds = { -1, -1 },
		           .own_qdisc = flag(json, "own_qdisc"),
		           .one_way = flag(json, "one_way") },
	};

	snprintf(link.name, sizeof(link.name), "%s", json_text(json, "name") ?: "");
	return link;
}

int record_read(struct sandbox_manager *manager, __u32 index, struct sandbox **out,
                struct error *error)
{
	const struct slot *slot = manager->kernel->slot(index);
	AUTO_JSON json_t *record = NULL;
	int result = store_read(&manager->tables, STORE_SANDBOX, slot->sandbox,
	                        WORD_EPOCH(slot->word), &record, error);
	const json_t *cgroup, *link;
	size_t i;

	if (result)
		return result;

	struct sandbox *sandbox = registry_add_existing(manager, index, json_text(record, "name"));

	sandbox->subject.labels = json_incref(json_object_get(record, "labels"));
	sandbox->source = json_incref(json_object_get(record, "source")) ?: json_object();
	sandbox->attach_event = json_incref(json_object_get(record, "attach")) ?: json_object();
	sandbox->guard = json_incref(json_object_get(record, "guard"));
	sandbox->watched = flag(record, "watch");
	sandbox->partial = flag(record, "partial");
	/* Release 0.1.0 stored only "partial". */
	sandbox->subject.had_gap =
		json_object_get(record, "had_gap") ? flag(record, "had_gap") : sandbox->partial;
	sandbox->engine = json_incref(json_object_get(record, "engine"));
	sandbox->keep = json_incref(json_object_get(record, "keep"));
	sandbox->job = json_incref(json_object_get(record, "job"));
	sandbox->command = json_incref(json_object_get(record, "command"));
	sandbox->user = json_incref(json_object_get(record, "user"));
	sandbox->digests = json_incref(json_object_get(record, "digests"));
	sandbox->read_as = json_incref(json_object_get(record, "read_as"));
	sandbox->secrets_version = number(record, "secrets_version");
	sandbox->runner.pid = number(record, "runner");
	sandbox->runner.started = number(record, "runner_started");
	json_array_foreach(json_object_get(record, "cgroups"), i, cgroup)
		*APPEND(sandbox->cgroups, sandbox->cgroup_count) =
			(struct cgroup_target){ .path = xstrdup(json_text(cgroup, "path") ?: ""),
			                        .id = number(cgroup, "id") };
	json_array_foreach(json_object_get(record, "links"), i, link)
		*APPEND(sandbox->links, sandbox->link_count) = link_from_json(link);
	*out = sandbox;
	return 0;
}

#include "sandbox/keep.h"

#include "sandbox/audit/event_builder.h"
#include "util/kept.h"
#include "util/text.h"
#include "util/worker.h"

static const char *folder_at(const struct sandbox *sandbox, size_t index)
{
	return json_string_value(json_array_get(sandbox->keep, index));
}

int keep_has_lockdown(const struct sandbox *sandbox, struct error *error)
{
	int result = 0;

	for (size_t i = 0; !result && folder_at(sandbox, i); i++)
		result = kept_has_lockdown(folder_at(sandbox, i), error);
	return result;
}

/* On the slow thread, so that a busy disk delays neither the next lockdown nor a compile. */
static bool sync_folder(void *folder, bool quick)
{
	if (!quick)
		kept_sync(folder);
	return !quick;
}

static void warn(const struct sandbox *sandbox, const struct error *error, json_t *report)
{
	AUTO_FREE char *text = xasprintf("this change will not outlast the container's restart: "
	                                 "%s; mend that, and repeat it",
	                                 error->text);

	sandbox_notice(sandbox, "keep-failed", NULL, "%s", text);
	if (!json_object_get(report, "warnings"))
		json_object_set_new(report, "warnings", json_array());
	json_array_append_new(json_object_get(report, "warnings"), text_json(text));
}

void keep_lockdown(const struct sandbox *sandbox, bool on, json_t *report)
{
	const char *folder;
	struct error error;

	for (size_t i = 0; (folder = folder_at(sandbox, i)); i++)
		if (on ? kept_write_lockdown(folder, &error)
		       : kept_remove(folder, KEPT_LOCKDOWN, &error))
			warn(sandbox, &error, report);
		else
			worker_submit(sync_folder, free, xstrdup(folder));
}

/* Once a reload has replaced the whole source, the runtime's own flags stay replaced. */
static int write_policy(const struct sandbox *sandbox, const char *folder, bool whole,
                        struct error *error)
{
	AUTO_JSON json_t *earlier = NULL;
	int result = whole ? 0 : kept_read_policy(folder, &earlier, error);

	if (result)
		return result;
	whole |= json_is_true(json_object_get(earlier, "whole"));

	json_t *source = whole ? json_incref(sandbox->source)
	                       : json_pack("{s:O*, s:O*}", "files",
	                                   json_object_get(sandbox->source, "files"), "documents",
	                                   json_object_get(sandbox->source, "documents"));
	AUTO_JSON json_t *policy = json_pack("{s:o, s:b, s:O*}", "source", source, "whole", whole,
	                                     "read_as", sandbox->read_as);

	return kept_write_policy(folder, policy, error);
}

void keep_policy(const struct sandbox *sandbox, bool whole, json_t *report)
{
	const char *folder;
	struct error error;

	for (size_t i = 0; (folder = folder_at(sandbox, i)); i++)
		if (write_policy(sandbox, folder, whole, &error))
			warn(sandbox, &error, report);
		else
			worker_submit(sync_folder, free, xstrdup(folder));
}

/* Every change goes to all the folders, so the first stands for the rest. */
void keep_add_status(const struct sandbox *sandbox, json_t *status)
{
	json_t *kept = NULL;
	struct error error;

	if (!folder_at(sandbox, 0))
		return;
	if (kept_describe(folder_at(sandbox, 0), &kept, &error))
		json_array_append_new(json_object_get(status, "problems"), text_json(error.text));
	else
		json_object_set_new(status, "kept", kept);
}

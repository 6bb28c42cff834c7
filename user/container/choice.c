#include "container/choice.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "container/image.h"
#include "util/kept.h"
#include "util/text.h"

#define POLICIES "/etc/postern/policies"

static bool is_plain_name(const char *name)
{
	static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
				      "0123456789-_.";

	return *name && *name != '.' && !name[strspn(name, letters)];
}

/* Ignoring a label that equals the image's would let the image cancel the operator's choice, and so
 * pick the runtime's policy. An image has one value, and a policy has two spellings. */
static int check_label(const struct container *container, const json_t *label, struct error *error)
{
	int result = image_has_label(container, POLICY_KEY, label, error);

	if (result < 0)
		return fail(error, EPERM,
		            "cannot tell whether the label " POLICY_KEY
		            " is the image's own: %s; pull "
		            "the image, and create the container again",
		            error->text);
	if (result)
		return fail(error, EPERM,
		            "the image itself has the label " POLICY_KEY
		            "=%s, and an image may not "
		            "choose its policy; give the container that label with another value "
		            "(NAME and NAME.yaml name the same policy)",
		            json_string_value(label) ?: "");
	return 0;
}

static void replace_files(json_t *source, json_t *files)
{
	json_object_del(source, "files");
	json_object_del(source, "documents");
	json_object_update(source, files);
}

static int use_named(json_t *source, const char *kind, const char *name, struct error *error)
{
	if (!is_plain_name(name))
		return fail(error, EINVAL,
		            "the %s " POLICY_KEY
		            " is '%s'; it must be the plain name of a file in " POLICIES,
		            kind, name);

	AUTO_FREE char *exact = xasprintf(POLICIES "/%s", name);
	AUTO_FREE char *yaml = xasprintf("%s.yaml", exact);
	const char *path = strchr(name, '.') && !access(exact, F_OK) ? exact : yaml;
	AUTO_JSON json_t *files = json_pack("{s:[s]}", "files", path);

	if (access(path, F_OK) < 0)
		return fail(error, EINVAL,
		            "the %s " POLICY_KEY
		            " is '%s', but %s: %m; write that policy, or change "
		            "the %s",
		            kind, name, path, kind);
	replace_files(source, files);
	return 0;
}

static int use_kept(json_t *request, json_t *kept, const char *id, struct error *error)
{
	json_t *source = json_object_get(request, "policy"),
	       *given = json_object_get(kept, "source");
	const json_t *file;
	size_t i;

	json_array_foreach(json_object_get(given, "files"), i, file)
		if (access(json_string_value(file) ?: "", F_OK) < 0)
			return fail(
				error, EINVAL,
				"the container keeps the policy of a 'reload -p', but %s: %m; put "
				"that file back, or run 'postern kept --drop-policy %.12s'",
				json_string_value(file) ?: "", id);
	if (json_is_true(json_object_get(kept, "whole")))
		json_object_clear(source);
	replace_files(source, given);
	if (json_object_get(kept, "read_as"))
		json_object_set(request, "read_as", json_object_get(kept, "read_as"));
	return 0;
}

bool container_names_policy(const struct container *container)
{
	return container->annotation || json_object_get(container->labels, POLICY_KEY);
}

/* The label comes before the annotation, which Podman 4 also copies from an image. */
int container_choose_policy(const struct container *container, json_t *request, struct error *error)
{
	const json_t *label = json_object_get(container->labels, POLICY_KEY);
	const char *name = label ? json_string_value(label) ?: "" : container->annotation;
	AUTO_JSON json_t *kept = NULL;
	int result = container->folder ? kept_read_policy(container->folder, &kept, error) : 0;

	if (!result && label)
		result = check_label(container, label, error);
	if (result)
		return result;
	if (name) {
		AUTO_JSON json_t *named =
			json_pack("{s:{s:o}}", "labels", "policy", text_json(name));

		json_object_update_recursive(request, named);
	}
	if (kept)
		return use_kept(request, kept, container->id, error);
	return name ? use_named(json_object_get(request, "policy"), label ? "label" : "annotation",
	                        name, error)
	            : 0;
}

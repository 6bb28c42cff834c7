/* postern attach: guards a workload that something else runs. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "cli/output/print.h"
#include "cli/targets.h"
#include "client/client.h"
#include "client/sandboxes.h"
#include "client/secrets.h"
#include "container/container.h"
#include "util/text.h"

enum {
	OPTION_NAME = OPTION_AFTER_TARGETS,
	OPTION_WATCH,
	OPTION_LIKE,
};

static const struct option known[] = {
	TARGET_OPTIONS,
	POLICY_OPTIONS,
	JSON_OPTION,
	{ "name", required_argument, NULL, OPTION_NAME },
	LABEL_OPTION,
	COPY_LABEL_OPTION,
	{ "watch", no_argument, NULL, OPTION_WATCH },
	{ "like", required_argument, NULL, OPTION_LIKE },
	{ 0 },
};

static int set_text(json_t *request, const char *key, const char *text, struct error *error)
{
	if (json_object_set_new(request, key, json_string(text)))
		return fail(error, EINVAL, "'%s' is not UTF-8 text", text);
	return 0;
}

static int add_option(json_t *request, int option, struct error *error)
{
	switch (option) {
	case OPTION_NAME:
		return set_text(request, "name", optarg, error);
	case OPTION_LIKE:
		return set_text(request, "like", optarg, error);
	case OPTION_WATCH:
		return json_object_set_new(request, "watch", json_true());
	default:
		return targets_add(request, option, optarg, error);
	}
}

/* The client checks the policy too, so that a bad one is reported without root and starts no
 * daemon. It adds the values of the policy's secrets to the request. */
static int check_policy(json_t *request, struct error *error)
{
	if (json_object_get(request, "like"))
		return 0;

	AUTO(policy_release) struct policy *policy = NULL;
	int result = policy_load(json_object_get(request, "policy"), &policy, error);

	if (!result && json_object_get(request, "watch") && !policy->file_count)
		return fail(error, EINVAL, "--watch needs a policy file; name one with -p");
	return result ?: client_put_secrets(request, policy, environ, true, error);
}

static void print_sandbox(const json_t *sandbox)
{
	const json_t *target;
	size_t index;

	print_line("%s: attached", json_text(sandbox, "name") ?: "");
	print_field("id", json_text(sandbox, "id"));
	json_array_foreach(json_object_get(sandbox, "targets"), index, target) {
		AUTO_FREE char *text = target_format(target);

		print_field("target", text);
	}
	print_field("mode", json_text(sandbox, "mode"));
	print_field("coverage", json_text(sandbox, "coverage"));
	if (json_object_get(sandbox, "time_left"))
		print_field("timeout", time_left_format(sandbox).text);
}

static int attach(json_t *body, bool json)
{
	struct client_request request = { "POST", "/v1/sandboxes", body, .start_daemon = true };
	AUTO_JSON json_t *sandbox = NULL;
	const json_t *warning;
	struct error error;
	size_t index;
	int result = check_policy(body, &error) ?: client_call(&request, &sandbox, &error);

	if (result)
		return command_failed(result, &error);
	if (json)
		print_json(sandbox);
	else
		print_sandbox(sandbox);
	fflush(stdout);
	json_array_foreach(json_object_get(sandbox, "warnings"), index, warning)
		complain("warning: %s", json_string_value(warning) ?: "");
	client_print_warnings();
	if (json_object_get(sandbox, "decrypts"))
		complain("some hosts are decrypted; give the workload the variables that "
		         "'postern env %s' prints",
		         json_text(sandbox, "id") ?: "");
	complain("this guards one life of the target; after a restart, attach again");
	return EXIT_DONE;
}

/* Other flags, such as --audit and --deny, apply to a container's own policy too. */
static bool gives_policy(const json_t *request)
{
	static const char *const keys[] = { "files", "documents", "allow", "use" };

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (json_object_get(json_object_get(request, "policy"), keys[i]))
			return true;
	return json_object_get(request, "like");
}

static bool names_container(const json_t *request)
{
	const json_t *target;
	size_t index;

	json_array_foreach(json_object_get(request, "targets"), index, target)
		if (json_object_get(target, "container"))
			return true;
	return false;
}

static int run(int argc, char **argv)
{
	AUTO(options_release) struct options options = { &command_attach, .known = known };
	AUTO_JSON json_t *request = json_pack("{s:[]}", "targets");
	struct error error;

	for (int option; (option = options_next(&options, argc, argv)) != OPTION_END;) {
		if (option == OPTION_EXIT)
			return options.status;

		int result = add_option(request, option, &error);

		if (result)
			return command_failed(result, &error);
	}
	if (optind < argc)
		return command_misused(&command_attach, "'%s' was not expected", argv[optind]);
	if (!json_array_size(json_object_get(request, "targets")))
		return command_misused(&command_attach, "name a target, such as --cgroup PATH");
	if (json_object_get(request, "like") && options.source)
		return command_misused(&command_attach, "give --like or a policy, not both");
	if (options.copy_labels && !names_container(request))
		return command_misused(&command_attach, "--copy-label goes with --container");
	options_put_policy(&options, request);
	json_object_set(request, COPY_LABELS, options.copy_labels);

	int result = container_resolve_targets(request, !gives_policy(request), &error);

	if (result)
		return command_failed(result, &error);

	/* The labels of --label come last, to override a container's own. */
	if (options.labels && !json_object_get(request, "labels"))
		json_object_set_new(request, "labels", json_object());
	json_object_update(json_object_get(request, "labels"), options.labels);
	if (json_object_get(request, "like"))
		json_object_del(request, "policy");
	return attach(request, options.json);
}

const struct command command_attach = {
	.name = "attach",
	.summary = "guard a workload that something else runs",
	.help = "Usage: postern attach TARGET... [POLICY] [OPTION...]\n\n"
		"Guards a workload, and returns once the kernel enforces. Open connections that\n"
		"the policy does not allow are cut. The sandbox ends with its last target, so\n"
		"a workload that restarts needs a new attach. With no -p, --allow or --use, a\n"
		"container gets the policy that its label postern.policy names.\n\n" TARGET_HELP
		"\n" POLICY_HELP "\n"
		"Options:\n"
		"  --name NAME         the sandbox's name, in commands and events\n"
		"  --label KEY=VALUE   a label for its events, and to select it by; "
		"repeats\n" COPY_LABEL_HELP
		"  --like OTHER        for a fork or restored snapshot, in place of POLICY: "
		"that\n"
		"                      sandbox's policy and learned addresses, not its grants\n"
		"  --watch             reload when a policy file changes\n" JSON_HELP,
	.run = run,
};

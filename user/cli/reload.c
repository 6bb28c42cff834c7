/* postern reload: makes sandboxes read their policy files again, or other ones. */
#include <unistd.h>

#include "cli/output/print.h"
#include "cli/selection.h"
#include "client/secrets.h"
#include "util/text.h"

/* The daemon reports a bad policy, for each sandbox and in its log. */
static int add_secrets(json_t *body, struct error *error)
{
	AUTO(policy_release) struct policy *policy = NULL;

	if (!body || policy_load(body, &policy, error))
		return 0;
	return client_put_secrets(body, policy, environ, false, error);
}

static void print_reload(const json_t *change)
{
	print_change(change);
	print_change_warnings(change);
}

static int run(int argc, char **argv)
{
	static const struct option known[] = {
		{ "policy", repeatable_argument, NULL, 'p' },
		LABEL_OPTION,
		JSON_OPTION,
		{ 0 },
	};
	AUTO(options_release) struct options options = { &command_reload, .known = known };

	if (options_next(&options, argc, argv) == OPTION_EXIT)
		return options.status;
	if (optind < argc && options.labels)
		return command_misused(&command_reload, "give either sandboxes or --label");
	if (optind == argc && !options.labels && options.source)
		return command_misused(&command_reload,
		                       "with -p, name the sandboxes that get it, or give --label");

	struct sandbox_call call = { "POST", "/reload", options.source, print_reload,
		                     options.json };
	struct error error;
	int result = add_secrets(options.source, &error);

	if (result)
		return command_failed(result, &error);
	return optind < argc ? selection_call_named(&call, argv + optind)
	                     : selection_call_labelled(&call, options.labels);
}

const struct command command_reload = {
	.name = "reload",
	.summary = "apply changed policy files to running sandboxes",
	.help = "Usage: postern reload [SANDBOX... | --label KEY=VALUE] [-p FILE] [--json]\n\n"
		"Makes the sandboxes, or all of them, read their policy files again. It prints\n"
		"what changed, and cuts the connections that are no longer allowed. A bad file\n"
		"changes nothing in its sandbox, and does not stop the others.\n\n"
		"Rules from the command line, grants, a lockdown, deadlines and the count of\n"
		"bytes sent all stay. So do the values of secrets, but with -p, a variable that\n"
		"is set here gives its secret a new value. A container keeps the files of -p\n"
		"across its restarts: see 'postern kept'.\n\n"
		"  -p, --policy FILE   use this file from now on, in place of theirs; "
		"repeats\n" SELECTOR_HELP
		"  --json              print one JSON object for each sandbox\n",
	.run = run,
};

/* postern lockdown: cuts a sandbox off, or lets it out again. */
#include "cli/output/print.h"
#include "cli/selection.h"
#include "client/sandboxes.h"
#include "util/text.h"

enum {
	OPTION_LIFT = OPTION_OWN
};

static void print_locked(const json_t *change)
{
	json_int_t cut = json_count(change, "cut");

	print_line("%s: locked down, %lld connection%s cut", json_text(change, "name") ?: "", cut,
	           cut == 1 ? "" : "s");
	print_change_warnings(change);
}

static void print_lifted(const json_t *change)
{
	print_line("%s: lockdown lifted", json_text(change, "name") ?: "");
	print_change_warnings(change);
}

static int run(int argc, char **argv)
{
	static const struct option known[] = {
		{ "lift", no_argument, NULL, OPTION_LIFT },
		LABEL_OPTION,
		JSON_OPTION,
		{ 0 },
	};
	AUTO(options_release) struct options options = { &command_lockdown, .known = known };
	AUTO_JSON json_t *change = NULL;
	struct error error;
	bool lift = false;

	for (int option; (option = options_next(&options, argc, argv)) != OPTION_END;) {
		if (option == OPTION_EXIT)
			return options.status;
		lift = true;
	}
	if (argc - optind != (options.labels ? 0 : 1))
		return command_misused(&command_lockdown, "name one sandbox, or give --label");

	struct sandbox_call call = { lift ? "DELETE" : "POST", "/lockdown", NULL,
		                     lift ? print_lifted : print_locked, options.json };

	if (options.labels)
		return selection_call_labelled(&call, options.labels);

	int result =
		client_call_sandbox(call.method, argv[optind], call.route, NULL, &change, &error);

	if (result)
		return command_failed(result, &error);
	(call.json ? print_json : call.print)(change);
	return EXIT_DONE;
}

const struct command command_lockdown = {
	.name = "lockdown",
	.summary = "cut all of a sandbox's traffic, or lift that",
	.help = "Usage: postern lockdown [--lift] [--json] SANDBOX\n"
		"       postern lockdown [--lift] [--json] --label KEY=VALUE\n\n"
		"Denies everything, in audit mode too, and cuts the open connections. The\n"
		"workload keeps running. A container stays locked down across its restarts;\n"
		"'postern kept' also reaches one that is not running.\n\n"
		"  --lift              go back to the policy, also after a timeout\n" SELECTOR_HELP
		"  --json              print one JSON object for each sandbox\n",
	.run = run,
};

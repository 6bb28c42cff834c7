/* postern lockdown: cuts a sandbox off, or lets it out again. */
#include "cli/options.h"
#include "cli/output/print.h"
#include "client/sandboxes.h"
#include "util/text.h"

enum {
	OPTION_LIFT = OPTION_OWN
};

static int run(int argc, char **argv)
{
	static const struct option known[] = {
		{ "lift", no_argument, NULL, OPTION_LIFT },
		JSON_OPTION,
		{ 0 },
	};
	struct options options = { &command_lockdown, .known = known };
	AUTO_JSON json_t *change = NULL;
	struct error error;
	bool lift = false;

	for (int option; (option = options_next(&options, argc, argv)) != OPTION_END;) {
		if (option == OPTION_EXIT)
			return options.status;
		lift = true;
	}
	if (argc - optind != 1)
		return command_misused(&command_lockdown, "name one sandbox");

	int result = client_call_sandbox(lift ? "DELETE" : "POST", argv[optind], "/lockdown", NULL,
	                                 &change, &error);
	json_int_t cut = json_count(change, "cut");

	if (result)
		return command_failed(result, &error);
	if (options.json)
		print_json(change);
	else if (lift)
		print_line("%s: lockdown lifted", json_text(change, "name") ?: "");
	else
		print_line("%s: locked down, %lld connection%s cut",
		           json_text(change, "name") ?: "", cut, cut == 1 ? "" : "s");
	return EXIT_DONE;
}

const struct command command_lockdown = {
	.name = "lockdown",
	.summary = "cut all of a sandbox's traffic, or lift that",
	.help = "Usage: postern lockdown [--lift] [--json] SANDBOX\n\n"
		"Denies everything, in audit mode too, and cuts the open connections. The\n"
		"workload keeps running.\n\n"
		"  --lift              go back to the policy, also after a timeout\n" JSON_HELP,
	.run = run,
};

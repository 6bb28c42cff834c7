/* postern detach: ends a sandbox. */
#include "cli/options.h"
#include "cli/output/print.h"
#include "client/sandboxes.h"

static int run(int argc, char **argv)
{
	static const struct option known[] = { JSON_OPTION, { 0 } };
	struct options options = { &command_detach, .known = known };
	AUTO_JSON json_t *reply = NULL;
	struct error error;

	if (options_next(&options, argc, argv) == OPTION_EXIT)
		return options.status;
	if (argc - optind != 1)
		return command_misused(&command_detach, "name one sandbox");

	int result = client_call_sandbox("DELETE", argv[optind], "", NULL, &reply, &error);

	if (result)
		return command_failed(result, &error);
	if (options.json)
		print_json(reply);
	else
		print_line("%s: detached", argv[optind]);
	return EXIT_DONE;
}

const struct command command_detach = {
	.name = "detach",
	.summary = "stop guarding a sandbox",
	.help = "Usage: postern detach [--json] SANDBOX\n\n"
		"Ends a sandbox, given by name or id. An attached workload carries on, unguarded.\n"
		"A command that 'postern run' started is killed.\n\n" JSON_HELP,
	.run = run,
};

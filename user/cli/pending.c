/* postern pending: a line for each request that waits for an answer. */
#include "cli/options.h"
#include "cli/output/print.h"
#include "cli/output/requests.h"
#include "client/sandboxes.h"

static int run(int argc, char **argv)
{
	static const struct option known[] = { LABEL_OPTION, JSON_OPTION, { 0 } };
	AUTO(options_release) struct options options = { &command_pending, .known = known };
	AUTO_JSON json_t *reply = NULL;
	struct error error;

	if (options_next(&options, argc, argv) == OPTION_EXIT)
		return options.status;
	if (argc - optind > 1)
		return command_misused(&command_pending, "name at most one sandbox");

	int result = client_list_pending(argv[optind], options.labels, &reply, &error);

	if (result)
		return command_failed(result, &error);
	if (options.json)
		print_json(reply);
	else
		print_requests(json_object_get(reply, "requests"));
	return EXIT_DONE;
}

const struct command command_pending = {
	.name = "pending",
	.summary = "list the requests that wait for an answer",
	.help = "Usage: postern pending [SANDBOX] [--label KEY=VALUE] [--json]\n\n"
		"Lists what sandboxes in ask mode wait for, oldest first. WAITING counts the\n"
		"connections, and LEFT is the time until the request is denied. Answer with\n"
		"'postern approve' or 'postern refuse'.\n\n" SELECTOR_HELP JSON_HELP,
	.run = run,
};

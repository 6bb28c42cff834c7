/* postern refuse: fails a request that waits. */
#include "cli/answer.h"
#include "cli/options.h"

static int run(int argc, char **argv)
{
	static const struct option known[] = { JSON_OPTION, { 0 } };
	struct options options = { &command_refuse, .known = known };

	if (options_next(&options, argc, argv) == OPTION_EXIT)
		return options.status;
	if (argc - optind != 2)
		return command_misused(&command_refuse, "name one sandbox and one entry");
	return answer_send(&(struct answer){ argv[optind], argv[optind + 1], .refuses = true,
	                                     .json = options.json });
}

const struct command command_refuse = {
	.name = "refuse",
	.summary = "fail a request that waits, and ask no more",
	.help = "Usage: postern refuse [--json] SANDBOX ENTRY\n\n"
		"Fails the calls that wait for ENTRY, and denies later ones at once, until the\n"
		"daemon restarts. ENTRY may be a pattern; with no port, it covers every port.\n"
		"'postern approve' overrides it.\n\n" JSON_HELP,
	.run = run,
};

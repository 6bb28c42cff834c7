/* postern approve: lets a request that waits go on. */
#include "cli/answer.h"
#include "cli/options.h"

enum {
	OPTION_FOR = OPTION_OWN,
	OPTION_SAVE,
};

static int run(int argc, char **argv)
{
	static const struct option known[] = {
		{ "for", required_argument, NULL, OPTION_FOR },
		{ "save", no_argument, NULL, OPTION_SAVE },
		JSON_OPTION,
		{ 0 },
	};
	struct options options = { &command_approve, .known = known };
	struct answer answer = { 0 };

	for (int option; (option = options_next(&options, argc, argv)) != OPTION_END;) {
		if (option == OPTION_EXIT)
			return options.status;
		if (option == OPTION_FOR)
			answer.duration = optarg;
		else
			answer.saves = true;
	}
	if (answer.duration && answer.saves)
		return command_misused(&command_approve, "give either --for or --save");
	if (answer.duration && options_check_duration(&options, answer.duration))
		return EXIT_USAGE;
	if (argc == optind && !answer.saves && !options.json)
		return answer_by_keys(answer.duration);
	if (argc - optind != 2)
		return command_misused(&command_approve, "name one sandbox and one entry");
	answer.sandbox = argv[optind];
	answer.entry = argv[optind + 1];
	answer.json = options.json;
	return answer_send(&answer);
}

const struct command command_approve = {
	.name = "approve",
	.summary = "let a request that waits go on",
	.help = "Usage: postern approve [SANDBOX ENTRY] [--for DURATION | --save] [--json]\n\n"
		"Allows ENTRY, which is written as in a policy, and lets the calls that wait for\n"
		"it go on. With no SANDBOX and ENTRY, it shows each request as it comes, and\n"
		"takes one key for an answer.\n\n"
		"  --for DURATION      allow it for that long (1h)\n"
		"  --save              add it to the sandbox's first policy file, and "
		"reload\n" JSON_HELP,
	.run = run,
};

/* postern revoke: ends a grant early. */
#include "cli/options.h"

static int run(int argc, char **argv)
{
	static const struct option known[] = { JSON_OPTION, { 0 } };
	struct options options = { &command_revoke, .known = known };

	if (options_next(&options, argc, argv) == OPTION_EXIT)
		return options.status;
	if (argc - optind != 2)
		return command_misused(&command_revoke, "name one sandbox and one entry");

	AUTO_JSON json_t *body = json_pack("{s:s}", "entry", argv[optind + 1]);

	if (!body)
		return command_misused(&command_revoke, "'%s' is not UTF-8 text", argv[optind + 1]);
	return command_change_sandbox("POST", argv[optind], "/revoke", body, options.json);
}

const struct command command_revoke = {
	.name = "revoke",
	.summary = "end a grant now",
	.help = "Usage: postern revoke [--json] SANDBOX ENTRY\n\n"
		"Ends the grant of ENTRY, and cuts the connections that no other rule allows. To\n"
		"remove a rule of the policy, edit its file and reload. An ENTRY with no 'http'\n"
		"ends all the grants for its host and ports.\n\n" JSON_HELP,
	.run = run,
};

/* postern grant: allows one entry for a while. */
#include "cli/options.h"

enum {
	OPTION_FOR = OPTION_OWN,
	OPTION_PRIVATE,
	OPTION_REASON,
};

static int run(int argc, char **argv)
{
	static const struct option known[] = {
		{ "for", required_argument, NULL, OPTION_FOR },
		{ "private", no_argument, NULL, OPTION_PRIVATE },
		{ "reason", required_argument, NULL, OPTION_REASON },
		JSON_OPTION,
		{ 0 },
	};
	struct options options = { &command_grant, .known = known };
	const char *duration = NULL, *reason = NULL;
	bool opens_private = false;

	for (int option; (option = options_next(&options, argc, argv)) != OPTION_END;) {
		if (option == OPTION_EXIT)
			return options.status;
		if (option == OPTION_FOR)
			duration = optarg;
		else if (option == OPTION_REASON)
			reason = optarg;
		else
			opens_private = true;
	}
	if (argc - optind != 2)
		return command_misused(&command_grant, "name one sandbox and one entry");
	if (!duration)
		return command_misused(&command_grant, "say how long, as in --for 10m");
	if (options_check_duration(&options, duration))
		return EXIT_USAGE;

	AUTO_JSON json_t *body = json_pack("{s:s, s:s, s:b}", "entry", argv[optind + 1], "for",
	                                   duration, "private", opens_private);

	if (!body)
		return command_misused(&command_grant, "'%s' is not UTF-8 text", argv[optind + 1]);
	if (reason && json_object_set_new(body, "reason", json_string(reason)))
		return command_misused(&command_grant, "'%s' is not UTF-8 text", reason);
	return command_change_sandbox("POST", argv[optind], "/grant", body, options.json);
}

const struct command command_grant = {
	.name = "grant",
	.summary = "allow a sandbox one more destination, for a while",
	.help = "Usage: postern grant SANDBOX ENTRY --for DURATION [OPTION...]\n\n"
		"Allows ENTRY, which is written as in a policy, until the time is up. Then the\n"
		"kernel stops its open connections too. Granting it again restarts the clock. A\n"
		"grant that a deny rule overrides fails. To allow only some requests, write\n"
		"'{to: NAME, http: [\"POST /PATH\"]}'; a host may have several such grants.\n\n"
		"  --for DURATION      how long: 90s, 10m, 1h30m, or a number of seconds\n"
		"  --private           the name may resolve to private addresses\n"
		"  --reason TEXT       why, for the log and for 'status'\n" JSON_HELP,
	.run = run,
};

/* postern ui: serves the console on loopback. */
#include <stdint.h>

#include "cli/options.h"
#include "console/console.h"

enum {
	OPTION_PORT = OPTION_OWN,
	OPTION_READ_ONLY,
};

static int run(int argc, char **argv)
{
	static const struct option known[] = {
		{ "port", required_argument, NULL, OPTION_PORT },
		{ "read-only", no_argument, NULL, OPTION_READ_ONLY },
		{ 0 },
	};
	struct options options = { &command_ui, .known = known };
	bool read_only = false;
	struct error error;
	long port = 0;
	char *end;

	for (int option; (option = options_next(&options, argc, argv)) != OPTION_END;) {
		if (option == OPTION_EXIT)
			return options.status;
		read_only |= option == OPTION_READ_ONLY;
		if (option != OPTION_PORT)
			continue;
		port = strtol(optarg, &end, 10);
		if (*end || port < 1 || port > UINT16_MAX)
			return command_misused(&command_ui, "'%s' is no port from 1 to 65535",
			                       optarg);
	}
	if (optind < argc)
		return command_misused(&command_ui, "unexpected '%s'", argv[optind]);

	int result = console_run(port, read_only, &error);

	return result ? command_failed(result, &error) : EXIT_DONE;
}

const struct command command_ui = {
	.name = "ui",
	.summary = "watch and answer sandboxes in a browser",
	.help = "Usage: postern ui [--port PORT] [--read-only]\n\n"
		"Serves the console on 127.0.0.1 until it is interrupted, and prints a link with "
		"a\n"
		"fresh token. Whoever has the link can grant, approve and lock down. No sandbox "
		"can\n"
		"connect to it, whatever its policy allows.\n\n"
		"  --port PORT         listen on this port, not on any free one\n"
		"  --read-only         show everything, and change nothing\n",
	.run = run,
};

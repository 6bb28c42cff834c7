/* postern oci-hook: guards a container from inside its runtime's `create`. */
#include "cli/options.h"
#include "container/attach.h"

static int run(int argc, char **argv)
{
	AUTO(options_release) struct options options = { .command = &command_oci_hook };
	AUTO_JSON json_t *request = options_read_oci(&options, argc, argv);
	struct error error;

	if (!request)
		return options.status;
	if (optind < argc)
		return command_misused(&command_oci_hook, "'%s' was not expected", argv[optind]);

	AUTO_JSON json_t *state = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL);
	int result = container_run_hook(request, state, &error);

	return result ? command_failed(result, &error) : EXIT_DONE;
}

const struct command command_oci_hook = {
	.name = "oci-hook",
	.summary = "guard each start of a container, as an OCI hook",
	.help = "Usage: postern oci-hook [POLICY]\n\n"
		"Guards the container whose state is on standard input. Register it for the\n"
		"stages createRuntime, poststart and poststop. An error refuses the "
		"start.\n\n" OCI_HELP,
	.run = run,
};

/* postern oci-hook: guards a container from inside its runtime's `create`. */
#include <errno.h>
#include <string.h>

#include "cli/ask.h"
#include "cli/guard.h"
#include "util/text.h"

/* A hook is not told its stage, and runtimes differ in the status that they give at each. */
static int act(const json_t *request, const json_t *state, struct error *error)
{
	const char *id = json_text(state, "id"), *status = json_text(state, "status");

	if (!id || !status)
		return fail(error, EINVAL, "standard input does not hold a container's state");
	if (!strcmp(status, "stopped"))
		return guard_end(id, error);

	int result = guard_confirm(state, error);

	if (result == -ENOENT && !strcmp(status, "running"))
		return fail(
			error, EPERM,
			"the container %s has started unguarded; register the hook for the stage "
			"createRuntime too",
			id);
	return result == -ENOENT ? guard_begin(request, state, error) : result;
}

static int run(int argc, char **argv)
{
	AUTO(options_release) struct options options = { .command = &command_oci_hook };
	AUTO_JSON json_t *request = guard_read_options(&options, argc, argv);
	struct error error;

	if (!request)
		return options.status;
	if (optind < argc)
		return command_misused(&command_oci_hook, "'%s' was not expected", argv[optind]);

	AUTO_JSON json_t *state = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL);
	int result = act(request, state, &error);

	return result ? ask_failed(result, &error) : EXIT_DONE;
}

const struct command command_oci_hook = {
	.name = "oci-hook",
	.summary = "guard each start of a container, as an OCI hook",
	.help = "Usage: postern oci-hook [POLICY]\n\n"
		"Guards the container whose state is on standard input. Register it for the\n"
		"stages createRuntime, poststart and poststop. An error refuses the "
		"start.\n\n" GUARD_HELP,
	.run = run,
};

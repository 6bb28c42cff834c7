/* postern oci-runtime: guards each start of a container, by wrapping its runtime. */
#include <errno.h>

#include "cli/options.h"
#include "container/attach.h"
#include "container/wrapper.h"

static const struct container_guard guard = { container_attach, container_scan_links,
	                                      container_detach };

static int run(int argc, char **argv)
{
	AUTO(options_release)
	struct options options = { .command = &command_oci_runtime, .stop_at_operand = true };
	AUTO_JSON json_t *request = options_read_oci(&options, argc, argv);
	struct runtime runtime;
	struct error error;

	if (!request)
		return options.status;
	if (optind == argc)
		return command_misused(&command_oci_runtime,
		                       "name a runtime after --, such as runc");

	int result = runtime_parse((const char *const *)argv + optind, &runtime, &error)
	                     ?: wrapper_run(&runtime, &guard, request, &error);

	if (result >= 0)
		return result;
	runtime_report_error(&runtime, &error);
	return result == -EINVAL ? EXIT_USAGE : EXIT_FAILED;
}

const struct command command_oci_runtime = {
	.name = "oci-runtime",
	.summary = "guard each start of a container, by wrapping its runtime",
	.help = "Usage: postern oci-runtime [POLICY] -- RUNTIME [ARGUMENT...]\n\n"
		"Runs runc, crun or runsc, and guards each container from its first instruction.\n"
		"An error refuses the start, and deletes the container.\n\n" OCI_HELP,
	.run = run,
};

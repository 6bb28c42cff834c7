/* postern-export, which `postern export` executes with its own arguments. */
#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>

#include "export/exporter.h"
#include "util/process.h"

/* This process parses a server's answers, and needs no more than the files of its user. */
static int drop_capabilities(struct error *error)
{
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || !process_clear_capabilities())
		return fail(error, errno, "cannot drop capabilities: %m");
	return 0;
}

int main(int argc, char **argv)
{
	AUTO(export_options_release) struct export_options options = { 0 };
	AUTO(settings_release) struct export_settings settings = { 0 };
	struct error error;
	int status;

	if (!export_options_read(&options, argc, argv, &status))
		return status;
	signal(SIGPIPE, SIG_IGN);

	int result = drop_capabilities(&error) ?: settings_read(&settings, options.url, &error);

	result = result ?: exporter_run(&options, &settings, &error);
	return result ? command_failed(result, &error) : EXIT_DONE;
}

/* Dispatch and help. */
#include <stdbool.h>
#include <string.h>

#include "cli/command.h"
#include "console/server.h"
#include "container/inspector.h"
#include "dns/process.h"
#include "gateway/relay.h"
#include "util/error.h"

static const struct command *const commands[] = {
	&command_run,         &command_job,      &command_attach,
	&command_detach,      &command_ls,       &command_status,
	&command_reload,      &command_grant,    &command_revoke,
	&command_pending,     &command_approve,  &command_refuse,
	&command_lockdown,    &command_kept,     &command_tail,
	&command_export,      &command_report,   &command_learn,
	&command_ui,          &command_env,      &command_ca,
	&command_doctor,      &command_check,    &command_explain,
	&command_import,      &command_presets,  &command_daemon,
	&command_oci_runtime, &command_oci_hook, NULL,
};

static void list_commands(FILE *out)
{
	fputs("Usage: postern COMMAND [OPTION...]\n\n"
	      "Denies all of a sandbox's outbound traffic but what a policy allows:\n\n"
	      "  postern run --allow git.example.com --allow '*.cdn.example.com' -- ./agent\n\n"
	      "Commands:\n",
	      out);
	for (size_t i = 0; commands[i]; i++)
		fprintf(out, "  %-12s %s\n", commands[i]->name, commands[i]->summary);
	fputs("\n'postern COMMAND --help' explains one. 'postern --version' prints the version.\n",
	      out);
}

static int dispatch(int argc, char **argv)
{
	bool help = !strcmp(argv[0], "help");

	if (!strcmp(argv[0], "--version")) {
		puts("postern " VERSION);
		return EXIT_DONE;
	}
	if (!strcmp(argv[0], "--help") || !strcmp(argv[0], "-h") || (help && argc == 1)) {
		list_commands(stdout);
		return EXIT_DONE;
	}
	for (size_t i = 0; commands[i]; i++)
		if (!strcmp(argv[help], commands[i]->name))
			return help ? command_help(commands[i]) : commands[i]->run(argc, argv);
	complain("there is no command '%s'; see 'postern --help'", argv[help]);
	return EXIT_USAGE;
}

int main(int argc, char **argv)
{
	if (argc == 1 && !strcmp(argv[0], DNS_PROCESS_NAME))
		dns_process_main();
	if (argc == 1 && !strcmp(argv[0], GATEWAY_PROCESS_NAME))
		relay_main();
	if (argc == 1 && !strcmp(argv[0], CONSOLE_PROCESS_NAME))
		console_server_main();
	if (argc > 1 && !strcmp(argv[0], INSPECTOR_NAME))
		return inspector_main(argv + 1);
	if (argc < 2) {
		list_commands(stderr);
		return EXIT_USAGE;
	}

	int status = dispatch(argc - 1, argv + 1);

	if (fflush(stdout) || ferror(stdout)) {
		complain("cannot write to standard output: %m");
		return status ?: EXIT_FAILED;
	}
	return status;
}

#include "cli/command.h"

#include <errno.h>

#include "cli/output/print.h"
#include "client/sandboxes.h"

int command_help(const struct command *command)
{
	fputs(command->help, stdout);
	return EXIT_DONE;
}

int command_misused(const struct command *command, const char *format, ...)
{
	char problem[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(problem, sizeof(problem), format, arguments);
	va_end(arguments);
	complain("%s; see 'postern %s --help'", problem, command->name);
	return EXIT_USAGE;
}

int command_change_sandbox(const char *method, const char *sandbox, const char *route,
                           const json_t *body, bool json)
{
	AUTO_JSON json_t *change = NULL;
	struct error error;
	int result = client_call_sandbox(method, sandbox, route, body, &change, &error);

	if (result)
		return command_failed(result, &error);
	if (json)
		print_json(change);
	else
		print_change(change);
	return EXIT_DONE;
}

int command_failed(int result, const struct error *error)
{
	complain("%s", error->text);
	return result == -EINVAL ? EXIT_USAGE : EXIT_FAILED;
}

/* postern env: prints the variables that an attached workload needs. */
#include <unistd.h>

#include "cli/options.h"
#include "cli/output/print.h"
#include "client/gateway.h"
#include "client/sandboxes.h"
#include "launch/trust_files.h"
#include "util/paths.h"
#include "util/text.h"

enum {
	OPTION_TRUST = OPTION_OWN,
	OPTION_WRITE,
};

/* `seen` and `written` are the two flags' folders. Each may be NULL. */
static int add_trust(json_t *variables, const char *seen, const char *written, struct error *error)
{
	AUTO(trust_files_release) struct trust_files files = { 0 };
	struct trust_source host = { .environment = (char *[]){ NULL } };
	AUTO_FREE char *folder = path_absolute(seen ?: written ?: TRUST_GUEST_FOLDER);
	AUTO_FREE char *ca = NULL;
	int result = client_get_ca(&ca, error);

	result = result ?: trust_files_make(&files, ca, &host, folder, error);
	if (result || (written && (result = trust_files_write(&files, written, error))))
		return result;
	if (!seen && !written && access(TRUST_GUEST_FOLDER "/" TRUST_BUNDLE, F_OK) < 0)
		complain("the workload needs files in " TRUST_GUEST_FOLDER
		         "; make them with 'postern ca --write FOLDER', or add --write here");
	return json_object_update(variables, files.variables);
}

static void print_exports(json_t *variables)
{
	const json_t *value;
	const char *name;

	json_object_foreach(variables, name, value) {
		AUTO_FREE char *word = text_shell_word(json_string_value(value) ?: "");

		print_line("export %s=%s", name, word);
	}
}

static bool is_text(const char *folder)
{
	AUTO_FREE char *path = path_absolute(folder);
	AUTO_JSON json_t *text = json_string(path);

	return *folder && text;
}

static int run(int argc, char **argv)
{
	static const struct option known[] = {
		{ "trust", required_argument, NULL, OPTION_TRUST },
		{ "write", required_argument, NULL, OPTION_WRITE },
		JSON_OPTION,
		{ 0 },
	};
	struct options options = { &command_env, .known = known };
	AUTO_JSON json_t *sandbox = NULL, *variables = json_object();
	const char *seen = NULL, *written = NULL;
	struct error error;

	for (int option; (option = options_next(&options, argc, argv)) != OPTION_END;) {
		if (option == OPTION_EXIT)
			return options.status;
		if (!is_text(optarg))
			return command_misused(&command_env, "'%s' is no folder's name in UTF-8",
			                       optarg);
		*(option == OPTION_TRUST ? &seen : &written) = optarg;
	}
	if (argc - optind != 1)
		return command_misused(&command_env, "name one sandbox");

	int result = client_call_sandbox("GET", argv[optind], "", NULL, &sandbox, &error);

	if (!result && json_is_true(json_object_get(sandbox, "decrypts")))
		result = add_trust(variables, seen, written, &error);
	if (result)
		return command_failed(result, &error);
	json_object_update(variables, json_object_get(sandbox, "placeholders"));
	if (options.json)
		print_json(variables);
	else
		print_exports(variables);
	return EXIT_DONE;
}

const struct command command_env = {
	.name = "env",
	.summary = "print a sandbox's placeholders and trust variables",
	.help = "Usage: postern env [--write FOLDER] [--trust FOLDER] [--json] SANDBOX\n\n"
		"Prints, as shell exports, what an attached workload needs: the placeholder of\n"
		"each secret and, if a host is decrypted, the variables by which clients trust\n"
		"the gateway. Those name files, which --write or 'postern ca --write' makes.\n\n"
		"  --write FOLDER      write the files there\n"
		"  --trust FOLDER      where the workload finds them (the folder of --write, or\n"
		"                      " TRUST_GUEST_FOLDER ")\n" JSON_HELP,
	.run = run,
};

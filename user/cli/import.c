/* postern import: prints another tool's configuration as a policy. */
#include "import/import.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "cli/options.h"
#include "cli/output/print.h"
#include "util/file.h"
#include "util/text.h"

enum {
	OPTION_FROM = OPTION_OWN,
	OPTION_FOR,
};

static int convert(const char *path, struct import_request request, json_t **result,
                   struct error *error)
{
	AUTO_FREE char *text = NULL;
	bool input = !strcmp(path, "-");
	int status = input ? file_read_fd(STDIN_FILENO, IMPORT_MAX_BYTES, &text, &request.size)
	                   : file_read(path, IMPORT_MAX_BYTES, &text, &request.size);

	request.name = input ? "<stdin>" : path;
	request.text = text;
	if (status == -EFBIG)
		return fail(error, EFBIG, "%s is over %d MiB; import it in parts", request.name,
		            IMPORT_MAX_BYTES >> 20);
	if (status)
		return fail(error, -status, "cannot read %s: %m", request.name);
	return import_convert(&request, result, error);
}

static int print(const json_t *result, bool json)
{
	const json_t *warnings = json_object_get(result, "warnings"), *warning;
	size_t index;

	json_array_foreach(warnings, index, warning)
		complain("warning: %s", json_string_value(warning));
	if (json)
		print_json(result);
	else
		fputs(json_text(result, "policy"), stdout);
	/* A policy that is cut short has lost its denials. */
	if (fflush(stdout) || ferror(stdout)) {
		complain("cannot write the policy: %m; do not use what was written");
		return EXIT_FAILED;
	}
	return EXIT_DONE;
}

static int run(int argc, char **argv)
{
	static const struct option known[] = {
		{ "from", required_argument, NULL, OPTION_FROM },
		{ "for", required_argument, NULL, OPTION_FOR },
		JSON_OPTION,
		{ 0 },
	};
	AUTO(options_release) struct options options = { &command_import, .known = known };
	struct import_request request = { 0 };
	AUTO_JSON json_t *result = NULL;
	struct error error;

	for (int option; (option = options_next(&options, argc, argv)) != OPTION_END;) {
		if (option == OPTION_EXIT)
			return options.status;
		if (option == OPTION_FROM)
			request.format = optarg;
		else if (option == OPTION_FOR)
			request.subject = optarg;
	}
	if (argc - optind > 1 || (optind == argc && isatty(STDIN_FILENO)))
		return command_misused(&command_import, "name one file, or - for standard input");
	if (convert(optind < argc ? argv[optind] : "-", request, &result, &error)) {
		complain("%s", error.text);
		return EXIT_USAGE;
	}
	return print(result, options.json);
}

const struct command command_import = {
	.name = "import",
	.summary = "print another tool's allow-list as a policy",
	.help = "Usage: postern import FILE [--from FORMAT] [--for NAME] [--json]\n\n"
		"Prints a policy that allows no more than FILE does. What it cannot express\n"
		"is a warning, and a comment in the policy. A FILE of - is standard input.\n"
		"Needs no root.\n\n"
		"  --from FORMAT   where the content does not tell: e2b, vercel, cilium,\n"
		"                  sandbox-runtime, harden-runner, smokescreen, list, apt,\n"
		"                  npm, conda or pip\n"
		"  --for NAME      the Smokescreen role, workflow job or Cilium policy, where\n"
		"                  FILE has several\n"
		"  --json          print one JSON object\n\n"
		"Exits with 0, warnings or not, and with 2 if FILE cannot be imported.\n",
	.run = run,
};

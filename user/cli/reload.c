/* postern reload: makes sandboxes read their policy files again, or other ones. */
#include <errno.h>
#include <sys/param.h>

#include "cli/options.h"
#include "cli/output/print.h"
#include "client/sandboxes.h"
#include "util/text.h"

static int report(const char *name, int result, const json_t *change, struct error *error,
                  bool json)
{
	if (!result) {
		(json ? print_json : print_change)(change);
		return EXIT_DONE;
	}
	if (json) {
		AUTO_JSON json_t *failure = json_pack("{s:o, s:o}", "name", text_json(name),
		                                      "error", text_json(error->text));

		print_json(failure);
	}
	fflush(stdout);
	if (result != -ENOENT)
		result = fail(error, -result, "%s: %s", name, error->text);
	return command_failed(result, error);
}

static int reload_named(const char *name, const struct options *options)
{
	AUTO_JSON json_t *body = json_incref(options->source) ?: json_object(), *change = NULL;
	struct error error;
	int result = client_call_sandbox("POST", name, "/reload", body, &change, &error);

	return report(name, result, change, &error, options->json);
}

/* A sandbox that has ended since it was listed is not a failure. */
static int reload_listed(const json_t *sandbox, bool json)
{
	AUTO_JSON json_t *body = json_object(), *change = NULL;
	struct error error;
	int result = client_call_sandbox("POST", json_text(sandbox, "id") ?: "", "/reload", body,
	                                 &change, &error);

	if (result == -ENOENT)
		return EXIT_DONE;
	return report(json_text(sandbox, "name") ?: "", result, change, &error, json);
}

static int reload_all(bool json)
{
	AUTO_JSON json_t *list = NULL;
	const json_t *sandbox;
	struct error error;
	size_t index;
	int result = client_list_sandboxes(&list, &error), worst = EXIT_DONE;

	if (result)
		return command_failed(result, &error);
	json_array_foreach(json_object_get(list, "sandboxes"), index, sandbox) {
		int status = reload_listed(sandbox, json);

		worst = MAX(worst, status);
	}
	return worst;
}

static int run(int argc, char **argv)
{
	static const struct option known[] = {
		{ "policy", repeatable_argument, NULL, 'p' },
		JSON_OPTION,
		{ 0 },
	};
	AUTO(options_release) struct options options = { &command_reload, .known = known };
	int worst = EXIT_DONE;

	if (options_next(&options, argc, argv) == OPTION_EXIT)
		return options.status;
	if (optind == argc && options.source)
		return command_misused(&command_reload, "with -p, name the sandboxes that get it");
	if (optind == argc)
		return reload_all(options.json);
	for (int i = optind; i < argc; i++) {
		int status = reload_named(argv[i], &options);

		worst = MAX(worst, status);
	}
	return worst;
}

const struct command command_reload = {
	.name = "reload",
	.summary = "apply changed policy files to running sandboxes",
	.help = "Usage: postern reload [SANDBOX...] [-p FILE] [--json]\n\n"
		"Makes the sandboxes, or all of them, read their policy files again. It prints\n"
		"what changed, and cuts the connections that are no longer allowed. A bad file\n"
		"changes nothing in its sandbox, and does not stop the others.\n\n"
		"Rules from the command line, grants, a lockdown, deadlines and the count of\n"
		"bytes sent all stay.\n\n"
		"  -p, --policy FILE   use this file from now on, in place of theirs; repeats\n"
		"  --json              print one JSON object for each sandbox\n",
	.run = run,
};

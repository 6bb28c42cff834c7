#include "cli/selection.h"

#include <errno.h>
#include <sys/param.h>

#include "cli/output/print.h"
#include "client/sandboxes.h"
#include "util/text.h"

static int report(const struct sandbox_call *call, const char *name, int result,
                  const json_t *change, struct error *error)
{
	if (!result) {
		(call->json ? print_json : call->print)(change);
		return EXIT_DONE;
	}
	if (call->json) {
		AUTO_JSON json_t *failure = json_pack("{s:o, s:o}", "name", text_json(name),
		                                      "error", text_json(error->text));

		print_json(failure);
	}
	fflush(stdout);
	if (result != -ENOENT)
		result = fail(error, -result, "%s: %s", name, error->text);
	return command_failed(result, error);
}

int selection_call_named(const struct sandbox_call *call, char **names)
{
	int worst = EXIT_DONE;

	for (; *names; names++) {
		AUTO_JSON json_t *change = NULL;
		struct error error;
		int result = client_call_sandbox(call->method, *names, call->route, call->body,
		                                 &change, &error);
		int status = report(call, *names, result, change, &error);

		worst = MAX(worst, status);
	}
	return worst;
}

/* A sandbox that has ended since it was listed is not a failure. */
static int call_listed(const struct sandbox_call *call, const json_t *sandbox)
{
	AUTO_JSON json_t *change = NULL;
	struct error error;
	int result = client_call_sandbox(call->method, json_text(sandbox, "id") ?: "", call->route,
	                                 call->body, &change, &error);

	if (result == -ENOENT)
		return EXIT_DONE;
	return report(call, json_text(sandbox, "name") ?: "", result, change, &error);
}

int selection_call_labelled(const struct sandbox_call *call, const json_t *selector)
{
	AUTO_JSON json_t *list = NULL;
	const json_t *sandbox;
	struct error error;
	size_t index;
	int result = client_list_sandboxes(selector, &list, &error), worst = EXIT_DONE;

	if (!result && selector && !json_array_size(json_object_get(list, "sandboxes")))
		result = fail(&error, ENOENT,
		              "no sandbox has those labels; 'postern ls --json' shows each one's");
	if (result)
		return command_failed(result, &error);
	json_array_foreach(json_object_get(list, "sandboxes"), index, sandbox) {
		int status = call_listed(call, sandbox);

		worst = MAX(worst, status);
	}
	return worst;
}

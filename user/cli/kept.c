/* postern kept: shows and changes what stays with containers across their restarts. */
#include "util/kept.h"

#include <errno.h>
#include <unistd.h>

#include "cli/options.h"
#include "cli/output/grid.h"
#include "cli/output/print.h"
#include "client/sandboxes.h"
#include "container/container.h"
#include "events/labels.h"
#include "util/text.h"

enum {
	OPTION_LOCKDOWN = OPTION_OWN,
	OPTION_LIFT,
	OPTION_DROP_POLICY,
};

struct action {
	const json_t *selector;
	bool lockdown, lift, drop_policy;
	size_t matched;
	json_t *rows;
};

static bool changes(const struct action *action)
{
	return action->lockdown || action->lift || action->drop_policy;
}

/* The file changes first, so a start meanwhile either sees that, or has its sandbox listed here. */
static int set_lockdown(const struct container *container, bool on, struct error *error)
{
	AUTO_JSON json_t *selector = json_pack("{s:s}", CONTAINER_LABEL, container->id);
	AUTO_JSON json_t *list = NULL;
	const json_t *sandbox;
	size_t i;
	int result = on ? kept_write_lockdown(container->folder, error)
	                : kept_remove(container->folder, KEPT_LOCKDOWN, error);

	result = result ?: client_list_sandboxes(selector, &list, error);
	json_array_foreach(json_object_get(list, "sandboxes"), i, sandbox) {
		result = client_call_sandbox(on ? "POST" : "DELETE", json_text(sandbox, "id") ?: "",
		                             "/lockdown", NULL, NULL, error);
		if (result && result != -ENOENT)
			return result;
		result = 0;
	}
	if (!result && on && container->pid > 0 &&
	    !json_array_size(json_object_get(list, "sandboxes")))
		return fail(error, ESRCH,
		            "it was running with no sandbox, so its lockdown holds only once it is "
		            "guarded; stop it, or use 'postern attach --container'");
	return result;
}

static int change(const struct action *action, const struct container *container,
                  struct error *error)
{
	int due = action->lift ? kept_has_lockdown(container->folder, error) : action->lockdown;
	int result = due > 0 ? set_lockdown(container, action->lockdown, error) : due;

	if (!result && action->drop_policy)
		result = kept_remove(container->folder, KEPT_POLICY, error);
	kept_sync(container->folder);
	return result;
}

static int visit(const struct container *container, void *context, struct error *error)
{
	struct action *action = context;
	AUTO_FREE char *name = container_display_name(container);
	AUTO_JSON json_t *row = NULL;

	if (!labels_match(action->selector, container->labels))
		return 0;
	action->matched++;
	if (!container->folder && (action->lockdown || geteuid()))
		return fail(error, EACCES,
		            "%s: cannot open the engine's folder for it; that needs root, and with "
		            "Docker a container that has started before",
		            name);
	if (!container->folder)
		return 0;

	int result = changes(action) ? change(action, container, error) : 0;

	result = result ?: kept_describe(container->folder, &row, error);
	if (result)
		return fail(error, -result, "%s: %s", name, error->text);
	if (!json_is_true(json_object_get(row, "lockdown")) &&
	    !json_array_size(json_object_get(row, "policy")))
		return 0;
	json_object_set_new(row, "id", text_json(container->id));
	json_object_set_new(row, "name", text_json(name));
	json_object_set_new(row, "running", json_boolean(container->pid > 0));
	return json_array_append(action->rows, row);
}

static int visit_named(const char *name, struct action *action, struct error *error)
{
	AUTO(container_release) struct container container = { 0 };

	return container_find(name, &container, error) ?: visit(&container, action, error);
}

static void print_rows(const json_t *rows)
{
	AUTO(grid_release) struct grid grid = { .align = "llll" };
	const json_t *row;
	size_t i;

	grid_add_heading(&grid, "CONTAINER STATE LOCKDOWN POLICY");
	json_array_foreach(rows, i, row) {
		const json_t *files = json_object_get(row, "policy");
		const char *first = json_string_value(json_array_get(files, 0)) ?: "-";

		grid_add(&grid, "%s", json_text(row, "name") ?: "-");
		grid_add(&grid,
		         json_is_true(json_object_get(row, "running")) ? "running" : "stopped");
		grid_add(&grid, json_is_true(json_object_get(row, "lockdown")) ? "yes" : "no");
		if (json_array_size(files) > 1)
			grid_add(&grid, "%s and %zu more", first, json_array_size(files) - 1);
		else
			grid_add(&grid, "%s", first);
	}
	grid_print(&grid, "");
}

static int run(int argc, char **argv)
{
	static const struct option known[] = {
		{ "lockdown", no_argument, NULL, OPTION_LOCKDOWN },
		{ "lift", no_argument, NULL, OPTION_LIFT },
		{ "drop-policy", no_argument, NULL, OPTION_DROP_POLICY },
		LABEL_OPTION,
		JSON_OPTION,
		{ 0 },
	};
	AUTO(options_release) struct options options = { &command_kept, .known = known };
	AUTO_JSON json_t *reply = json_pack("{s:[]}", "containers");
	struct action action = { .rows = json_object_get(reply, "containers") };
	struct error error;

	for (int option; (option = options_next(&options, argc, argv)) != OPTION_END;) {
		if (option == OPTION_EXIT)
			return options.status;
		action.lockdown |= option == OPTION_LOCKDOWN;
		action.lift |= option == OPTION_LIFT;
		action.drop_policy |= option == OPTION_DROP_POLICY;
	}
	action.selector = options.labels;
	if (action.lockdown && action.lift)
		return command_misused(&command_kept, "give either --lockdown or --lift");
	if (optind < argc && action.selector)
		return command_misused(&command_kept, "give either containers or --label");
	if (optind == argc && !action.selector && changes(&action))
		return command_misused(&command_kept, "name the containers, or give --label");

	int result = optind == argc ? container_each(visit, &action, &error) : 0;

	for (int i = optind; !result && i < argc; i++)
		result = visit_named(argv[i], &action, &error);
	if (!result && action.selector && !action.matched)
		result = fail(
			&error, ENOENT,
			"no container has those labels; the engine's 'inspect' shows each one's");
	if (options.json)
		print_json(reply);
	else
		print_rows(action.rows);
	fflush(stdout);
	return result ? command_failed(result, &error) : EXIT_DONE;
}

const struct command command_kept = {
	.name = "kept",
	.summary = "show or change what stays with containers across restarts",
	.help = "Usage: postern kept [CONTAINER... | --label KEY=VALUE] [OPTION...]\n\n"
		"Lists the containers of Docker and Podman, running or not, whose next start gets\n"
		"a lockdown or the policy of a 'reload -p'. After a change, it lists what is "
		"left.\n\n"
		"  --lockdown          lock them down, now and for later starts\n"
		"  --lift              lift the lockdown, now and for later starts\n"
		"  --drop-policy       go back to the container's own policy at its next start\n"
		"  --label KEY=VALUE   only containers that have this label in their engine;\n"
		"                      repeats, all must match\n" JSON_HELP,
	.run = run,
};

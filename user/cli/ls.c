/* postern ls: a line for each sandbox. */
#include "cli/options.h"
#include "cli/output/grid.h"
#include "cli/output/print.h"
#include "client/sandboxes.h"
#include "util/text.h"

static void add_row(struct grid *grid, const json_t *sandbox)
{
	static const char *const words[] = { "name", "id", "state", "mode", "coverage" };
	const json_t *counts = json_object_get(sandbox, "counts");
	const json_t *targets = json_object_get(sandbox, "targets");
	AUTO_FREE char *first = target_format(json_array_get(targets, 0));

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		grid_add(grid, "%s", json_text(sandbox, words[i]) ?: "-");
	grid_add(grid, "%lld",
	         json_count(counts, "deny") + json_count(counts, "would-deny") +
	                 json_count(counts, "lost"));
	grid_add(grid, "%s", size_format(json_count(sandbox, "sent")).text);
	grid_add(grid, "%s", time_left_format(sandbox).text);
	if (json_array_size(targets) > 1)
		grid_add(grid, "%s and %zu more", first, json_array_size(targets) - 1);
	else
		grid_add(grid, "%s", first);
}

static void print_list(const json_t *sandboxes)
{
	AUTO(grid_release) struct grid grid = { .align = "lllllrrrl" };
	const json_t *sandbox;
	size_t index;

	grid_add_heading(&grid, "NAME ID STATE MODE COVERAGE DENIED SENT LEFT TARGET");
	json_array_foreach(sandboxes, index, sandbox)
		add_row(&grid, sandbox);
	grid_print(&grid, "");
}

static int run(int argc, char **argv)
{
	static const struct option known[] = { JSON_OPTION, { 0 } };
	struct options options = { &command_ls, .known = known };
	AUTO_JSON json_t *reply = NULL;
	struct error error;

	if (options_next(&options, argc, argv) == OPTION_EXIT)
		return options.status;
	if (optind < argc)
		return command_misused(&command_ls, "'%s' was not expected", argv[optind]);

	int result = client_list_sandboxes(&reply, &error);

	if (result)
		return command_failed(result, &error);
	if (options.json)
		print_json(reply);
	else
		print_list(json_object_get(reply, "sandboxes"));
	return EXIT_DONE;
}

const struct command command_ls = {
	.name = "ls",
	.summary = "list the sandboxes",
	.help = "Usage: postern ls [--json]\n\n"
		"Lists the sandboxes, oldest first. DENIED includes what audit mode would deny,\n"
		"and LEFT is the time until a sandbox's timeout.\n\n" JSON_HELP,
	.run = run,
};

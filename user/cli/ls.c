/* postern ls: a line for each sandbox. */
#include <string.h>
#include <time.h>

#include "cli/options.h"
#include "cli/output/grid.h"
#include "cli/output/print.h"
#include "client/sandboxes.h"
#include "util/clock.h"
#include "util/text.h"
#include "util/timestamp.h"

#define MAX_COMMAND_SHOWN 60

/* The start in local time, with its date once it is a day ago. */
static struct units_text start_format(const json_t *sandbox)
{
	struct units_text text = { "-" };
	__u64 started;
	struct tm local;

	if (timestamp_parse(json_text(sandbox, "started") ?: "", &started) &&
	    localtime_r(&(time_t){ started / SECOND }, &local))
		strftime(text.text, sizeof(text.text),
		         started + 86400 * SECOND > clock_read(CLOCK_REALTIME) ? "%T" : "%F %R",
		         &local);
	return text;
}

/* The cgroup of a `run` only repeats the id, so the command is shown in its place. */
static void add_target(struct grid *grid, const json_t *sandbox)
{
	const json_t *targets = json_object_get(sandbox, "targets");
	AUTO_FREE char *first = target_format(json_array_get(targets, 0));
	AUTO_FREE char *command = command_format(sandbox);
	AUTO_FREE char *start = text_clipped(command ?: "", MAX_COMMAND_SHOWN);

	if (command)
		grid_add(grid, "%s since %s: %s", json_text(sandbox, "user") ?: "run",
		         start_format(sandbox).text, start);
	else if (json_array_size(targets) > 1)
		grid_add(grid, "%s and %zu more", first, json_array_size(targets) - 1);
	else
		grid_add(grid, "%s", first);
}

static void add_row(struct grid *grid, const json_t *sandbox)
{
	static const char *const words[] = { "name", "id", "state", "mode", "coverage" };
	const json_t *counts = json_object_get(sandbox, "counts");
	bool has_problem = json_array_size(json_object_get(sandbox, "problems"));

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		grid_add(grid, "%s%s", json_text(sandbox, words[i]) ?: "-",
		         has_problem && !strcmp(words[i], "state") ? "!" : "");
	if (counts)
		grid_add(grid, "%lld",
		         json_count(counts, "deny") + json_count(counts, "would-deny") +
		                 json_count(counts, "lost"));
	else
		grid_add(grid, "-");
	grid_add(grid, "%s", counts ? size_format(json_count(sandbox, "sent")).text : "-");
	grid_add(grid, "%s", time_left_format(sandbox).text);
	add_target(grid, sandbox);
}

/* Each problem is printed once, since one of the daemon's is every sandbox's. */
static void print_problems(const json_t *sandboxes)
{
	AUTO_JSON json_t *names_by_problem = json_object();
	json_t *sandbox, *problem, *names;
	const char *text;
	size_t i, j;

	json_array_foreach(sandboxes, i, sandbox)
		json_array_foreach(json_object_get(sandbox, "problems"), j, problem) {
			text = json_string_value(problem);
			if (!json_object_get(names_by_problem, text))
				json_object_set_new(names_by_problem, text, json_array());
			json_array_append(json_object_get(names_by_problem, text),
			                  json_object_get(sandbox, "name"));
		}
	fflush(stdout);
	json_object_foreach(names_by_problem, text, names) {
		const char *first = json_string_value(json_array_get(names, 0)) ?: "-";

		if (json_array_size(names) > 1)
			complain("%s and %zu more: %s", first, json_array_size(names) - 1, text);
		else
			complain("%s: %s", first, text);
	}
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
	print_problems(sandboxes);
}

static int run(int argc, char **argv)
{
	static const struct option known[] = { LABEL_OPTION, JSON_OPTION, { 0 } };
	AUTO(options_release) struct options options = { &command_ls, .known = known };
	AUTO_JSON json_t *reply = NULL;
	struct error error;

	if (options_next(&options, argc, argv) == OPTION_EXIT)
		return options.status;
	if (optind < argc)
		return command_misused(&command_ls, "'%s' was not expected", argv[optind]);

	int result = client_list_sandboxes(options.labels, &reply, &error);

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
	.help = "Usage: postern ls [--label KEY=VALUE] [--json]\n\n"
		"Lists the sandboxes, oldest first. DENIED includes what audit mode would deny,\n"
		"and LEFT is the time until a sandbox's timeout. The TARGET of a 'run' is its\n"
		"user, start time and command. A '!' after the STATE marks a problem, which is\n"
		"then explained on standard error.\n\n" SELECTOR_HELP JSON_HELP,
	.run = run,
};

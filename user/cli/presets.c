/* postern presets: lists the built-in policies, or prints one. */
#include "policy/presets.h"
#include "cli/options.h"
#include "cli/output/grid.h"
#include "cli/output/print.h"
#include "policy/policy.h"

/* Returns NULL after a complaint. */
static json_t *describe(const struct preset *preset)
{
	AUTO_JSON json_t *source = json_pack("{s:[s]}", "use", preset->name);
	AUTO(policy_release) struct policy *policy = NULL;
	struct error error;

	if (policy_load(source, &policy, &error)) {
		complain("%s", error.text);
		return NULL;
	}

	json_t *allow = json_array();

	for (size_t i = 0; i < policy->rule_count; i++)
		if (!policy->rules[i].deny)
			json_array_append_new(allow, json_string(policy->rules[i].text));
	return json_pack("{s:s, s:s, s:o, s:s}", "name", preset->name, "summary", preset->summary,
	                 "allow", allow, "text", preset->text);
}

static int list(bool json)
{
	AUTO(grid_release) struct grid grid = { .align = "ll" };
	AUTO_JSON json_t *all = json_pack("{s:[]}", "presets");

	grid_add_heading(&grid, "NAME ALLOWS");
	for (const struct preset *preset = presets; preset->name; preset++) {
		if (json_array_append_new(json_object_get(all, "presets"), describe(preset)))
			return EXIT_FAILED;
		grid_add(&grid, "%s", preset->name);
		grid_add(&grid, "%s", preset->summary);
	}
	if (json)
		print_json(all);
	else
		grid_print(&grid, "");
	return EXIT_DONE;
}

static int show(const char *name, bool json)
{
	const struct preset *preset = preset_find(name);

	if (!preset) {
		complain("there is no such preset as '%.100s'; 'postern presets' lists them", name);
		return EXIT_USAGE;
	}

	AUTO_JSON json_t *description = describe(preset);

	if (!description)
		return EXIT_FAILED;
	if (json)
		print_json(description);
	else
		fputs(preset->text, stdout);
	return EXIT_DONE;
}

static int run(int argc, char **argv)
{
	static const struct option known[] = { JSON_OPTION, { 0 } };
	AUTO(options_release) struct options options = { &command_presets, .known = known };

	if (options_next(&options, argc, argv) == OPTION_EXIT)
		return options.status;
	if (argc - optind > 1)
		return command_misused(&command_presets, "name one preset, or none");
	return optind == argc ? list(options.json) : show(argv[optind], options.json);
}

const struct command command_presets = {
	.name = "presets",
	.summary = "list the built-in policies, or print one",
	.help = "Usage: postern presets [--json] [PRESET]\n\n"
		"Lists the presets, which '--use PRESET' or 'use: [PRESET]' adds to a policy.\n"
		"With a name, prints that preset as a policy file. Needs no root.\n\n" JSON_HELP,
	.run = run,
};

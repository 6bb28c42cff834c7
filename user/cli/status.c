/* postern status: all that is known of one sandbox. */
#include "cli/options.h"
#include "cli/output/grid.h"
#include "cli/output/print.h"
#include "client/sandboxes.h"
#include "util/text.h"

/* More rows than this would push the rest of the status off the screen. */
#define MAX_ROWS 50

static void print_identity(const json_t *sandbox)
{
	AUTO_FREE char *command = command_format(sandbox);
	const json_t *value;
	const char *key;
	size_t index;

	print_line("%s: %s", json_text(sandbox, "name") ?: "", json_text(sandbox, "state") ?: "");
	print_fields("problem", json_object_get(sandbox, "problems"));
	print_field("id", json_text(sandbox, "id"));
	print_field("started", json_text(sandbox, "started"));
	print_field("command", command);
	print_field("user", json_text(sandbox, "user"));
	json_object_foreach(json_object_get(sandbox, "labels"), key, value) {
		AUTO_FREE char *label = xasprintf("%s=%s", key, json_string_value(value) ?: "");

		print_field("label", label);
	}
	json_array_foreach(json_object_get(sandbox, "targets"), index, value) {
		AUTO_FREE char *target = target_format(value);

		print_field("target", target);
	}
	print_field("coverage", json_text(sandbox, "coverage"));
	print_fields("gap", json_object_get(sandbox, "gaps"));
}

static void print_settings(const json_t *sandbox)
{
	const json_t *kept = json_object_get(sandbox, "kept");

	print_field("mode", json_text(sandbox, "mode"));
	print_field("inbound", json_text(sandbox, "inbound"));
	print_fields(json_is_true(json_object_get(sandbox, "watch")) ? "watching" : "file",
	             json_object_get(sandbox, "files"));
	if (json_object_get(sandbox, "time_left"))
		print_field("timeout", time_left_format(sandbox).text);
	if (json_is_true(json_object_get(kept, "lockdown")))
		print_field("keeps", "its lockdown");
	print_fields("keeps", json_object_get(kept, "policy"));
}

static void print_secret(const json_t *secret)
{
	AUTO_FREE char *text = xasprintf("%s, from %s, for", json_text(secret, "name") ?: "",
	                                 json_text(secret, "file") ?: "the caller's variable");
	const json_t *host;
	size_t index;

	json_array_foreach(json_object_get(secret, "to"), index, host) {
		AUTO_FREE char *before = text;

		text = xasprintf("%s%s %s", before, index ? "," : "",
		                 json_string_value(host) ?: "");
	}
	print_field("secret", text);
}

static void print_proxy(const json_t *proxy)
{
	const char *file = json_text(proxy, "auth_file");
	AUTO_FREE char *text = xasprintf(
		"%s%s%s%s", json_text(proxy, "url") ?: "",
		json_is_true(json_object_get(proxy, "default")) ? ", the daemon's default" : "",
		file ? ", with the password in " : "", file ?: "");

	print_field("proxy", text);
}

static void print_gateway(const json_t *sandbox)
{
	const json_t *secret;
	size_t index;

	print_fields("decrypts", json_object_get(sandbox, "decrypted"));
	json_array_foreach(json_object_get(sandbox, "secrets"), index, secret)
		print_secret(secret);
	if (json_object_get(sandbox, "proxy"))
		print_proxy(json_object_get(sandbox, "proxy"));
}

static void print_usage(const json_t *sandbox)
{
	const json_t *counts = json_object_get(sandbox, "counts");
	struct units_text sent = size_format(json_count(sandbox, "sent"));
	AUTO_FREE char *of_budget =
		xasprintf("%s of %s", sent.text, size_format(json_count(sandbox, "max_sent")).text);
	AUTO_FREE char *events =
		xasprintf("%lld deny, %lld would-deny, %lld quiet, %lld allow, %lld lost",
	                  json_count(counts, "deny"), json_count(counts, "would-deny"),
	                  json_count(counts, "quiet"), json_count(counts, "allow"),
	                  json_count(counts, "lost"));
	AUTO_FREE char *learned = xasprintf(
		"%zu of %lld, %lld evicted", json_array_size(json_object_get(sandbox, "learned")),
		json_count(sandbox, "learned_quota"), json_count(sandbox, "evicted"));

	print_field("sent", json_object_get(sandbox, "max_sent") ? of_budget : sent.text);
	print_field("events", events);
	print_field("learned", learned);
}

static void add_rule(struct grid *grid, const json_t *rule)
{
	const char *reason = json_text(rule, "reason");

	grid_add(grid, "%s", json_text(rule, "effect") ?: "-");
	grid_add(grid, "%s", json_text(rule, "rule") ?: "-");
	grid_add(grid, "%lld", json_count(rule, "hits"));
	grid_add(grid, "%s", time_left_format(rule).text);
	grid_add(grid, "%s%s%s", json_text(rule, "origin") ?: "-", reason ? ": " : "",
	         reason ?: "");
}

static void add_learned(struct grid *grid, const json_t *learned)
{
	grid_add(grid, "%s", json_text(learned, "name") ?: "-");
	grid_add(grid, "%s", json_text(learned, "addr") ?: "-");
	grid_add(grid, "%s", time_left_format(learned).text);
}

static const struct section {
	const char *key, *heading, *align;
	void (*add_row)(struct grid *grid, const json_t *item);
} sections[] = {
	{ "rules", "EFFECT RULE HITS LEFT FROM", "llrrl", add_rule },
	{ "learned", "NAME ADDRESS LEFT", "llr", add_learned },
};

/* A grant is shown however many rules come before it. */
static bool is_grant(const json_t *item)
{
	return text_starts_with(json_text(item, "effect") ?: "", "grant");
}

static void print_section(const struct section *section, const json_t *items)
{
	AUTO(grid_release) struct grid grid = { .align = section->align };
	size_t index, hidden = 0;
	const json_t *item;

	if (!json_array_size(items))
		return;
	grid_add_heading(&grid, section->heading);
	json_array_foreach(items, index, item) {
		if (index < MAX_ROWS || is_grant(item))
			section->add_row(&grid, item);
		else
			hidden++;
	}
	putchar('\n');
	grid_print(&grid, "  ");
	if (hidden)
		print_line("  and %zu more, which --json lists", hidden);
}

static void print_status(const json_t *sandbox)
{
	print_identity(sandbox);
	if (json_says(sandbox, "state", "orphaned"))
		return;
	print_settings(sandbox);
	print_gateway(sandbox);
	print_usage(sandbox);
	for (size_t i = 0; i < ARRAY_SIZE(sections); i++)
		print_section(&sections[i], json_object_get(sandbox, sections[i].key));
}

static int run(int argc, char **argv)
{
	static const struct option known[] = { JSON_OPTION, { 0 } };
	struct options options = { &command_status, .known = known };
	AUTO_JSON json_t *sandbox = NULL;
	struct error error;

	if (options_next(&options, argc, argv) == OPTION_EXIT)
		return options.status;
	if (argc - optind != 1)
		return command_misused(&command_status,
		                       "name one sandbox; 'postern ls' lists them");

	int result = client_call_sandbox("GET", argv[optind], "", NULL, &sandbox, &error);

	if (result)
		return command_failed(result, &error);
	if (options.json)
		print_json(sandbox);
	else
		print_status(sandbox);
	return EXIT_DONE;
}

const struct command command_status = {
	.name = "status",
	.summary = "show a sandbox's targets, rules, addresses and problems",
	.help = "Usage: postern status [--json] SANDBOX\n\n"
		"Shows a sandbox, given by name or id: anything that is wrong, its targets and\n"
		"coverage, the hosts that are decrypted, its secrets' names, its proxy, the bytes\n"
		"it sent, its rules with their hits, the addresses that it learned, and the time\n"
		"that each has left.\n\n" JSON_HELP,
	.run = run,
};

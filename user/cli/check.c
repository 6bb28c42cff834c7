/* postern check: validates policy files. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/options.h"
#include "cli/output/print.h"
#include "policy/proxy.h"
#include "policy/routes.h"
#include "policy/warnings.h"
#include "util/file.h"
#include "util/text.h"

/* Standard input and FIFOs are read here, because policy_load() reads nothing that could block. */
static int load(const char *path, struct policy **policy, struct error *error)
{
	AUTO_JSON json_t *source = NULL;
	AUTO_FREE char *text = NULL;
	bool input = !strcmp(path, "-");
	struct stat info;
	size_t size;

	if (input || (!stat(path, &info) && S_ISFIFO(info.st_mode))) {
		int result = input ? file_read_fd(STDIN_FILENO, POLICY_MAX_BYTES, &text, &size)
		                   : file_read(path, POLICY_MAX_BYTES, &text, &size);

		if (result) {
			error_format(error, -result, "cannot read %s: %m", path);
			return result;
		}
		source = json_pack("{s:[{s:o, s:o}]}", "documents", "name",
		                   text_json(input ? "<stdin>" : path), "text",
		                   json_stringn_nocheck(text, size));
	} else {
		source = json_pack("{s:[o]}", "files", json_string_nocheck(path));
	}
	return policy_load(source, policy, error);
}

static json_t *check_file(const char *path)
{
	AUTO(policy_release) struct policy *policy = NULL;
	struct error error;

	if (load(path, &policy, &error))
		return json_pack("{s:o, s:b, s:o, s:[]}", "file", text_json(path), "valid", false,
		                 "error", text_json(error.text), "warnings");

	AUTO_FREE char *proxy = policy->proxy ? proxy_url(policy->proxy) : NULL;
	json_t *decrypted = policy_decrypts(policy) ? policy_decrypted_hosts(policy) : NULL;

	return json_pack("{s:o, s:b, s:I, s:o, s:o*, s:s*}", "file", text_json(path), "valid", true,
	                 "rules", (json_int_t)policy->rule_count, "warnings",
	                 policy_warnings(policy), "decrypted", decrypted, "proxy", proxy);
}

static void print_report(const json_t *report)
{
	const json_t *warnings = json_object_get(report, "warnings"), *warning;
	json_int_t rules = json_count(report, "rules");
	AUTO_FREE char *file = text_printable(json_text(report, "file"));
	size_t count = json_array_size(warnings), index;

	json_array_foreach(warnings, index, warning) {
		AUTO_FREE char *origin = text_printable(json_text(warning, "origin"));

		printf("%s: warning: %s %s\n", origin, json_text(warning, "rule"),
		       json_text(warning, "message"));
	}
	printf("%s: valid, %lld rule%s", file, rules, rules == 1 ? "" : "s");
	if (count)
		printf(", %zu warning%s", count, count == 1 ? "" : "s");
	putchar('\n');
	print_fields("decrypts", json_object_get(report, "decrypted"));
	print_field("proxy", json_text(report, "proxy"));
}

static int run(int argc, char **argv)
{
	static const struct option known[] = { JSON_OPTION, { 0 } };
	AUTO(options_release) struct options options = { &command_check, .known = known };
	int status = EXIT_DONE;

	if (options_next(&options, argc, argv) == OPTION_EXIT)
		return options.status;
	if (optind == argc)
		return command_misused(&command_check, "name a policy file");
	for (int i = optind; i < argc; i++) {
		AUTO_JSON json_t *report = check_file(argv[i]);
		const char *error = json_text(report, "error");

		if (error)
			status = EXIT_USAGE;
		if (options.json)
			print_json(report);
		else if (error)
			complain("%s", error);
		else
			print_report(report);
	}
	return status;
}

const struct command command_check = {
	.name = "check",
	.summary = "validate policy files, and warn of rules that mislead",
	.help = "Usage: postern check [--json] FILE...\n\n"
		"Loads each policy by itself, with the files that it uses. It warns of rules\n"
		"that have no effect, that another gets around, or that cover more or less\n"
		"than they seem to. It lists the hosts that are decrypted, and the proxy. A FILE\n"
		"of - is standard input. Needs no root.\n\n"
		"  --json   one JSON object for each file, a line each\n\n"
		"Exits with 0 if every file is valid, warnings or not, and with 2 otherwise.\n",
	.run = run,
};

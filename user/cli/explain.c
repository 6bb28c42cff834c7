/* postern explain: the verdict for one destination, and the rule behind it. */
#include <errno.h>
#include <string.h>

#include "cli/options.h"
#include "cli/output/print.h"
#include "client/sandboxes.h"
#include "dns/files.h"
#include "policy/query.h"
#include "util/clock.h"
#include "util/net.h"
#include "util/text.h"

enum {
	OPTION_RESOLVES_TO = OPTION_OWN
};

static void print_heading(const json_t *answer)
{
	const char *name = json_text(answer, "name"), *address = json_text(answer, "addr");
	const json_t *port = json_object_get(answer, "port");

	printf("%s ", json_text(answer, "verdict"));
	printf(!name && port && strchr(address, ':') ? "[%s]" : "%s", name ?: address);
	if (port)
		printf(":%lld", json_integer_value(port));
	printf("/%s", json_text(answer, "proto"));
	if (name && address)
		printf(" at %s", address);
	putchar('\n');
}

static void print_checks(const json_t *checks)
{
	const char *first = json_string_value(json_array_get(checks, 0));
	const char *second = json_string_value(json_array_get(checks, 1));
	AUTO_FREE char *by_name = xasprintf("by name (check: %s%s%s)", first ?: "",
	                                    second ? " or " : "", second ?: "");

	print_field("held",
	            first ? by_name : "by address only: any site at the address is reachable");
}

static void print_request(const json_t *answer)
{
	const char *method = json_text(answer, "method");
	AUTO_FREE char *request =
		method ? xasprintf("%s %s", method, json_text(answer, "path")) : NULL;

	print_field("request", request);
}

static const char *describe_route(const json_t *answer)
{
	bool proxied = json_is_true(json_object_get(answer, "proxied"));

	if (json_is_true(json_object_get(answer, "decrypted")))
		return proxied ? "decrypted, and sent on through the proxy" : "decrypted";
	return proxied ? "sent through the proxy, not decrypted" : NULL;
}

static void print_answer(const json_t *answer)
{
	print_heading(answer);
	print_request(answer);
	print_field("reason", json_text(answer, "reason"));
	print_field("detail", json_text(answer, "detail"));
	print_field("logged", json_object_get(answer, "quiet") ? "as quiet" : NULL);
	print_field("rule", json_text(answer, "rule"));
	print_field("from", json_text(answer, "origin"));
	if (json_object_get(answer, "checks"))
		print_checks(json_object_get(answer, "checks"));
	print_field("gateway", describe_route(answer));
	print_field("hint", json_text(answer, "hint"));
	print_fields("note", json_object_get(answer, "notes"));
}

static int print_result(const json_t *answer, bool json)
{
	(json ? print_json : print_answer)(answer);
	return json_text(answer, "reason") ? EXIT_FAILED : EXIT_DONE;
}

static int explain_sandbox(const char *sandbox, const char *destination, const char *resolved,
                           bool json)
{
	AUTO_FREE char *where = client_uri_encode(destination),
		       *address = client_uri_encode(resolved ?: "");
	AUTO_FREE char *route = xasprintf("/explain?destination=%s%s%s", where,
	                                  resolved ? "&resolves_to=" : "", address);
	AUTO_JSON json_t *answer = NULL;
	struct error error;
	int result = client_call_sandbox("GET", sandbox, route, NULL, &answer, &error);

	if (result == -ENOENT)
		return command_misused(&command_explain, "%s, and a policy file goes after -p",
		                       error.text);
	return result ? command_failed(result, &error) : print_result(answer, json);
}

static int explain_policy(const json_t *source, struct query query, bool json)
{
	AUTO(policy_release) struct policy *policy = NULL;
	AUTO(search_clear) struct search_list search = { 0 };
	struct error error;

	if (policy_load(source, &policy, &error) || query_mark_own(&query, &error) ||
	    dns_read_search_list(&search, &error)) {
		complain("%s", error.text);
		return EXIT_USAGE;
	}
	query.search = &search;

	AUTO(ruleset_release) struct ruleset *ruleset = ruleset_compile(policy);
	AUTO_JSON json_t *answer = query_answer(&query, policy, ruleset, clock_now());

	return print_result(answer, json);
}

static int run(int argc, char **argv)
{
	static const struct option known[] = {
		POLICY_OPTIONS,
		JSON_OPTION,
		{ "resolves-to", required_argument, NULL, OPTION_RESOLVES_TO },
		{ 0 },
	};
	AUTO(options_release) struct options options = { &command_explain, .known = known };
	const char *resolved = NULL;
	struct query query;
	struct error error;

	for (int option; (option = options_next(&options, argc, argv)) != OPTION_END;) {
		if (option == OPTION_EXIT)
			return options.status;
		resolved = optarg;
	}

	const char *sandbox = argc - optind == 2 && !options.source ? argv[optind++] : NULL;

	if (argc - optind != 1)
		return command_misused(&command_explain,
		                       "give a sandbox or a policy, and one destination");
	if (query_parse(argv[optind], &query, &error))
		return command_misused(&command_explain, "%s", error.text);
	if (resolved && (query.has_address || !address_parse(resolved, &query.address)))
		return command_misused(
			&command_explain,
			"--resolves-to takes an address, for a destination with a name");
	query.has_address |= resolved != NULL;
	if (sandbox)
		return explain_sandbox(sandbox, argv[optind], resolved, options.json);
	return explain_policy(options.source, query, options.json);
}

const struct command command_explain = {
	.name = "explain",
	.summary = "give the verdict for one destination, and the deciding rule",
	.help = "Usage: postern explain (POLICY | SANDBOX) [OPTION...] DESTINATION\n\n"
		"Says whether a policy, or a running sandbox with its grants and its state,\n"
		"allows a destination, and why. It sends nothing, not even a look-up. Only a\n"
		"sandbox needs root.\n\n"
		"DESTINATION is NAME or ADDRESS with :PORT, :PORT/udp or /icmp, or a URL. With no\n"
		"port it is TCP 443. A short name is completed by the search list. For the\n"
		"'http' rules, ask for a request: 'POST https://NAME/PATH'. A bare URL with a\n"
		"path means GET.\n\n"
		"  --resolves-to ADDR  judge the name at this address, not at some public "
		"one\n" JSON_HELP "\n" POLICY_HELP "\n"
		"Exits with 0 if it is allowed, 1 if it is denied or would be but for audit mode,\n"
		"and 2 for a bad policy or destination, or an unknown sandbox.\n",
	.run = run,
};

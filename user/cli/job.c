/* postern job: guards the rest of a CI job, and reports on it at its end. */
#include "job/job.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "cli/job_report.h"
#include "cli/options.h"
#include "cli/output/print.h"
#include "client/sandboxes.h"
#include "client/secrets.h"
#include "job/caller.h"
#include "util/text.h"

enum {
	OPTION_FAIL_ON_DENY = OPTION_OWN,
	OPTION_POLICY_OUT,
	OPTION_HTML_OUT,
};

static void print_start(const json_t *summary)
{
	const json_t *gap;
	size_t index;

	print_line("job: %s, until 'postern job finish'",
	           json_says(summary, "mode", "audit") ? "auditing" : "enforcing");
	fflush(stdout);
	json_array_foreach(json_object_get(summary, "warnings"), index, gap)
		complain("not covered: %s", json_string_value(gap) ?: "");
	client_print_warnings();
	if (json_object_get(summary, "decrypts"))
		complain("some hosts are decrypted; give later steps the variables that "
		         "'postern env job' prints");
}

static int start(int argc, char **argv)
{
	static const struct option known[] = { POLICY_OPTIONS, LABEL_OPTION, { 0 } };
	AUTO(options_release) struct options options = { &command_job, .known = known };
	AUTO(policy_release) struct policy *policy = NULL;
	AUTO_JSON json_t *summary = NULL;
	struct error error;

	if (options_next(&options, argc, argv) == OPTION_EXIT)
		return options.status;
	if (optind < argc)
		return command_misused(&command_job, "'%s' was not expected", argv[optind]);

	AUTO_JSON json_t *request =
		json_pack("{s:s, s:O*}", "name", JOB_NAME, "labels", options.labels);

	options_put_policy(&options, request);

	int result = policy_load(json_object_get(request, "policy"), &policy, &error)
	                     ?: client_put_secrets(request, policy, environ, true, &error);

	if (result)
		return command_failed(result, &error);
	if (job_start(request, &summary, &error)) {
		complain("%s", error.text);
		return EXIT_FAILED;
	}
	print_start(summary);
	return EXIT_DONE;
}

static int finish(int argc, char **argv)
{
	static const struct option known[] = {
		{ "fail-on-deny", no_argument, NULL, OPTION_FAIL_ON_DENY },
		{ "policy-out", required_argument, NULL, OPTION_POLICY_OUT },
		{ "html-out", required_argument, NULL, OPTION_HTML_OUT },
		{ 0 },
	};
	AUTO(options_release) struct options options = { &command_job, .known = known };
	AUTO(job_outcome_release) struct job_outcome outcome = { 0 };
	struct job_files files = { 0 };
	bool fail_on_deny = false, denied;
	struct error error;

	for (int option; (option = options_next(&options, argc, argv)) != OPTION_END;) {
		if (option == OPTION_EXIT)
			return options.status;
		fail_on_deny |= option == OPTION_FAIL_ON_DENY;
		files.policy = option == OPTION_POLICY_OUT ? optarg : files.policy;
		files.html = option == OPTION_HTML_OUT ? optarg : files.html;
	}
	if (optind < argc)
		return command_misused(&command_job, "'%s' was not expected", argv[optind]);

	int result = job_finish(&outcome, &error) ?: job_report(&outcome, &files, &denied, &error);

	fflush(stdout);
	for (size_t i = 0; i < json_array_size(outcome.faults); i++)
		complain("%s", json_string_value(json_array_get(outcome.faults, i)));
	if (result)
		complain("%s", error.text);
	if (result || json_array_size(outcome.faults))
		return EXIT_FAILED;
	return fail_on_deny && denied ? EXIT_DENIED : EXIT_DONE;
}

static int run_runtime(char **words)
{
	struct runtime runtime;
	struct error error;
	int result = runtime_parse((const char *const *)words, &runtime, &error)
	                     ?: job_run_runtime(&runtime, &error);

	if (result >= 0)
		return result;
	runtime_report_error(&runtime, &error);
	return EXIT_FAILED;
}

static bool asks_for_help(char **argv)
{
	for (; *argv; argv++)
		if (!strcmp(*argv, "--help") || !strcmp(*argv, "-h"))
			return true;
	return false;
}

/* sudo comes before the options are read, since those may take the policy from standard input. */
static int run(int argc, char **argv)
{
	const char *verb = argv[1] ?: "";
	bool starts = !strcmp(verb, "start");
	struct error error;

	if (argc > 2 && !strcmp(verb, "runtime"))
		return run_runtime(argv + 2);
	if (!starts && strcmp(verb, "finish") != 0)
		return asks_for_help(argv) ? command_help(&command_job)
		                           : command_misused(&command_job, "say start or finish");
	if (geteuid() && !asks_for_help(argv) && caller_exec_sudo(argv, &error)) {
		complain("%s", error.text);
		return EXIT_FAILED;
	}
	return (starts ? start : finish)(argc - 1, argv + 1);
}

const struct command command_job = {
	.name = "job",
	.summary = "guard the rest of a CI job, with its containers and builds",
	.help = "Usage: postern job start [POLICY] [--label KEY=VALUE]\n"
		"       postern job finish [OPTION...]\n\n"
		"For a CI job that has a machine to itself. 'start' guards the runner's cgroup,\n"
		"and so every later step, and all of the machine's Docker: containers, pulls and\n"
		"builds. They reach each other with no rule. Both commands call sudo "
		"themselves.\n\n"
		"'finish' ends the guard and prints the report, also to $GITHUB_STEP_SUMMARY.\n"
		"It exits with 1 if the guard was detached or widened.\n\n" POLICY_HELP "\n"
		"Options of start:\n"
		"  --label KEY=VALUE   a label for its events; repeats\n\n"
		"Options of finish:\n"
		"  --fail-on-deny      exit with 3 if anything was denied, would have been, or\n"
		"                      may be missing from the log\n"
		"  --html-out FILE     write the report as one self-contained web page\n"
		"  --policy-out FILE   write the policy that allows what the job used\n",
	.run = run,
};

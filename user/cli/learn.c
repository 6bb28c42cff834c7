/* postern learn: the smallest policy that lets an audited job run again. */
#include "report/learn.h"

#include <string.h>

#include "cli/options.h"
#include "cli/output/print.h"
#include "dns/files.h"
#include "report/learn_kubernetes.h"
#include "report/replay.h"

enum {
	OPTION_LOG = OPTION_OWN,
	OPTION_FORMAT
};

enum format {
	FORMAT_POLICY,
	FORMAT_KUBERNETES,
	FORMAT_JSON
};

struct lesson {
	struct learner learner;
	struct pod_group pods;
};

static const struct option known[] = {
	{ "log", repeatable_argument, NULL, OPTION_LOG },
	{ "policy", repeatable_argument, NULL, 'p' },
	{ "format", required_argument, NULL, OPTION_FORMAT },
	LABEL_OPTION,
	JSON_OPTION,
	{ 0 },
};

static void add_event(const json_t *event, void *context)
{
	struct lesson *lesson = context;

	learner_add(&lesson->learner, event);
	pod_group_add(&lesson->pods, event);
}

static void lesson_release(struct lesson *lesson)
{
	learner_release(&lesson->learner);
	pod_group_release(&lesson->pods);
}

static void print_policy(const json_t *proposal, bool has_baseline)
{
	if (json_array_size(json_object_get(proposal, "allow")) ||
	    json_object_get(proposal, "trusted_ranges"))
		printf("# %s Keep only what you trust.\n",
		       has_baseline ? "What the job used and the policy lacks."
		                    : "What the job used.");
	else
		puts(has_baseline ? "# There is no rule to add." : "# There is no rule to learn.");
	proposal_print(proposal, stdout);
}

static int learn(struct replay replay, const struct policy *policy, enum format format)
{
	AUTO(ruleset_release) struct ruleset *ruleset = policy ? ruleset_compile(policy) : NULL;
	AUTO(lesson_release) struct lesson lesson = { 0 };
	AUTO(search_clear) struct search_list search = { 0 };
	AUTO_JSON json_t *gaps = json_array();
	struct error error;

	replay.deliver = add_event;
	replay.context = &lesson;
	replay.from_kubectl = format == FORMAT_KUBERNETES;
	if ((policy && dns_read_search_list(&search, &error)) ||
	    replay_run(&replay, gaps, &error)) {
		complain("%s", error.text);
		return EXIT_FAILED;
	}
	if (lesson.learner.overflowed)
		json_array_append_new(gaps,
		                      json_string("there were too many destinations to keep"));

	AUTO_JSON json_t *proposal = learner_propose(
		&lesson.learner, &(struct baseline){ .ruleset = ruleset, .search = &search });
	AUTO_FREE char *missing = texts_join(gaps);

	proposal_add_suggestions(proposal);
	json_object_set(proposal, "gaps", gaps);
	if (format == FORMAT_JSON) {
		print_json(proposal);
	} else if (format == FORMAT_POLICY) {
		print_policy(proposal, policy);
	} else if (proposal_print_kubernetes(proposal, &lesson.pods, stdout, &error)) {
		complain("%s", error.text);
		return EXIT_FAILED;
	}
	if (*missing)
		complain("warning: the policy may be incomplete: %s", missing);
	return EXIT_DONE;
}

static int run(int argc, char **argv)
{
	AUTO(options_release)
	struct options options = { .command = &command_learn, .known = known };
	AUTO(policy_release) struct policy *policy = NULL;
	AUTO(replay_release) struct replay replay = { 0 };
	const char *format = "policy";
	struct error error;

	for (int option; (option = options_next(&options, argc, argv)) != OPTION_END;) {
		if (option == OPTION_EXIT)
			return options.status;
		if (option == OPTION_FORMAT)
			format = optarg;
		else
			replay_add_file(&replay, optarg);
	}

	bool kubernetes = !strcmp(format, "kubernetes");

	if (!kubernetes && strcmp(format, "policy") != 0)
		return command_misused(&command_learn, "--format is policy or kubernetes");
	if (kubernetes && options.json)
		return command_misused(&command_learn, "give either --json or --format kubernetes");
	replay.selector = options.labels;
	replay.sandbox = argv[optind];
	if (argc - optind > 1 || (!replay.sandbox && !replay.selector && !replay.file_count))
		return command_misused(&command_learn, "name one sandbox, or a file with --log");
	if (options.source && policy_load(options.source, &policy, &error)) {
		complain("%s", error.text);
		return EXIT_USAGE;
	}
	if (options.json)
		return learn(replay, policy, FORMAT_JSON);
	return learn(replay, policy, kubernetes ? FORMAT_KUBERNETES : FORMAT_POLICY);
}

const struct command command_learn = {
	.name = "learn",
	.summary = "print the smallest policy that lets an audited job run again",
	.help = "Usage: postern learn (SANDBOX | --log FILE) [OPTION...]\n\n"
		"Prints the smallest policy that allows what a sandbox connected to:\n\n"
		"  postern run --audit --log job.jsonl -- ./job\n"
		"  postern learn --log job.jsonl > policy.yaml\n"
		"  postern run -p policy.yaml -- ./job\n\n"
		"SANDBOX is a name or an id, also of one that has ended.\n\n"
		"  --log FILE          read FILE, not the daemon's log; - is standard input.\n"
		"                      It repeats\n"
		"  -p, --policy FILE   print only what this policy lacks; it repeats\n"
		"  --format FORMAT     policy, the default; or kubernetes, for an EgressPolicy\n"
		"                      from what 'kubectl logs' prints of the node "
		"agents\n" SELECTOR_HELP JSON_HELP,
	.run = run,
};

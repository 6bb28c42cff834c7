#include "cli/job_report.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "cli/output/html.h"
#include "cli/output/page.h"
#include "cli/output/print.h"
#include "job/caller.h"
#include "report/learn.h"
#include "report/replay.h"
#include "report/report.h"
#include "util/file.h"
#include "util/text.h"

struct findings {
	struct report report;
	struct learner learner;
	json_t *gaps;
	json_t *page;
	char *policy; /* that allows what the job used */
};

static void findings_release(struct findings *findings)
{
	report_release(&findings->report);
	learner_release(&findings->learner);
	json_decref(findings->gaps);
	json_decref(findings->page);
	free(findings->policy);
}

static void add_event(const json_t *event, void *context)
{
	struct findings *findings = context;

	report_add(&findings->report, event);
	learner_add(&findings->learner, event);
}

/* The policy keeps the presets of --use, and not the hosts that they gave, which vary between runs.
 */
static int learn(struct findings *findings, const json_t *use, struct error *error)
{
	AUTO_JSON json_t *presets = json_array();
	AUTO(policy_release) struct policy *policy = NULL;
	json_t *name;
	size_t index, size;

	json_array_foreach(use, index, name)
		if (!strchr(json_string_value(name), '/'))
			json_array_append(presets, name);

	AUTO_JSON json_t *source = json_pack("{s:O}", "use", presets);
	int result = policy_load(source, &policy, error);

	if (result)
		return result;

	AUTO(ruleset_release) struct ruleset *ruleset = ruleset_compile(policy);
	AUTO_JSON json_t *proposal =
		learner_propose(&findings->learner, &(struct baseline){ .ruleset = ruleset });
	AUTO_FREE char *names = json_dumps(presets, 0);
	FILE *out = open_memstream(&findings->policy, &size);

	if (!out)
		return fail(error, errno, "cannot write the policy: %m");
	proposal_add_suggestions(proposal);
	json_object_set(proposal, "gaps", findings->gaps);
	fputs("# What the job used. Keep only what you trust.\n", out);
	if (json_array_size(presets))
		fprintf(out, "use: %s\n", names);
	proposal_print(proposal, out);
	return fclose(out) ? fail(error, errno, "cannot write the policy: %m") : 0;
}

static int read_log(struct findings *findings, const json_t *record, struct error *error)
{
	struct replay replay = { .sandbox = json_text(record, "id"),
		                 .deliver = add_event,
		                 .context = findings };
	int result = replay.sandbox ? replay_run(&replay, findings->gaps, error) : 0;

	if (findings->learner.overflowed)
		json_array_append_new(findings->gaps,
		                      json_string("there were too many destinations to keep"));
	findings->page = report_json(&findings->report, findings->gaps);
	return result ?: learn(findings, json_object_get(record, "use"), error);
}

/* In Markdown, indented lines are a code block that no text can close. */
static void print_page(const struct findings *findings, const struct job_outcome *outcome,
                       enum page_style style)
{
	for (size_t i = 0; style == PAGE_MARKDOWN && i < json_array_size(outcome->faults); i++)
		printf("\n**Failed: %s.**\n\n",
		       json_string_value(json_array_get(outcome->faults, i)));
	page_print(findings->page, style, 0);
	if (!json_is_true(json_object_get(outcome->record, "audit")))
		return;
	fputs(style == PAGE_MARKDOWN ? "\n### The policy to keep\n\n" : "\n  The policy to keep\n",
	      stdout);
	for (const char *line = findings->policy; *line; line += *line == '\n') {
		int length = strcspn(line, "\n");

		printf("    %.*s\n", length, line);
		line += length;
	}
}

static int append_summary(const struct findings *findings, const struct job_outcome *outcome,
                          struct error *error)
{
	AUTO_FREE char *path = caller_variable("GITHUB_STEP_SUMMARY");

	if (!path || !*path)
		return 0;

	AUTO_CLOSE int file = caller_open(path, O_APPEND, error), screen = dup(STDOUT_FILENO);

	if (file < 0)
		return file;
	if (screen < 0 || fflush(stdout) || dup2(file, STDOUT_FILENO) < 0)
		return fail(error, errno, "cannot write to %s: %m", path);
	print_page(findings, outcome, PAGE_MARKDOWN);

	int result = fflush(stdout) ? fail(error, errno, "cannot write to %s: %m", path) : 0;

	dup2(screen, STDOUT_FILENO);
	return result;
}

static int write_file(const char *path, const char *text, struct error *error)
{
	AUTO_CLOSE int file = caller_open(path, O_TRUNC, error);
	int result = file < 0 ? 0 : file_write_fd(file, text, strlen(text));

	return result ? fail(error, -result, "cannot write to %s: %m", path) : file < 0 ? file : 0;
}

static int write_html(const char *path, const json_t *page, const json_t *faults,
                      struct error *error)
{
	AUTO_FREE char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	if (out)
		html_print(page, faults, out);
	if (!out || fclose(out))
		return fail(error, errno, "cannot write the report: %m");
	return write_file(path, text, error);
}

int job_report(const struct job_outcome *outcome, const struct job_files *files, bool *denied,
               struct error *error)
{
	AUTO(findings_release) struct findings findings = { .gaps = json_array() };
	int result = read_log(&findings, outcome->record, error);

	if (result)
		return result;
	*denied = findings.report.denied || findings.report.would_deny ||
	          json_array_size(findings.gaps);
	print_page(&findings, outcome, print_uses_colour() ? PAGE_COLOUR : PAGE_PLAIN);
	result = append_summary(&findings, outcome, error);
	if (!result && files->html)
		result = write_html(files->html, findings.page, outcome->faults, error);
	return result || !files->policy ? result
	                                : write_file(files->policy, findings.policy, error);
}

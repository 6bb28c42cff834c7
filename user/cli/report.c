/* postern report: what each sandbox was denied and allowed, and the rules to add. */
#include "report/report.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/options.h"
#include "cli/output/html.h"
#include "cli/output/page.h"
#include "cli/output/print.h"
#include "report/replay.h"

enum {
	OPTION_LOG = OPTION_OWN,
	OPTION_SINCE,
	OPTION_UNTIL,
	OPTION_FAIL_ON_DENY,
	OPTION_MARKDOWN,
	OPTION_HTML,
};

static const struct option known[] = {
	{ "log", repeatable_argument, NULL, OPTION_LOG },
	{ "since", required_argument, NULL, OPTION_SINCE },
	{ "until", required_argument, NULL, OPTION_UNTIL },
	{ "fail-on-deny", no_argument, NULL, OPTION_FAIL_ON_DENY },
	{ "markdown", no_argument, NULL, OPTION_MARKDOWN },
	{ "html", no_argument, NULL, OPTION_HTML },
	LABEL_OPTION,
	JSON_OPTION,
	{ 0 },
};

struct report_options {
	struct replay replay;
	bool fail_on_deny, markdown, html, json;
};

static void settings_release(struct report_options *settings)
{
	replay_release(&settings->replay);
}

static void add_event(const json_t *event, void *report)
{
	report_add(report, event);
}

static enum page_style choose_style(const struct report_options *settings)
{
	if (settings->markdown)
		return PAGE_MARKDOWN;
	return print_uses_colour() ? PAGE_COLOUR : PAGE_PLAIN;
}

static size_t terminal_width(void)
{
	struct winsize window;

	return ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) ? 0 : window.ws_col;
}

static int print_report(struct report_options *settings)
{
	AUTO(report_release) struct report report = { 0 };
	AUTO_JSON json_t *gaps = json_array();
	struct error error;

	settings->replay.deliver = add_event;
	settings->replay.context = &report;
	if (replay_run(&settings->replay, gaps, &error)) {
		complain("%s", error.text);
		return EXIT_FAILED;
	}

	AUTO_JSON json_t *json = report_json(&report, gaps);

	if (settings->json)
		print_json(json);
	else if (settings->html)
		html_print(json, NULL, stdout);
	else
		page_print(json, choose_style(settings), terminal_width());

	/* A gap may hide a denial. */
	if (settings->fail_on_deny && (report.denied || report.would_deny || json_array_size(gaps)))
		return EXIT_DENIED;
	return EXIT_DONE;
}

static int apply_option(struct report_options *settings, int option)
{
	settings->fail_on_deny |= option == OPTION_FAIL_ON_DENY;
	settings->markdown |= option == OPTION_MARKDOWN;
	settings->html |= option == OPTION_HTML;
	if (option == OPTION_LOG)
		replay_add_file(&settings->replay, optarg);
	if (option == OPTION_UNTIL) {
		int status = options_read_since(&command_report, &settings->replay.until);

		settings->replay.until = settings->replay.until ?: 1; /* zero would be no limit */
		return status;
	}
	return option == OPTION_SINCE ? options_read_since(&command_report, &settings->replay.since)
	                              : 0;
}

static int run(int argc, char **argv)
{
	AUTO(options_release)
	struct options options = { .command = &command_report, .known = known };
	AUTO(settings_release) struct report_options settings = { 0 };

	for (int option; (option = options_next(&options, argc, argv)) != OPTION_END;) {
		if (option == OPTION_EXIT)
			return options.status;
		if (apply_option(&settings, option))
			return EXIT_USAGE;
	}
	if (argc - optind > 1)
		return command_misused(&command_report, "name one sandbox at most");
	if (options.json + settings.markdown + settings.html > 1)
		return command_misused(&command_report, "choose --json, --markdown or --html");
	if (settings.replay.until && settings.replay.until <= settings.replay.since)
		return command_misused(&command_report, "--until must be later than --since");
	settings.replay.sandbox = argv[optind];
	settings.replay.selector = options.labels;
	settings.json = options.json;
	return print_report(&settings);
}

const struct command command_report = {
	.name = "report",
	.summary = "sum up what was denied and allowed, and the rules to add",
	.help = "Usage: postern report [SANDBOX] [OPTION...]\n\n"
		"Sums up each sandbox's denials and allowed destinations, with the bytes sent to\n"
		"each, and the rules to add.\n"
		"SANDBOX is a name or an id, also of one that has ended.\n\n" SELECTOR_HELP
		"  --log FILE          read FILE, not the daemon's log; - is standard input.\n"
		"                      It repeats\n"
		"  --since TIME        only events since then: 10m, 2027-01-05, '2027-01-05 "
		"10:00'\n"
		"  --until TIME        only events before then\n"
		"  --fail-on-deny      exit with 3 if anything was denied, would have been, or\n"
		"                      may be missing from the log\n"
		"  --markdown          print Markdown, for a CI job's summary\n"
		"  --html              print one self-contained web page, for a CI "
		"artifact\n" JSON_HELP,
	.run = run,
};

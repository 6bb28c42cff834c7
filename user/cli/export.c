/* postern export: sends the events to a log system. The work is done by `postern-export`, a program
 * of its own, so that other commands do not load libcurl. */
#include "cli/export.h"

#include <libgen.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/units.h"

#define HELPER "postern-export"
#define RETRY_FOR_WITHOUT_FOLLOWING (60 * SECOND)

enum {
	OPTION_OTLP = OPTION_AFTER_FILTER,
	OPTION_CURSOR,
	OPTION_RETRY_FOR,
	OPTION_NO_FOLLOW,
	OPTION_REDACT,
	OPTION_SKIP_REJECTED,
};

static const struct option known[] = {
	{ "otlp", required_argument, NULL, OPTION_OTLP },
	{ "cursor", required_argument, NULL, OPTION_CURSOR },
	{ "retry-for", required_argument, NULL, OPTION_RETRY_FOR },
	{ "no-follow", no_argument, NULL, OPTION_NO_FOLLOW },
	{ "redact", no_argument, NULL, OPTION_REDACT },
	{ "skip-rejected", no_argument, NULL, OPTION_SKIP_REJECTED },
	FILTER_OPTIONS,
	{ 0 },
};

static int apply_option(struct export_options *export, const struct options *options, int option)
{
	export->no_follow |= option == OPTION_NO_FOLLOW;
	export->redact |= option == OPTION_REDACT;
	export->skip_rejected |= option == OPTION_SKIP_REJECTED;
	if (option == OPTION_OTLP)
		export->url = optarg;
	if (option == OPTION_CURSOR)
		export->cursor = optarg;
	if (option == OPTION_CURSOR && !*optarg)
		return command_misused(&command_export, "--cursor needs a file's name");
	if (option == OPTION_RETRY_FOR) {
		duration_parse(optarg, &export->retry_for);
		return options_check_duration(options, optarg);
	}
	return event_filter_read_option(&export->filter, &command_export, option);
}

bool export_options_read(struct export_options *export, int argc, char **argv, int *status)
{
	AUTO(options_release)
	struct options options = { .command = &command_export, .known = known };

	export->filter.all = true;
	for (int option; (option = options_next(&options, argc, argv)) != OPTION_END;) {
		*status = option == OPTION_EXIT ? options.status
		                                : apply_option(export, &options, option);
		if (option == OPTION_EXIT || *status)
			return false;
	}
	if (export->no_follow && !export->retry_for)
		export->retry_for = RETRY_FOR_WITHOUT_FOLLOWING;
	*status = event_filter_read_rest(&export->filter, &options, argc, argv);
	return !*status;
}

void export_options_release(struct export_options *export)
{
	event_filter_release(&export->filter);
}

static int run(int argc, char **argv)
{
	AUTO(export_options_release) struct export_options export = { 0 };
	int status;

	if (!export_options_read(&export, argc, argv, &status))
		return status;

	AUTO_FREE char *self = realpath("/proc/self/exe", NULL);

	if (!self) {
		complain("cannot find this program's folder in /proc: %m; run " HELPER " yourself");
		return EXIT_FAILED;
	}

	AUTO_FREE char *helper = xasprintf("%s/" HELPER, dirname(self));

	argv[0] = helper;
	execv(helper, argv);
	complain("cannot run %s: %m; 'make install' puts it beside postern", helper);
	return EXIT_FAILED;
}

const struct command command_export = {
	.name = "export",
	.summary = "send the events to an OpenTelemetry collector",
	.help = "Usage: postern export [SANDBOX] [OPTION...]\n\n"
		"Sends the stored events, and then new ones, as OTLP logs in JSON over HTTP. Each\n"
		"arrives at least once: a cursor file lets it resume after any outage.\n\n"
		"  --otlp URL            the collector, such as http://localhost:4318; /v1/logs\n"
		"                        is added unless the URL ends in it\n"
		"  --cursor FILE         where to note what was sent; by default a file beside\n"
		"                        the log, one for each URL and selection\n"
		"  --since TIME          with a new cursor, leave out earlier events: 0s, 10m,\n"
		"                        2027-01-05\n"
		"  --no-follow           send the stored events and exit\n"
		"  --retry-for DURATION  give up on a batch after that long; by default never,\n"
		"                        or 1m with --no-follow\n"
		"  --skip-rejected       go on past events that the collector rejects as bad\n"
		"                        data, instead of stopping\n"
		"  --label K=V           only sandboxes with this label; repeats\n"
		"  --verdict LIST        only these verdicts, as for tail\n"
		"  --reason LIST         only these reasons, as for tail\n"
		"  --redact              mask names and paths, as tail does\n\n"
		"It reads OTEL_EXPORTER_OTLP_ENDPOINT, and the same with _HEADERS, _TIMEOUT,\n"
		"_COMPRESSION, _CERTIFICATE, _CLIENT_CERTIFICATE and _CLIENT_KEY; also\n"
		"OTEL_RESOURCE_ATTRIBUTES and OTEL_SERVICE_NAME.\n",
	.run = run,
};

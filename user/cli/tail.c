/* postern tail: the events, stored and live. */
#include <errno.h>
#include <limits.h>
#include <locale.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/event_filter.h"
#include "cli/output/display.h"
#include "cli/output/print.h"
#include "client/event_reader.h"
#include "events/redact.h"
#include "events/seq.h"
#include "util/clock.h"
#include "util/paths.h"

/* How often to look for a daemon while none runs. */
#define PAUSE_MS 200
#define USUAL_WIDTH 80

enum {
	OPTION_AFTER = OPTION_AFTER_FILTER,
	OPTION_NO_FOLLOW,
	OPTION_ALL,
	OPTION_REDACT,
};

static const struct option known[] = {
	{ "after", required_argument, NULL, OPTION_AFTER },
	{ "no-follow", no_argument, NULL, OPTION_NO_FOLLOW },
	{ "all", no_argument, NULL, OPTION_ALL },
	{ "redact", no_argument, NULL, OPTION_REDACT },
	FILTER_OPTIONS,
	JSON_OPTION,
	{ 0 },
};

struct tail {
	struct event_filter filter;
	__u64 after;
	bool from_the_past, no_follow, redact;
	struct display display;
	struct event_reader reader;
};

static void tail_release(struct tail *tail)
{
	event_filter_release(&tail->filter);
	event_reader_release(&tail->reader);
}

static void show(json_t *event, void *context)
{
	struct tail *tail = context;
	struct winsize window;

	if (!event_filter_matches(&tail->filter, event))
		return;
	if (tail->redact)
		redact_event(event);
	if (tail->display.style == DISPLAY_TABLE && !ioctl(STDOUT_FILENO, TIOCGWINSZ, &window))
		tail->display.width = window.ws_col ?: USUAL_WIDTH;
	display_event(&tail->display, event);
}

/* With --after, the user expects every later event, and is told once if the log may lack some. */
static int catch_up(struct tail *tail, struct error *error)
{
	int result = event_reader_catch_up(&tail->reader, error);

	if (!result && tail->after && tail->reader.gap)
		complain("warning: the log does not reach back to seq %llu, so events may be "
		         "missing",
		         tail->after);
	tail->after = 0;
	return result;
}

/* A user who may read the log but not use the socket follows only the log. */
static int reconnect(struct tail *tail, struct error *error)
{
	event_reader_resume(&tail->reader, tail->filter.all ? "all=1" : "all=0", false, error);
	return catch_up(tail, error);
}

static int follow(struct tail *tail, struct error *error)
{
	for (;;) {
		int result = event_reader_fd(&tail->reader) < 0 ? reconnect(tail, error) : 0;
		struct pollfd watched[] = { { event_reader_fd(&tail->reader), POLLIN, 0 },
			                    { STDOUT_FILENO, 0, 0 } };

		if (result || fflush(stdout))
			return result;
		if (poll(watched, ARRAY_SIZE(watched), watched[0].fd < 0 ? PAUSE_MS : -1) < 0 &&
		    errno != EINTR)
			return fail(error, errno, "cannot wait for events: %m");
		if (watched[1].revents)
			return 0;
		if (watched[0].revents)
			event_reader_receive(&tail->reader);
	}
}

static void choose_style(struct display *display)
{
	if (display->style == DISPLAY_JSON || !isatty(STDOUT_FILENO))
		return;
	setlocale(LC_CTYPE, "C.UTF-8");
	display->style = DISPLAY_TABLE;
	display->colour = print_uses_colour();
}

static int print_events(struct tail *tail, struct error *error)
{
	tail->reader = (struct event_reader){ show, tail, .since = tail->filter.since / SECOND,
		                              .seq = tail->after };
	choose_style(&tail->display);
	if (tail->no_follow)
		return catch_up(tail, error);
	if (tail->from_the_past)
		return follow(tail, error);
	tail->reader.seq = seq_of_last_line(paths()->log) ?: seq_of_now();
	if (tail->display.style == DISPLAY_TABLE)
		complain("waiting for events; --since 1h shows earlier ones too");
	return follow(tail, error);
}

static int read_after(struct tail *tail)
{
	char *end;

	errno = 0;
	tail->after = strtoull(optarg, &end, 10);
	if (*optarg >= '0' && *optarg <= '9' && !*end && !errno && tail->after <= LLONG_MAX)
		return 0;
	return command_misused(&command_tail, "'%s' is not an event's seq, as --json prints it",
	                       optarg);
}

static int apply_option(struct tail *tail, int option)
{
	tail->from_the_past |= option == OPTION_SINCE || option == OPTION_AFTER;
	tail->no_follow |= option == OPTION_NO_FOLLOW;
	tail->filter.all |= option == OPTION_ALL;
	tail->redact |= option == OPTION_REDACT;
	if (option == OPTION_AFTER)
		return read_after(tail);
	return event_filter_read_option(&tail->filter, &command_tail, option);
}

static int run(int argc, char **argv)
{
	AUTO(options_release) struct options options = { .command = &command_tail, .known = known };
	AUTO(tail_release)
	struct tail tail = { .display = { .out = stdout, .width = USUAL_WIDTH } };
	struct error error;

	for (int option; (option = options_next(&options, argc, argv)) != OPTION_END;) {
		if (option == OPTION_EXIT)
			return options.status;
		if (apply_option(&tail, option))
			return EXIT_USAGE;
	}
	if (event_filter_read_rest(&tail.filter, &options, argc, argv))
		return EXIT_USAGE;
	tail.display.style = options.json ? DISPLAY_JSON : DISPLAY_PLAIN;
	if (!print_events(&tail, &error))
		return EXIT_DONE;
	complain("%s", error.text);
	return EXIT_FAILED;
}

const struct command command_tail = {
	.name = "tail",
	.summary = "show denials as they happen, or earlier ones",
	.help = "Usage: postern tail [SANDBOX] [OPTION...]\n\n"
		"Shows denials and notices as they happen. SANDBOX is a name or an id, also of\n"
		"one that has ended or not yet begun.\n\n"
		"  --label K=V     only sandboxes with this label; repeats, and all must match\n"
		"  --since TIME    begin with the stored events since then: 10m, 2027-01-05,\n"
		"                  '2027-01-05 10:00' or 2027-01-05T09:00:00Z\n"
		"  --after SEQ     begin with the stored events after the one with that seq\n"
		"  --no-follow     print the stored events and exit\n"
		"  --all           add quiet denials, and the use of allowed destinations\n"
		"  --verdict LIST  only these: deny, would-deny, quiet, allow, notice\n"
		"  --reason LIST   only these: name-not-allowed, address-not-allowed,\n"
		"                  port-not-allowed, private-address, deny-rule, name-mismatch,\n"
		"                  protocol-not-allowed, expired, budget-spent, lockdown,\n"
		"                  request-not-allowed, foreign-credential, bad-certificate,\n"
		"                  gateway-required\n"
		"  --redact        mask the paths of requests, and all of a name that lies left\n"
		"                  of its registrable domain\n"
		"  --json          print JSON Lines\n",
	.run = run,
};

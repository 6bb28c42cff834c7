/* postern tail: the events, stored and live. */
#include <errno.h>
#include <locale.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/options.h"
#include "cli/output/display.h"
#include "cli/output/print.h"
#include "client/event_reader.h"
#include "events/event.h"
#include "events/fields.h"
#include "events/redact.h"
#include "events/seq.h"
#include "policy/words.h"
#include "util/clock.h"
#include "util/paths.h"
#include "util/text.h"
#include "util/timestamp.h"

/* How often to look for a daemon while none runs. */
#define PAUSE_MS 200
#define USUAL_WIDTH 80

enum {
	OPTION_SINCE = OPTION_OWN,
	OPTION_NO_FOLLOW,
	OPTION_ALL,
	OPTION_VERDICT,
	OPTION_REASON,
	OPTION_REDACT,
};

static const struct option known[] = {
	{ "since", required_argument, NULL, OPTION_SINCE },
	{ "no-follow", no_argument, NULL, OPTION_NO_FOLLOW },
	{ "all", no_argument, NULL, OPTION_ALL },
	{ "verdict", repeatable_argument, NULL, OPTION_VERDICT },
	{ "reason", repeatable_argument, NULL, OPTION_REASON },
	{ "redact", no_argument, NULL, OPTION_REDACT },
	LABEL_OPTION,
	JSON_OPTION,
	{ 0 },
};

struct tail {
	const char *sandbox;    /* or NULL */
	const json_t *selector; /* or NULL */
	__u64 since;
	json_t *verdicts, *reasons; /* sets of words; an empty set matches any */
	bool from_the_past, no_follow, all, redact;
	struct display display;
	struct event_reader reader;
};

static void tail_release(struct tail *tail)
{
	json_decref(tail->verdicts);
	json_decref(tail->reasons);
	event_reader_release(&tail->reader);
}

static bool is_among(const json_t *words, const char *word)
{
	return !json_object_size(words) || json_object_get(words, word ?: "");
}

static bool is_wanted(const struct tail *tail, const json_t *event)
{
	__u64 timestamp;

	/* A gap in the log concerns every sandbox. */
	if (!event_is_of(event, tail->sandbox, tail->selector) &&
	    !json_says(event, "notice", "log-gap"))
		return false;
	if (!tail->all &&
	    (json_says(event, "verdict", "quiet") || json_says(event, "verdict", "allow")))
		return false;
	if (tail->since && timestamp_parse(json_text(event, "time") ?: "", &timestamp) &&
	    timestamp < tail->since)
		return false;
	/* The reason of a grant's notice is a person's text, not that of a denial. */
	return is_among(tail->verdicts, json_text(event, "verdict")) &&
	       is_among(tail->reasons,
	                json_text(event, "notice") ? NULL : json_text(event, "reason"));
}

static void show(json_t *event, void *context)
{
	struct tail *tail = context;
	struct winsize window;

	if (!is_wanted(tail, event))
		return;
	if (tail->redact)
		redact_event(event);
	if (tail->display.style == DISPLAY_TABLE && !ioctl(STDOUT_FILENO, TIOCGWINSZ, &window))
		tail->display.width = window.ws_col ?: USUAL_WIDTH;
	display_event(&tail->display, event);
}

/* A user who may read the log but not use the socket follows only the log. */
static int reconnect(struct tail *tail, struct error *error)
{
	event_reader_resume(&tail->reader, tail->all ? "all=1" : "all=0", false, error);
	return event_reader_catch_up(&tail->reader, error);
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
	tail->reader = (struct event_reader){ show, tail, .since = tail->since / SECOND };
	choose_style(&tail->display);
	if (tail->no_follow)
		return event_reader_catch_up(&tail->reader, error);
	if (tail->from_the_past)
		return follow(tail, error);
	tail->reader.seq = seq_of_last_line(paths()->log) ?: seq_of_now();
	if (tail->display.style == DISPLAY_TABLE)
		complain("waiting for events; --since 1h shows earlier ones too");
	return follow(tail, error);
}

static bool is_verdict(const char *word)
{
	for (int outcome = 0; outcome < OUTCOME_COUNT; outcome++)
		if (!strcmp(word, outcome_word(outcome)))
			return true;
	return !strcmp(word, "notice");
}

static bool is_reason(const char *word)
{
	for (int reason = 0; reason < REASON_COUNT; reason++)
		if (!strcmp(word, reason_word(reason) ?: ""))
			return true;
	return false;
}

static int add_words(json_t *words, const char *kind, bool (*is_known)(const char *word))
{
	AUTO_FREE char *list = xstrdup(optarg);

	for (char *rest = list, *word; (word = strsep(&rest, ","));) {
		if (!*word || !is_known(word))
			return command_misused(&command_tail, "'%s' is no %s", word, kind);
		json_object_set_new(words, word, json_true());
	}
	return 0;
}

static int apply_option(struct tail *tail, int option)
{
	tail->from_the_past |= option == OPTION_SINCE;
	tail->no_follow |= option == OPTION_NO_FOLLOW;
	tail->all |= option == OPTION_ALL || option == OPTION_VERDICT;
	tail->redact |= option == OPTION_REDACT;
	if (option == OPTION_VERDICT)
		return add_words(tail->verdicts, "verdict", is_verdict);
	if (option == OPTION_REASON)
		return add_words(tail->reasons, "reason", is_reason);
	return option == OPTION_SINCE ? options_read_since(&command_tail, &tail->since) : 0;
}

static int run(int argc, char **argv)
{
	AUTO(options_release) struct options options = { .command = &command_tail, .known = known };
	AUTO(tail_release)
	struct tail tail = { .verdicts = json_object(),
		             .reasons = json_object(),
		             .display = { .out = stdout, .width = USUAL_WIDTH } };
	struct error error;

	for (int option; (option = options_next(&options, argc, argv)) != OPTION_END;) {
		if (option == OPTION_EXIT)
			return options.status;
		if (apply_option(&tail, option))
			return EXIT_USAGE;
	}
	if (argc - optind > 1)
		return command_misused(&command_tail, "name one sandbox at most");
	tail.sandbox = argv[optind];
	tail.selector = options.labels;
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
		"  --no-follow     print the stored events and exit\n"
		"  --all           add quiet denials, and the first use of each destination\n"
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

#include "cli/answer.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/output/print.h"
#include "cli/output/requests.h"
#include "client/sandboxes.h"
#include "util/clock.h"
#include "util/text.h"

#define POLL_MILLISECONDS 250

/* A key that comes this soon after a request is shown was meant for something else. */
#define READING_TIME (300 * MILLISECOND)

enum {
	KEY_NONE = 0,
	KEY_END = 4, /* Ctrl-D */
	KEY_QUIT = 'q',
};

int answer_send(const struct answer *answer)
{
	AUTO_JSON json_t *reply = NULL;
	AUTO_JSON json_t *body =
		json_pack("{s:s, s:s*, s:o*}", "entry", answer->entry, "for", answer->duration,
	                  "save", answer->saves ? json_true() : NULL);
	struct error error;
	int result = body ? client_call_sandbox("POST", answer->sandbox,
	                                        answer->refuses ? "/refuse" : "/approve", body,
	                                        &reply, &error)
	                  : fail(&error, EINVAL, "'%s' is not UTF-8 text", answer->entry);

	if (result)
		return command_failed(result, &error);
	(answer->json ? print_json : answer->refuses ? print_refusal : print_approval)(reply);
	return EXIT_DONE;
}

struct prompt {
	const char *duration;
	int signals;
	json_t *shown; /* the request that the next key answers, or NULL */
	__u64 shown_at;
	json_t *skipped; /* by key_of() */
};

static char *key_of(const json_t *request)
{
	return xasprintf("%s %s %s", json_text(request, "sandbox_id") ?: "",
	                 json_text(request, "entry") ?: "", json_text(request, "since") ?: "");
}

/* Keys that were typed before are discarded: a long queue of them would outlast READING_TIME. */
static void show(struct prompt *prompt, json_t *request)
{
	tcflush(STDIN_FILENO, TCIFLUSH);
	prompt->shown = json_incref(request);
	print_request(request);
	print_line(
		"  y: allow for %s   %sn: refuse   space: skip   q: quit", prompt->duration ?: "1h",
		json_is_true(json_object_get(request, "can_save")) ? "s: allow and save   " : "");
	prompt->shown_at = clock_read(CLOCK_MONOTONIC);
}

/* Keeps the request on show while it waits, and otherwise shows the oldest that was not skipped. */
static int refresh(struct prompt *prompt, struct error *error)
{
	AUTO_JSON json_t *reply = NULL, *skipped = json_object();
	AUTO_FREE char *shown = key_of(prompt->shown);
	json_t *request, *oldest = NULL;
	int result = client_list_pending(NULL, NULL, &reply, error);
	size_t i;

	json_array_foreach(json_object_get(reply, "requests"), i, request) {
		AUTO_FREE char *key = key_of(request);

		if (!strcmp(key, shown))
			return 0;
		if (json_object_get(prompt->skipped, key))
			json_object_set_new(skipped, key, json_true());
		else
			oldest = oldest ?: request;
	}
	if (result)
		return result;
	if (prompt->shown)
		print_line("  it no longer waits");
	json_decref(TAKE(prompt->shown));
	json_decref(prompt->skipped);
	prompt->skipped = TAKE(skipped);
	if (oldest)
		show(prompt, oldest);
	return 0;
}

static int read_key(const struct prompt *prompt)
{
	struct pollfd inputs[] = { { STDIN_FILENO, POLLIN, 0 }, { prompt->signals, POLLIN, 0 } };
	unsigned char key;

	fflush(stdout);
	if (poll(inputs, ARRAY_SIZE(inputs), POLL_MILLISECONDS) <= 0)
		return KEY_NONE;
	return inputs[1].revents || read(STDIN_FILENO, &key, 1) != 1 || key == KEY_END ? KEY_QUIT
	                                                                               : key;
}

/* After a failure the request is shown again, for another answer. */
static void act(struct prompt *prompt, int key)
{
	if (!key || !strchr("ysn ", key) || !prompt->shown ||
	    clock_read(CLOCK_MONOTONIC) - prompt->shown_at < READING_TIME)
		return;

	AUTO_JSON json_t *request = TAKE(prompt->shown);
	AUTO_FREE char *skipped = key_of(request);

	if (key == ' ')
		json_object_set_new(prompt->skipped, skipped, json_true());
	else
		answer_send(&(struct answer){ json_text(request, "sandbox_id") ?: "",
		                              json_text(request, "entry") ?: "",
		                              key == 'y' ? prompt->duration : NULL,
		                              .refuses = key == 'n', .saves = key == 's' });
}

/* These are blocked and polled for, so that the terminal is always restored. */
static int watch_signals(void)
{
	static const int endings[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT };
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_SIZE(endings); i++)
		sigaddset(&set, endings[i]);
	sigprocmask(SIG_BLOCK, &set, NULL);
	return signalfd(-1, &set, SFD_CLOEXEC);
}

int answer_by_keys(const char *duration)
{
	struct termios original;
	struct error error;
	int result;

	if (tcgetattr(STDIN_FILENO, &original))
		return command_misused(&command_approve,
		                       "without a terminal, name one sandbox and one entry");

	AUTO_CLOSE int signals = watch_signals();
	struct termios keys = original;

	keys.c_lflag &= ~(ICANON | ECHO);
	keys.c_cc[VMIN] = 1;
	keys.c_cc[VTIME] = 0;
	if (signals < 0 || tcsetattr(STDIN_FILENO, TCSAFLUSH, &keys))
		return command_failed(fail(&error, errno, "cannot read keys: %m"), &error);

	struct prompt prompt = { duration, signals, .skipped = json_object() };

	print_line("Waiting for requests. Press q to quit.");
	for (int key;
	     !(result = refresh(&prompt, &error)) && (key = read_key(&prompt)) != KEY_QUIT;)
		act(&prompt, key);
	tcsetattr(STDIN_FILENO, TCSAFLUSH, &original);
	json_decref(prompt.shown);
	json_decref(prompt.skipped);
	return result ? command_failed(result, &error) : EXIT_DONE;
}

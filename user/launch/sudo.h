/* Getting root through sudo without losing the caller.
 *
 * sudo resets the environment and closes descriptors, and an ordinary user cannot signal it. So the
 * caller stays, and hands all that to the root process over a Unix socket. It then relays signals
 * there, and the socket's closing tells of its death.
 */
#pragma once

#include <stdbool.h>
#include <sys/signalfd.h>

#include "launch/identity.h"

#define SUDO_OPTION "from-caller"

/* What the root process knows of whoever asked. */
struct sudo_caller {
	struct identity identity;
	char **environment;
	char *environment_text; /* holds the strings, if they were handed over */
	mode_t umask;
	json_t *request;
	int log;     /* opened with the caller's rights; or -1 */
	int channel; /* -1 unless there was a handover; see sudo_next_signal() */
};

/* Runs `sudo postern run --from-caller TICKET -- ARGV...` and hands over. Returns the status to
 * exit with, or a negative errno. */
int sudo_call(const struct sudo_caller *caller, char **argv, struct error *error);

/* The other side. The caller's descriptors come back under their own numbers, so call this before
 * opening anything. */
int sudo_receive(const char *ticket, struct sudo_caller *caller, struct error *error);

/* A signal that the caller got, or 0 if it has died. */
int sudo_next_signal(const struct sudo_caller *caller);

/* Whether this is sudo's copy of a stop that the caller got too, and relays in time. */
bool sudo_is_repeating(const struct sudo_caller *caller, const struct signalfd_siginfo *info);

void caller_release(struct sudo_caller *caller); /* for AUTO() */

/* Gets root through sudo, and keeps the caller's environment, descriptors and signals.
 *
 * sudo resets the environment and closes descriptors, and an ordinary user cannot signal it. So the
 * calling process stays, and sends all that to the root process over a Unix socket. It then relays
 * signals there, and the root process sees the socket close if the caller dies.
 */
#pragma once

#include <stdbool.h>
#include <sys/signalfd.h>

#include "launch/identity.h"

#define SUDO_OPTION "from-caller"

/* What the root process knows of the user who called `run`. */
struct sudo_caller {
	struct identity identity;
	char **environment;
	char *environment_text; /* holds the strings, if they came over the channel */
	mode_t umask;
	json_t *request;
	int log;     /* opened with the caller's rights; or -1 */
	int channel; /* -1 unless sudo was used; see sudo_next_signal() */
};

/* Runs `sudo postern run --from-caller TOKEN -- ARGV...` and sends it `caller`. Returns the status
 * to exit with, or a negative errno. */
int sudo_call(const struct sudo_caller *caller, char **argv, struct error *error);

/* The root process's side. The caller's descriptors are restored under their own numbers, so call
 * this before opening anything. */
int sudo_receive(const char *token, struct sudo_caller *caller, struct error *error);

/* Returns a signal that the caller relayed, or 0 if the caller has died. */
int sudo_next_signal(const struct sudo_caller *caller);

/* Whether this is sudo's copy of a stop signal that the caller also got and will relay. */
bool sudo_is_duplicate_stop(const struct sudo_caller *caller, const struct signalfd_siginfo *info);

void sudo_caller_release(struct sudo_caller *caller); /* for AUTO() */

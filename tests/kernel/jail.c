/* What the resolver process's jail allows. This program is also the child, which tries the one
 * thing that its argv[0] names. */
#include <errno.h>
#include <setjmp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "dns/process.h"
#include "util/jail.h"

#undef fail /* cmocka has one of its own */
#include <cmocka.h>

#define FORBIDDEN "it made a forbidden system call"

/* The arguments are invalid, so a call that the filter lets through does nothing. */
static const struct attempt {
	const char *name, *end;
	long number, arguments[3];
} attempts[] = {
	{ "try-read", "errno 9", SYS_read, { -1 } },
	{ "try-fionread", "errno 9", SYS_ioctl, { -1, FIONREAD } },
	{ "try-open", "errno 2", SYS_openat, { -1 } },
	{ "try-map", "errno 22", SYS_mprotect, { 1, 1, PROT_READ } },
	{ "try-executable-map", FORBIDDEN, SYS_mprotect, { 1, 1, PROT_READ | PROT_EXEC } },
	{ "try-other-ioctl", FORBIDDEN, SYS_ioctl, { -1, FIONBIO } },
	{ "try-socket", FORBIDDEN, SYS_socket, { -1 } },
	{ "try-connect", FORBIDDEN, SYS_connect, { -1 } },
	{ "try-sendto", FORBIDDEN, SYS_sendto, { -1 } },
	{ "try-sendmsg", FORBIDDEN, SYS_sendmsg, { -1 } },
	{ "try-execve", FORBIDDEN, SYS_execve, { 0 } },
	{ "try-clone", FORBIDDEN, SYS_clone3, { 0 } },
	{ "try-bpf", FORBIDDEN, SYS_bpf, { -1 } },
	{ "try-signal", FORBIDDEN, SYS_kill, { INT32_MAX, 0 } },
};

static _Noreturn void be_child(const struct attempt *attempt)
{
	char text[32];

	dns_process_confine();
	syscall(attempt->number, attempt->arguments[0], attempt->arguments[1],
	        attempt->arguments[2], 0L, 0L, 0L);
	_exit(write(STDERR_FILENO, text, snprintf(text, sizeof(text), "errno %d", errno)) > 0);
}

struct outcome {
	struct event_base *loop;
	int ends;
	char why[256];
};

static void on_ready(void *context)
{
	(void)context;
}

static void on_ended(void *context, const char *why)
{
	struct outcome *outcome = context;

	outcome->ends++;
	snprintf(outcome->why, sizeof(outcome->why), "%s", why);
	event_base_loopbreak(outcome->loop);
}

static void only_listed_calls_pass_and_the_child_is_started_again(void **state)
{
	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(attempts); i++) {
		struct outcome outcome = { .loop = event_base_new() };
		struct jail_callbacks callbacks = { on_ready, NULL, on_ended, &outcome };
		struct jail *jail = jail_start(outcome.loop, attempts[i].name, &callbacks);

		for (int life = 1; life <= 2; life++) {
			event_base_dispatch(outcome.loop);
			assert_int_equal(outcome.ends, life);
			if (strcmp(outcome.why, attempts[i].end) != 0)
				fail_msg("%s: %s", attempts[i].name, outcome.why);
		}
		jail_stop(jail);
		event_base_free(outcome.loop);
		assert_true(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_listed_calls_pass_and_the_child_is_started_again),
	};

	for (size_t i = 0; argc && i < ARRAY_SIZE(attempts); i++)
		if (!strcmp(argv[0], attempts[i].name))
			be_child(&attempts[i]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}

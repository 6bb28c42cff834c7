/* The table of commands, and what they share. */
#include <err.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "loadgen.h"

#define LONGEST_SECONDS 1800
#define STACK_SIZE (256 << 10)
#define MAX_NUMBERS 3

static const struct command {
	const char *name, *usage;
	int number_count;
	void (*run)(const long *numbers);
} commands[] = {
	{ "watch", "LEAST", 1, command_watch },
	{ "silent", "COUNT", 1, command_silent },
	{ "namespaces", "COUNT", 1, command_namespaces },
	{ "fetch", "THREADS EACH NAMES", 3, command_fetch },
	{ "hold", "COUNT", 1, command_hold },
	{ "mismatch", "AT-ONCE TIMES", 2, command_mismatch },
	{ "datagrams", "COUNT", 1, command_datagrams },
	{ "upload", "CHUNKS CHUNK-SIZE", 2, command_upload },
	{ "sink", "", 0, command_sink },
	{ 0 },
};

long must(long result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return result;
}

double now_ms(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

int open_socket(int type)
{
	static const struct timeval patience = { .tv_sec = PATIENCE };
	int fd = must(socket(AF_INET, type, 0), "socket");

	must(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)), "SO_RCVTIMEO");
	must(setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)), "SO_SNDTIMEO");
	return fd;
}

pthread_t start_thread(void *(*run)(void *), void *argument)
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	errno = pthread_create(&thread, &attributes, run, argument);
	if (errno)
		err(1, "pthread_create");
	pthread_attr_destroy(&attributes);
	return thread;
}

void say_ready(void)
{
	puts("ready");
	fflush(stdout);
}

bool input_ends_within(int milliseconds)
{
	return poll(&(struct pollfd){ .fd = STDIN_FILENO, .events = POLLIN }, 1, milliseconds) > 0;
}

void hold_until_input_ends(void)
{
	say_ready();
	input_ends_within(-1);
}

static void prepare(void)
{
	struct rlimit files;
	char options[32];

	must(getrlimit(RLIMIT_NOFILE, &files), "getrlimit");
	files.rlim_cur = files.rlim_max;
	must(setrlimit(RLIMIT_NOFILE, &files), "setrlimit");
	/* With one attempt, no retransmission hides a query that was lost. */
	snprintf(options, sizeof(options), "attempts:1 timeout:%d", PATIENCE);
	must(setenv("RES_OPTIONS", options, true), "setenv");
	signal(SIGPIPE, SIG_IGN);
	alarm(LONGEST_SECONDS);
}

static int usage(void)
{
	for (const struct command *command = commands; command->name; command++)
		fprintf(stderr, "usage: loadgen %s %s\n", command->name, command->usage);
	return 2;
}

int main(int argc, char **argv)
{
	const struct command *command = commands;
	long numbers[MAX_NUMBERS];

	while (argc > 1 && command->name && strcmp(command->name, argv[1]) != 0)
		command++;
	if (!command->name || argc != 2 + command->number_count)
		return usage();
	for (int i = 0; i < command->number_count; i++) {
		numbers[i] = strtol(argv[2 + i], NULL, 10);
		if (numbers[i] < 1)
			return usage();
	}
	prepare();
	command->run(numbers);
	return 0;
}

/* Look-ups: a neighbour that times its own, and two ways to burden the daemon with them. */
#include <arpa/inet.h>
#include <net/if.h>
#include <netdb.h>
#include <resolv.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "loadgen.h"

#define LAB_RESOLVER "192.0.2.53"
#define PAUSE_MS 1
#define WATCHED_NAMES 1000
#define MAX_SAMPLES (1 << 20)

/* Asks for both families, as most programs do, and gives the sink's port at the IPv4 address. */
bool resolve(const char *name, struct sockaddr_in *out)
{
	struct addrinfo *found;

	if (getaddrinfo(name, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found))
		return false;
	*out = (struct sockaddr_in){ 0 };
	for (const struct addrinfo *each = found; each; each = each->ai_next)
		if (each->ai_family == AF_INET)
			*out = *(struct sockaddr_in *)each->ai_addr;
	freeaddrinfo(found);
	out->sin_port = htons(SINK_PORT);
	return out->sin_family == AF_INET;
}

/* A query that cannot be sent shows as one that gets no answer. */
static void send_query(int fd, const char *server, const char *name, int type)
{
	struct sockaddr_in to = { .sin_family = AF_INET, .sin_port = htons(NS_DEFAULTPORT) };
	unsigned char query[NS_PACKETSZ];
	int size = must(
		res_mkquery(ns_o_query, name, ns_c_in, type, NULL, 0, NULL, query, sizeof(query)),
		name);

	inet_pton(AF_INET, server, &to.sin_addr);
	sendto(fd, query, size, 0, (void *)&to, sizeof(to));
}

static bool receive_address(int fd)
{
	union {
		HEADER header;
		unsigned char bytes[NS_PACKETSZ];
	} reply;

	return recv(fd, &reply, sizeof(reply), 0) > NS_HFIXEDSZ && reply.header.ancount;
}

static bool look_up_quick_name(long number)
{
	int fd = open_socket(SOCK_DGRAM);
	char name[64];

	snprintf(name, sizeof(name), "n%ld.quick.load.test", number % WATCHED_NAMES);
	send_query(fd, LAB_RESOLVER, name, ns_t_a);

	bool answered = receive_address(fd);

	close(fd);
	return answered;
}

static int compare_times(const void *one, const void *other)
{
	double a = *(const double *)one, b = *(const double *)other;

	return (a > b) - (a < b);
}

/* Makes a look-up each millisecond, at least LEAST of them, none of which a cache can answer. */
void command_watch(const long *numbers)
{
	static double times[MAX_SAMPLES];
	long lookups = 0, failed = !look_up_quick_name(WATCHED_NAMES - 1), samples = 0;
	bool ended = false;

	say_ready();
	while (!ended || lookups < numbers[0]) {
		double start = now_ms();

		failed += !look_up_quick_name(lookups++);

		double taken = now_ms() - start;

		/* A stall also counts for each look-up that was due during it. Otherwise it would
		 * be one sample, and no percentile would show it ("coordinated omission"). */
		for (long due = 0; due * PAUSE_MS < taken && samples < MAX_SAMPLES; due++)
			times[samples++] = taken - due * PAUSE_MS;
		usleep(PAUSE_MS * 1000);
		ended = input_ends_within(0);
	}
	qsort(times, samples, sizeof(*times), compare_times);
	printf("{\"lookups\": %ld, \"failed\": %ld, \"p99_ms\": %f, \"slowest_ms\": %f}\n", lookups,
	       failed, times[samples * 99 / 100], times[samples - 1]);
}

/* Starts COUNT look-ups of fresh names whose server is silent, each for both families. It counts
 * the queries that still wait when its input ends. */
void command_silent(const long *numbers)
{
	int fd = open_socket(SOCK_DGRAM);
	long waiting = 2 * numbers[0];
	char name[96];

	for (long i = 0; i < numbers[0]; i++) {
		snprintf(name, sizeof(name), "n%ld-%.0f.silent.load.test", i, now_ms() * 1000);
		send_query(fd, LAB_RESOLVER, name, ns_t_a);
		send_query(fd, LAB_RESOLVER, name, ns_t_aaaa);
	}
	hold_until_input_ends();
	while (recv(fd, name, sizeof(name), MSG_DONTWAIT) > 0)
		waiting--;
	printf("{\"waiting\": %ld}\n", waiting);
}

static sem_t asked;
static atomic_long answered_inside;

static void *live_in_new_netns(void *unused)
{
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };

	must(unshare(CLONE_NEWNET), "unshare");

	int fd = open_socket(SOCK_DGRAM);

	must(ioctl(fd, SIOCSIFFLAGS, &loopback), "SIOCSIFFLAGS");
	send_query(fd, "127.0.0.1", SINK_NAME, ns_t_a);
	sem_post(&asked);
	answered_inside += receive_address(fd);
	pause();
	return unused;
}

/* Makes COUNT network namespaces, each with a thread that stays in it and makes one look-up. */
void command_namespaces(const long *numbers)
{
	must(unshare(CLONE_NEWUSER), "unshare");
	must(sem_init(&asked, false, 0), "sem_init");
	for (long i = 0; i < numbers[0]; i++) {
		start_thread(live_in_new_netns, NULL);
		must(sem_wait(&asked), "sem_wait");
	}
	hold_until_input_ends();
	printf("{\"namespaces\": %ld, \"answered\": %ld}\n", numbers[0], (long)answered_inside);
}

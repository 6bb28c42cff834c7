/* The load generator of the lab tests, the benchmarks and the soak. lab/load.py builds and runs it.
 *
 * Each command prints "ready" once its load is in place, keeps it there until its input ends, and
 * then prints its counts as one JSON object. */
#pragma once

#include <netinet/in.h>
#include <pthread.h>
#include <stdbool.h>

/* These agree with lab/load.py. */
#define SINK_NAME "sink.load.test"
#define SINK_PORT 8080

/* Whatever has not come after this many seconds is counted as lost. */
#define PATIENCE 20

/* main.c */
long must(long result, const char *what);
double now_ms(void);
int open_socket(int type);
pthread_t start_thread(void *(*run)(void *), void *argument);
void say_ready(void);
bool input_ends_within(int milliseconds);
void hold_until_input_ends(void);

/* lookups.c */
bool resolve(const char *name, struct sockaddr_in *out);
void command_watch(const long *numbers);
void command_silent(const long *numbers);
void command_namespaces(const long *numbers);

/* traffic.c */
void command_fetch(const long *numbers);
void command_hold(const long *numbers);
void command_mismatch(const long *numbers);
void command_datagrams(const long *numbers);
void command_upload(const long *numbers);

/* sink.c */
void command_sink(const long *numbers);

/* Running other programs. They are looked for on the PATH, and no shell is involved. */
#pragma once

#include "util/error.h"

/* Runs a program with this process's descriptors, and returns its exit status as a shell would. */
int child_run(const char *const argv[], struct error *error);

/* Runs a program for its output. If it fails, the error has its last words, and is -EREMOTEIO. A
 * program that is not installed is -ENOENT. */
int child_ask(const char *const argv[], char **output, struct error *error);
int child_ask_json(const char *const argv[], json_t **output, struct error *error);

/* As child_ask(), less the output. Meanwhile it reaps any other child that ends. */
int child_ask_reaping(const char *const argv[], struct error *error);

/* From what wait() gives: the exit code, or 128 and the signal. */
int child_status(int wait_status);

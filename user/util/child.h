/* Running other programs. They are looked for on the PATH, and no shell is involved. */
#pragma once

#include "util/error.h"

/* Runs a program with this process's descriptors, and returns its exit status as a shell would. */
int child_run(const char *const argv[], struct error *error);

/* Runs a program and captures its output. If it fails, the result is -EREMOTEIO, and the error has
 * the last line of its standard error. A program that is not installed gives -ENOENT. */
int child_capture(const char *const argv[], char **output, struct error *error);
int child_capture_json(const char *const argv[], json_t **output, struct error *error);

/* As child_capture(), but discards the output, and reaps any other child that exits meanwhile. */
int child_run_reaping(const char *const argv[], struct error *error);

/* Converts a wait status to the exit code, or to 128 plus the signal. */
int child_status(int wait_status);

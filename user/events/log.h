/* The log file: one event a line, rotated by size. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>

#include "util/error.h"

/* Call these before log_open(). They take an option's text, and return false if it is out of
 * range. */
bool log_set_size(const char *text); /* at which the file is rotated */
bool log_set_keep(const char *text); /* how many rotated files stay */

int log_open(const char *path, struct error *error);
void log_close(void);

/* Lines that cannot be written wait in a bounded buffer for log_retry(). */
void log_append(const char *line, size_t size);

/* Retries the waiting lines. Once that works, returns how many lines were dropped from the
 * buffer. */
size_t log_retry(void);

/* Why lines are waiting, as an errno, or zero. */
int log_fault(void);

/* Visits the lines that wait, newline included. Returns how many did not fit. */
size_t log_each_waiting(void (*visit)(const char *line, size_t size, void *context), void *context);

/* The `seq` for the next event. */
__u64 log_next_seq(void);

/* The log file: one event a line. */
#pragma once

#include "util/error.h"

int log_open(const char *path, struct error *error);
void log_close(void);

/* What the disk will not take waits in memory, within a limit, for log_retry(). */
void log_append(const char *line, size_t size);

/* Returns how many lines did not fit into memory either, once the disk takes lines again. */
size_t log_retry(void);

/* Why lines are waiting, as an errno, or zero. */
int log_fault(void);

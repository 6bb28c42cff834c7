/* The thread that compresses and removes rotated files, so that nothing else waits for it. */
#pragma once

#include <stddef.h>

/* The thread first handles the files that an earlier daemon left. `log` must outlive it. */
int compressor_start(const char *log, size_t keep);

/* Tells the thread that a file was rotated. */
void compressor_wake(void);

/* Waits for the thread to finish its work, and joins it. */
void compressor_stop(void);

/* The thread that compresses and removes rotated files, so that nothing else waits for it. */
#pragma once

#include <stddef.h>

/* It begins with what an earlier daemon left. `log` must outlive it. */
int archivist_start(const char *log, size_t keep);

/* A file was rotated. */
void archivist_wake(void);

/* Lets it finish first. */
void archivist_stop(void);

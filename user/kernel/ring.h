/* Reading the programs' ring buffers from the event loop. */
#pragma once

#include <event2/event.h>

#include "kernel/kernel.h"

struct reader;

int ring_open(struct event_base *loop, enum map map, void (*receive)(const void *record),
              struct reader **out);
void ring_close(struct reader *reader);

/* Receives at least all that is in the ring now. */
void ring_drain(struct reader *reader);

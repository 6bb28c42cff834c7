/* Reading the programs' ring buffers from the event loop. */
#pragma once

#include <event2/event.h>

#include "kernel/kernel.h"

struct ring_reader;

typedef void ring_receiver(const void *record, void *context);

int ring_open(struct event_base *loop, enum map map, ring_receiver *receive, void *context,
              struct ring_reader **out);
void ring_close(struct ring_reader *reader);

/* Receives at least all that is in the ring now. */
void ring_drain(struct ring_reader *reader);

/* libevent closes a stalled connection without a word. This tells the caller why. */
#pragma once

#include <event2/bufferevent.h>

/* For evhttp_set_bevcb(). */
struct bufferevent *stall_watch(struct event_base *loop, void *unused);

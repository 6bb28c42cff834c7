/* Follows the content of a file, however it changes: a write in place, a rename, a swapped link or
 * a mount over it. */
#pragma once

#include <event2/event.h>

struct dns_watch;

/* Gets the whole text, and may write to it. A file that cannot be read is empty. */
typedef void dns_watch_changed(char *text, void *context);

/* Passes on the first content before it returns. */
struct dns_watch *dns_watch_start(struct event_base *loop, const char *path,
                                  dns_watch_changed *changed, void *context);
void dns_watch_stop(struct dns_watch *watch);

/* Looks now, for a caller that must not act on old content. */
void dns_watch_check(struct dns_watch *watch);

/* container_resolve_targets() for the daemon. An engine may hang, or may itself wait for the
 * daemon, so a child process asks it. Only a few run at once, and the rest wait their turn. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

#include "util/error.h"

/* The child is this program, run under that name. */
#define INSPECTOR_NAME "postern-inspect"
int inspector_main(char **names);

/* `request` is what container_resolve_targets() made of the containers, and lasts until this
 * returns. */
typedef void inspector_done(int result, json_t *request, const struct error *error, void *context);

/* `names` is a list of strings. */
void inspector_submit(struct event_base *loop, json_t *names, inspector_done *done, void *context);

bool inspector_is_busy(void);

/* Ends every inspection with -ECANCELED. */
void inspector_stop(void);

/* The locks by which one daemon at a time serves a state folder. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

/* Both return a descriptor, and closing it lets go. */

/* A client holds this from finding no daemon until it has connected to a new one. */
int lock_starting(bool wait);

/* A daemon that is not on demand has one that is make way. */
int lock_serving(bool on_demand, struct error *error);

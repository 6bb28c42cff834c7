/* Starting a daemon when none listens. */
#pragma once

#include "util/error.h"

/* Starts a daemon that shares nothing with this process, and returns once it listens. */
int ondemand_start(struct error *error);

/* Making a sandbox. sandbox.h declares the entry point. */
#pragma once

#include "sandbox/core/registry.h"

/* Has the sandbox end when its `postern run` does. False if that process has ended already. */
bool sandbox_follow_runner(struct sandbox *sandbox);

/* What a sandbox holds in the place of a secret: a prefix and random hexadecimal digits. */
#pragma once

#include <stdbool.h>

#include "shared/postern.h"
#include "util/error.h"

int placeholder_choose(char placeholder[PLACEHOLDER_SIZE], struct error *error);

/* Whether placeholder_choose() could have given that. */
bool placeholder_is_valid(const char *text);

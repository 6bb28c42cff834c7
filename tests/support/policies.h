/* Policies from text, for tests. Including this includes cmocka. */
#pragma once

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>
#undef fail /* util/error.h has its own */

#include "policy/ruleset.h"

/* Loads a document named "p". */
int policy_try_text(const char *text, struct policy **policy, struct error *error);

/* The same, but an error fails the test. */
struct policy *policy_of_text(const char *text);

void assert_contains(const char *text, const char *part);

/* cmocka's fail_msg() needs its own fail(). */
#define fail_because(...) (print_error(__VA_ARGS__), print_error("\n"), _fail(__FILE__, __LINE__))

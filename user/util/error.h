/* The error convention: a function returns a negative errno. If the failure is shown to a user, the
 * function also fills in what failed, on what, and what to do. */
#pragma once

#include "util/alloc.h"

struct error {
	char text[1024];
};

/* Sets the text and yields -code. The arguments may include the error's own text, and the format
 * may use %m, which stands for `code`. */
#define fail(error, code, ...) error_code(error_format(error, code, __VA_ARGS__))

PRINTF(3, 4) int error_format(struct error *error, int code, const char *format, ...);

/* Inline, so that the compiler and the analyzer can see that a failure is negative. */
static inline int error_code(int code)
{
	return code > 0 ? -code : -1;
}

/* Prints "postern: ..." on standard error, with control characters escaped. */
PRINTF(1, 2) void complain(const char *format, ...);

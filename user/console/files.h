/* The files of user/console/page/, which are built into the program. */
#pragma once

#include <stddef.h>

struct console_file {
	const char *name, *type;
	size_t size;
	const unsigned char *bytes;
};

/* NULL if there is none of that name. */
const struct console_file *console_file_find(const char *name);

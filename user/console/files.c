#include "console/files.h"

#include <string.h>

static const struct console_file files[] = {
#include "page.inc"
	{ 0 },
};

const struct console_file *console_file_find(const char *name)
{
	for (const struct console_file *file = files; file->name; file++)
		if (!strcmp(file->name, name))
			return file;
	return NULL;
}

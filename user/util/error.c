#include "util/error.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

#include "util/text.h"

int error_format(struct error *error, int code, const char *format, ...)
{
	struct error fresh;
	va_list arguments;

	va_start(arguments, format);
	errno = code;
	vsnprintf(fresh.text, sizeof(fresh.text), format, arguments);
	va_end(arguments);
	memcpy(error->text, fresh.text, strlen(fresh.text) + 1);
	return code;
}

void complain(const char *format, ...)
{
	char message[4096];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);

	AUTO_FREE char *safe = text_printable(message);

	fprintf(stderr, "postern: %s\n", safe);
}

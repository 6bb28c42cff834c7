#include "util/alloc.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

static void *checked(void *memory)
{
	if (!memory) {
		fputs("postern: out of memory\n", stderr);
		abort();
	}
	return memory;
}

void *xalloc(size_t size)
{
	return checked(calloc(1, size ?: 1));
}

void *xrealloc(void *memory, size_t size)
{
	return checked(realloc(memory, size ?: 1));
}

void *xmemdup(const void *memory, size_t size)
{
	return size ? memcpy(xalloc(size), memory, size) : xalloc(0);
}

char *xstrdup(const char *text)
{
	return checked(strdup(text));
}

char *xstrndup(const char *text, size_t length)
{
	return checked(strndup(text, length));
}

char *xvasprintf(const char *format, va_list arguments)
{
	char *text;

	return checked(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *xasprintf(const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	text = xvasprintf(format, arguments);
	va_end(arguments);
	return text;
}

/* The capacity is implied: it is at least the next power of two. */
void *array_grow(void *array, size_t count, size_t element_size)
{
	if (!(count & (count - 1)))
		array = xrealloc(array, (count ? 2 * count : 1) * element_size);
	memset((char *)array + count * element_size, 0, element_size);
	return array;
}

int take_fd(int *fd)
{
	int taken = *fd;

	*fd = -1;
	return taken;
}

void release_memory(void *pointer)
{
	free(*(void **)pointer);
}

void release_fd(int *fd)
{
	int saved = errno;

	if (*fd >= 0)
		close(take_fd(fd));
	errno = saved;
}

void release_file(FILE **file)
{
	int saved = errno;

	if (*file)
		fclose(TAKE(*file));
	errno = saved;
}

void release_json(json_t **json)
{
	json_decref(*json);
}

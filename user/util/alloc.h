/* Memory and scope-bound resources.
 *
 * Allocation never returns NULL. Running out of memory ends the process, which is safe: the kernel
 * keeps enforcing without it.
 */
#pragma once

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(string, first) __attribute__((format(printf, string, first)))
#define NOT_NULL __attribute__((returns_nonnull))

#define AUTO(release) __attribute__((cleanup(release)))
#define AUTO_FREE AUTO(release_memory)
#define AUTO_CLOSE AUTO(release_fd)
#define AUTO_FCLOSE AUTO(release_file)
#define AUTO_JSON AUTO(release_json)

/* Moves a pointer out of a variable, so that leaving the scope does not release it. */
#define TAKE(pointer)                                                                              \
	({                                                                                         \
		__typeof__(pointer) taken = (pointer);                                             \
		(pointer) = NULL;                                                                  \
		taken;                                                                             \
	})

/* Adds a zeroed element to an array that only APPEND has grown, and yields its address. */
#define APPEND(array, count)                                                                       \
	((array) = array_grow(array, count, sizeof(__typeof__(*(array)))), &(array)[(count)++])

NOT_NULL void *xalloc(size_t size); /* zeroed */
NOT_NULL void *xrealloc(void *memory, size_t size);
NOT_NULL void *xmemdup(const void *memory, size_t size);
NOT_NULL char *xstrdup(const char *text);
NOT_NULL char *xstrndup(const char *text, size_t length);
NOT_NULL PRINTF(1, 2) char *xasprintf(const char *format, ...);
NOT_NULL PRINTF(1, 0) char *xvasprintf(const char *format, va_list arguments);
NOT_NULL void *array_grow(void *array, size_t count, size_t element_size);

int take_fd(int *fd);

/* These keep errno. */
void release_memory(void *pointer);
void release_fd(int *fd);
void release_file(FILE **file);
void release_json(json_t **json);

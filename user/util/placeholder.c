#include "util/placeholder.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

#include "util/text.h"

#define PREFIX "postern_"
#define RANDOM_BYTES 20UL

int placeholder_choose(char placeholder[PLACEHOLDER_SIZE], struct error *error)
{
	char *end = stpcpy(placeholder, PREFIX);
	__u8 bytes[RANDOM_BYTES];

	_Static_assert(sizeof(PREFIX) + 2 * sizeof(bytes) <= PLACEHOLDER_SIZE, "fits");
	if (getrandom(bytes, sizeof(bytes), 0) < 0)
		return fail(error, errno, "cannot choose a placeholder: %m");
	for (size_t i = 0; i < sizeof(bytes); i++)
		end += sprintf(end, "%02x", bytes[i]);
	return 0;
}

bool placeholder_is_valid(const char *text)
{
	return text_starts_with(text, PREFIX) &&
	       strlen(text) == strlen(PREFIX) + 2 * RANDOM_BYTES &&
	       strspn(text + strlen(PREFIX), "0123456789abcdef") == 2 * RANDOM_BYTES;
}

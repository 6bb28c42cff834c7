#include "util/base64.h"

#include <resolv.h>
#include <string.h>

char *base64_encode(const void *bytes, size_t size)
{
	size_t room = (size + 2) / 3 * 4 + 1;
	char *text = xalloc(room);

	b64_ntop(bytes, size, text, room);
	return text;
}

void *base64_decode(const char *text, size_t *size)
{
	AUTO_FREE unsigned char *bytes = xalloc(strlen(text) + 1);
	int length = b64_pton(text, bytes, strlen(text));

	*size = length < 0 ? 0 : length;
	return length < 0 ? NULL : TAKE(bytes);
}

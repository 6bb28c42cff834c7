/* The input is what an HTTP client sends. */
#include "fuzz/stream.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct conversation whole;

	if (!size || data[0] == TLS_HANDSHAKE)
		return FUZZ_REJECT;
	inspect_both_ways(&whole, data, size);

	/* Only the server can end the inspection, and no request ends without a verdict. */
	assert(whole.latest == INSPECT_OK || whole.latest == INSPECT_INVALID);
	if (whole.inspection.http.reused)
		assert(whole.names_length);
	return 0;
}

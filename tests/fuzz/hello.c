/* The input is what a TLS client sends. */
#include "fuzz/stream.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct conversation whole;

	if (!size || data[0] != TLS_HANDSHAKE)
		return FUZZ_REJECT;
	inspect_both_ways(&whole, data, size);

	/* A hello passes only after a verdict on its one name. */
	if (whole.latest == INSPECT_DONE)
		assert(whole.names_length == strlen(whole.inspection.output.name.text) + 1);
	return 0;
}

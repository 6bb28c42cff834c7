/* The property that both of the name check's parsers have: segmentation changes nothing. */
#pragma once

#include "fuzz/fuzz.h"
#include "support/conversation.h"

static inline void inspect_both_ways(struct conversation *whole, const uint8_t *data, size_t size)
{
	struct conversation scattered;
	bool gaps_held = conversation_scattered(&scattered, data, size, size + data[size - 1]);

	conversation_whole(whole, data, size);
	assert(gaps_held);
	assert(conversation_equal(whole, &scattered));
}

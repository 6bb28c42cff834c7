/* The BPF entry points of the name check: inspect.h, with an skb as its source of bytes. */
#include "inspect/inspect.h"
#include "packet.h"

INLINE bool source_read(const struct source *source, __u32 offset, __u8 *out, __u32 size)
{
	return skb_copy((const struct __sk_buff *)source, offset, out, size, WINDOW_SIZE);
}

GLOBAL int inspect_outgoing(struct __sk_buff *skb, struct inspection *inspection,
                            const struct segment *segment)
{
	const struct settings *shared = settings_get();

	if (!inspection || !segment || !shared)
		return INSPECT_INVALID;
	return inspect(inspection, (const struct source *)skb, segment, shared->name_key);
}

GLOBAL int inspect_incoming(struct __sk_buff *skb, struct inspection *inspection,
                            const struct segment *segment)
{
	if (inspection && segment)
		inspect_reply(inspection, (const struct source *)skb, segment);
	return 0;
}

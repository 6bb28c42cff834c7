#include "policy/presets.h"

#include <stddef.h>
#include <strings.h>

const struct preset presets[] = {
#include "presets.inc"
	{ 0 },
};

const struct preset *preset_find(const char *name)
{
	for (const struct preset *preset = presets; preset->name; preset++)
		if (!strcasecmp(name, preset->name))
			return preset;
	return NULL;
}

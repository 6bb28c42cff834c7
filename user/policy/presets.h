/* The presets: the files in policies/, built into the binary. */
#pragma once

/* How the origin of a preset's rule starts. */
#define PRESET_ORIGIN "<preset "

struct preset {
	const char *name;
	const char *summary; /* the comment on the first line */
	const char *text;    /* a policy file that uses no other */
};

/* In the order of their names. The last entry has no name. */
extern const struct preset presets[];

/* In any letter case. Returns NULL if there is none. */
const struct preset *preset_find(const char *name);

/* Matches a path with a pattern by the shift-and algorithm, which never backtracks. Bit N of the
 * state is set if the pattern's first N steps can match what was read. */
#include <limits.h>
#include <stdint.h>
#include <string.h>

#include "policy/path.h"

/* The steps of a pattern are its plain bytes, PATH_STAR and these. */
#define STEP_DEEP '\3'
#define STEP_ONE '\4' /* one character of a segment */

#define WORD_BITS 64
#define MAX_STEPS (2 * PATH_MAX_PATTERN)
#define MAX_WORDS (MAX_STEPS / WORD_BITS + 1)

/* Each mask has a bit for each step. */
struct machine {
	size_t steps, words;
	struct masks {
		uint64_t one, star, deep;
		uint64_t optional; /* the slash before a `**` that is a whole segment */
	} masks[MAX_WORDS];
	uint64_t plain[(UCHAR_MAX + 1) * MAX_WORDS]; /* `words` for each byte */
};

static char fold(char byte)
{
	if (byte == PATH_ENCODED_SLASH)
		return '/';
	return (char)(byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte);
}

static size_t list_steps(const char *pattern, bool loose, char *steps)
{
	size_t count = 0;

	for (const char *at = pattern; *at; at++) {
		bool deep = at[0] == PATH_STAR && at[1] == PATH_STAR;
		const char *next = at + 1 + deep;
		bool whole = count && steps[count - 1] == '/' && (!*next || *next == '/');

		at += deep;
		if (deep && whole && count >= 3 && steps[count - 2] == STEP_DEEP &&
		    steps[count - 3] == '/') {
			count--; /* Two such segments in a row match what one does. */
			continue;
		}
		/* A rule for each item of a collection is no rule for the collection. */
		if (*at == PATH_STAR && !deep && whole)
			steps[count++] = STEP_ONE;
		steps[count++] = (char)(deep ? STEP_DEEP : loose ? fold(*at) : *at);
	}
	if (loose && count && steps[count - 1] == '/')
		count--;
	steps[count] = '\0';
	return count;
}

static void build(struct machine *machine, const char *pattern, bool loose)
{
	char steps[MAX_STEPS + 1];

	machine->steps = list_steps(pattern, loose, steps);
	machine->words = machine->steps / WORD_BITS + 1;
	memset(machine->masks, 0, machine->words * sizeof(*machine->masks));
	memset(machine->plain, 0, machine->words * (UCHAR_MAX + 1) * sizeof(*machine->plain));
	for (size_t i = 0; i < machine->steps; i++) {
		struct masks *masks = &machine->masks[i / WORD_BITS];
		uint64_t bit = 1ULL << i % WORD_BITS;
		unsigned char step = steps[i];

		if (step == STEP_ONE)
			masks->one |= bit;
		else if (step == PATH_STAR)
			masks->star |= bit;
		else if (step == STEP_DEEP)
			masks->deep |= bit;
		else
			machine->plain[step * machine->words + i / WORD_BITS] |= bit;
		if (step == '/' && steps[i + 1] == STEP_DEEP &&
		    (!steps[i + 2] || steps[i + 2] == '/'))
			masks->optional |= bit;
	}
}

/* Passes over the steps that may match nothing. */
static void skip_empty(const struct machine *machine, uint64_t *state)
{
	uint64_t carry = 0;

	for (size_t i = 0; i < machine->words; i++) {
		const struct masks *masks = &machine->masks[i];
		uint64_t stars = (state[i] | carry) & (masks->star | masks->deep);

		state[i] |= carry | stars << 1;

		uint64_t optional = state[i] & masks->optional;

		state[i] |= optional << 2;
		carry = stars >> (WORD_BITS - 1) | optional >> (WORD_BITS - 2);
	}
}

/* Returns false if no match is possible any more. */
static bool advance(const struct machine *machine, uint64_t *state, char byte, bool loose)
{
	size_t row = (unsigned char)(loose ? fold(byte) : byte) * machine->words;
	bool in_segment = loose ? byte != '/' : !path_is_slash(byte);
	uint64_t carry = 0, alive = 0;

	for (size_t i = 0; i < machine->words; i++) {
		const struct masks *masks = &machine->masks[i];
		uint64_t moves =
			state[i] & (machine->plain[row + i] | (in_segment ? masks->one : 0));
		uint64_t stays = state[i] & (masks->deep | (in_segment ? masks->star : 0));

		state[i] = carry | moves << 1 | stays;
		carry = moves >> (WORD_BITS - 1);
		alive |= state[i];
	}
	skip_empty(machine, state);
	return alive;
}

bool path_matches(const char *pattern, const char *path, size_t length, bool loose)
{
	struct machine machine;
	uint64_t state[MAX_WORDS] = { 1 };

	build(&machine, pattern, loose);
	skip_empty(&machine, state);
	for (size_t i = 0; i < length; i++)
		if (!advance(&machine, state, path[i], loose))
			return false;
	return state[machine.steps / WORD_BITS] >> machine.steps % WORD_BITS & 1;
}

#include "report/earlier_gaps.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "events/archive.h"
#include "events/fields.h"
#include "events/history.h"
#include "events/lines.h"
#include "util/clock.h"
#include "util/text.h"

#define MAX_SANDBOXES_KEPT 10000
#define MAX_WORD 64
#define MAX_SENTENCE 1024

char *gap_kind(const json_t *notice)
{
	return field_clipped(notice, "gap", MAX_WORD, "link");
}

char *gap_sentence(const json_t *notice)
{
	return field_clipped(notice, "message", MAX_SENTENCE, "the log does not say which");
}

bool earlier_gaps_note(json_t *earlier, const json_t *event)
{
	const char *id = json_text(event, "sandbox_id") ?: "";

	if (json_says(event, "notice", "detach"))
		json_object_del(earlier, id);
	if (!json_says(event, "notice", "gap"))
		return true;
	if (!json_object_get(earlier, id) && json_object_size(earlier) < MAX_SANDBOXES_KEPT)
		json_object_set_new(earlier, id, json_object());

	json_t *notices = json_object_get(earlier, id);
	AUTO_FREE char *kind = gap_kind(event), *sentence = gap_sentence(event);
	AUTO_FREE char *name = field_clipped(event, "sandbox", 2 * MAX_WORD, "");

	if (!notices || json_object_size(notices) >= MAX_GAPS_PER_SANDBOX)
		return false;
	return !json_object_set_new(notices, kind,
	                            json_pack("{s:o, s:s, s:s, s:s, s:o, s:o}", "sandbox",
	                                      text_json(name), "sandbox_id", id, "verdict",
	                                      "notice", "notice", "gap", "gap", text_json(kind),
	                                      "message", text_json(sentence)));
}

/* The daemon writes its lines with no spaces. */
static bool may_matter(const char *line, size_t size)
{
	static const char key[] = "\"notice\":\"";
	const char *word = memmem(line, size, key, strlen(key));
	size_t left = word ? size - (word - line) : 0;

	return word && (memmem(word, left, "\"gap\"", strlen("\"gap\"")) ||
	                memmem(word, left, "\"detach\"", strlen("\"detach\"")));
}

void earlier_gaps_skim(const char *log, __u64 since,
                       void (*visit)(const json_t *event, void *context), void *context)
{
	AUTO(archives_release) struct archives archives = { 0 };

	if (archives_list(log, &archives))
		return; /* reading the window fails likewise, and says why */
	for (size_t i = 0; i < archives.count; i++) {
		AUTO(lines_close) struct lines lines = { 0 };
		AUTO_CLOSE int fd = archive_open(log, archives.numbers[i]);
		struct stat info;
		const char *line;
		size_t size;

		if (fd < 0 || fstat(fd, &info) || (__u64)info.st_mtime > since / SECOND)
			continue;
		lines_open(&lines, take_fd(&fd), HISTORY_MAX_LINE);
		lines.finished = true;
		for (int got; (got = lines_next(&lines, &line, &size)) > 0 || got == -EMSGSIZE;) {
			AUTO_JSON json_t *event = got > 0 && may_matter(line, size)
			                                  ? json_loadb(line, size, 0, NULL)
			                                  : NULL;

			if (event)
				visit(event, context);
		}
	}
}

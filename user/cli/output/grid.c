#include "cli/output/grid.h"

#include <stdarg.h>
#include <string.h>
#include <sys/param.h>

#include "util/text.h"

#define GAP 2

void grid_add(struct grid *grid, const char *format, ...)
{
	AUTO_FREE char *text = NULL;
	va_list arguments;

	va_start(arguments, format);
	text = xvasprintf(format, arguments);
	va_end(arguments);
	*APPEND(grid->cells, grid->count) = text_printable(text);
}

void grid_add_heading(struct grid *grid, const char *words)
{
	while (*words) {
		int length = strcspn(words, " ");

		grid_add(grid, "%.*s", length, words);
		words += length + strspn(words + length, " ");
	}
}

/* Counts characters, not bytes. */
static int width_of(const char *text)
{
	int width = 0;

	for (; *text; text++)
		width += (*text & 0xc0) != 0x80;
	return width;
}

void grid_print(const struct grid *grid, const char *indent)
{
	size_t columns = strlen(grid->align);
	AUTO_FREE int *widths = xalloc(columns * sizeof(*widths));

	for (size_t i = 0; columns && i < grid->count; i++)
		widths[i % columns] = MAX(widths[i % columns], width_of(grid->cells[i]));
	for (size_t i = 0; columns && i < grid->count; i++) {
		size_t column = i % columns;
		int spare = widths[column] - width_of(grid->cells[i]);
		int before = grid->align[column] == 'r' ? spare : 0;

		printf("%s%*s%s", column ? "" : indent, before, "", grid->cells[i]);
		if (column + 1 < columns)
			printf("%*s", spare - before + GAP, "");
		else
			putchar('\n');
	}
}

void grid_release(struct grid *grid)
{
	for (size_t i = 0; i < grid->count; i++)
		free(grid->cells[i]);
	free(grid->cells);
}

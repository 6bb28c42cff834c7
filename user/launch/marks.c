#include "launch/marks.h"

#include <string.h>
#include <unistd.h>

#include "launch/words.h"

#define MARK "<secret:%s>"

static void overwrite_changed(char **originals, char *const *copies)
{
	for (; *originals; originals++, copies++)
		if (strcmp(*originals, *copies) != 0)
			memset(*originals, '*', strlen(*originals));
}

void marks_put(const json_t *values, char **argv, char ***command, char ***environment)
{
	AUTO_JSON json_t *marks = json_object();
	const json_t *value;
	const char *name;

	json_object_foreach((json_t *)values, name, value)
		if (json_string_length(value))
			json_object_set_new(marks, json_string_value(value),
			                    json_sprintf(MARK, name));
	*command = words_copy(argv);
	words_swap(*command, marks);
	overwrite_changed(argv, *command);
	*environment = words_copy(environ);
	environment_swap(*environment, marks);
	overwrite_changed(environ, *environment);
}

void marks_fill(const json_t *placeholders, char **command, char ***environment)
{
	AUTO_JSON json_t *swaps = json_object();
	json_t *placeholder;
	const char *name;

	json_object_foreach((json_t *)placeholders, name, placeholder) {
		AUTO_FREE char *mark = xasprintf(MARK, name);

		json_object_set(swaps, mark, placeholder);
	}
	words_swap(command, swaps);
	environment_swap(*environment, swaps);
	environment_update(environment, placeholders);
}

/* The exporter's settings, from OpenTelemetry's standard variables. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

struct export_settings {
	char *url;
	char *shown_url;  /* for messages: it has no user, password or query */
	json_t *headers;  /* an object of strings, whose values are secret */
	json_t *resource; /* an object of strings */
	const char *certificate, *client_certificate, *client_key; /* paths, or NULL */
	long timeout_ms;                                           /* zero is none */
	long delay_ms, batch_size;
	bool gzip;
};

/* `url` is that of --otlp, or NULL. A bad setting is -EINVAL. */
int settings_read(struct export_settings *settings, const char *url, struct error *error);

void settings_release(struct export_settings *settings); /* for AUTO() */

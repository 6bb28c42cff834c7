#include "dns/files.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "dns/answer.h"
#include "util/file.h"
#include "util/net.h"

#define MAX_CONFIG_SIZE (16 << 20)

static char *next_line(char **text, const char *comment_marks)
{
	char *line = strsep(text, "\n");

	if (line)
		line[strcspn(line, comment_marks)] = '\0';
	return line;
}

static char *next_word(char **line)
{
	return strtok_r(*line, " \t\r", line);
}

static bool spell_name(const char *word, char text[DNS_TEXT_SIZE])
{
	struct dns_name name;

	if (!dns_name_parse(word, &name) || name.size == 1)
		return false;
	dns_name_format(&name, text);
	return true;
}

/* ADDRESS, or [ADDRESS]:PORT as c-ares and the BSDs have it. */
static bool parse_server(char *word, struct upstream *server)
{
	char *end = strstr(word, "]:");
	unsigned long port = NS_DEFAULTPORT;

	if (*word == '[' && end) {
		word++;
		*end = '\0';
		port = strtoul(end + 2, &end, 10);
		if (*end || !port || port > UINT16_MAX)
			return false;
	}
	server->port = port;
	return address_parse(word, &server->address);
}

static void add_server(struct dns_config *config, char *word)
{
	if (word && config->server_count < DNS_MAX_NAMESERVERS &&
	    parse_server(word, &config->servers[config->server_count]))
		config->server_count++;
}

static void add_search(struct dns_config *config, const char *word)
{
	char domain[DNS_TEXT_SIZE];

	if (spell_name(word, domain))
		*APPEND(config->search, config->search_count) = xstrdup(domain);
}

static void clear_search(struct dns_config *config)
{
	while (config->search_count)
		free(config->search[--config->search_count]);
	free(TAKE(config->search));
}

void dns_config_parse(struct dns_config *config, char *text, const char *host_name)
{
	const char *dot = strchr(host_name, '.');

	dns_config_clear(config);
	if (dot)
		add_search(config, dot + 1);
	for (char *line; (line = next_line(&text, "#;"));) {
		const char *keyword = next_word(&line) ?: "";

		if (!strcmp(keyword, "nameserver")) {
			add_server(config, next_word(&line));
		} else if (!strcmp(keyword, "search") || !strcmp(keyword, "domain")) {
			clear_search(config);
			for (const char *word; (word = next_word(&line));)
				add_search(config, word);
		}
	}
}

void dns_config_clear(struct dns_config *config)
{
	clear_search(config);
	config->server_count = 0;
}

int dns_read_search_list(struct search_list *search, struct error *error)
{
	char host_name[HOST_NAME_MAX + 1] = "", nothing[] = "";
	struct dns_config config = { 0 };
	AUTO_FREE char *text = NULL;
	size_t size;
	int result = file_read(DNS_RESOLV_CONF, MAX_CONFIG_SIZE, &text, &size);

	if (result && result != -ENOENT)
		return fail(error, -result,
		            "cannot read the search list in " DNS_RESOLV_CONF ": %m");
	gethostname(host_name, HOST_NAME_MAX);
	dns_config_parse(&config, text ?: nothing, host_name);
	search_add_host_domains(search, config.search, config.search_count);
	dns_config_clear(&config);
	return 0;
}

static void add_host(struct table *hosts, const char *name, const struct address *address)
{
	struct dns_host *host = table_get(hosts, name, strlen(name));

	if (!host) {
		host = xalloc(sizeof(*host));
		host->name = xstrdup(name);
		table_put(hosts, name, strlen(name), host);
	}
	for (size_t i = 0; i < host->count; i++)
		if (address_equal(&host->addresses[i], address))
			return;
	if (host->count < DNS_MAX_RECORDS)
		*APPEND(host->addresses, host->count) = *address;
}

void dns_hosts_parse(struct table *hosts, char *text)
{
	dns_hosts_clear(hosts);
	for (char *line; (line = next_line(&text, "#"));) {
		const char *word = next_word(&line);
		char name[DNS_TEXT_SIZE];
		struct address address;

		if (!word || !address_parse(word, &address))
			continue;
		while ((word = next_word(&line)))
			if (spell_name(word, name))
				add_host(hosts, name, &address);
	}
}

static void free_host(void *value)
{
	struct dns_host *host = value;

	free(host->name);
	free(host->addresses);
	free(host);
}

void dns_hosts_clear(struct table *hosts)
{
	table_clear(hosts, free_host);
}

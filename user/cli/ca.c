/* postern ca: gives out the certificate that sandboxes must trust. */
#include "cli/options.h"
#include "cli/output/print.h"
#include "client/gateway.h"
#include "launch/trust_files.h"

enum {
	OPTION_WRITE = OPTION_OWN,
};

static int write_files(const char *ca, const char *folder, struct error *error)
{
	AUTO(trust_files_release) struct trust_files files = { 0 };
	struct trust_source host = { .environment = (char *[]){ NULL } };

	return trust_files_make(&files, ca, &host, folder, error)
	               ?: trust_files_write(&files, folder, error);
}

static int run(int argc, char **argv)
{
	static const struct option known[] = {
		{ "write", required_argument, NULL, OPTION_WRITE },
		JSON_OPTION,
		{ 0 },
	};
	struct options options = { &command_ca, .known = known };
	const char *folder = NULL;
	AUTO_FREE char *ca = NULL;
	struct error error;

	for (int option; (option = options_next(&options, argc, argv)) != OPTION_END;) {
		if (option == OPTION_EXIT)
			return options.status;
		folder = optarg;
	}
	if (optind < argc)
		return command_misused(&command_ca, "'%s' was not expected", argv[optind]);

	int result = client_get_ca(&ca, &error);

	if (result || (folder && (result = write_files(ca, folder, &error))))
		return command_failed(result, &error);

	AUTO_JSON json_t *reply = json_pack("{s:s}", "certificate", ca);

	if (options.json)
		print_json(reply);
	else if (!folder)
		fputs(ca, stdout);
	return EXIT_DONE;
}

const struct command command_ca = {
	.name = "ca",
	.summary = "print the certificate that vouches for decrypted hosts",
	.help = "Usage: postern ca [--write FOLDER] [--json]\n\n"
		"Prints the certificate of the gateway's CA as PEM, and makes the CA if there is\n"
		"none. Give it to a VM or an attached workload, never to the host's trust store.\n"
		"'postern run' and 'postern oci-runtime' do that by themselves.\n\n"
		"  --write FOLDER      instead, write the files that 'postern env' names: ca.pem,\n"
		"                      and bundle.pem and java.jks with this host's roots "
		"too\n" JSON_HELP,
	.run = run,
};

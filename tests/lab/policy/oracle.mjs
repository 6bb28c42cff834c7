// Asks sandbox-runtime's schema and matchers about destinations. It starts no proxy and sends
// nothing. Reads [{network, targets: [[host, port, address]]}], and prints for each a list of
// verdicts, or null if the schema refuses the settings.
import { readFileSync } from "node:fs";
import { resolve } from "node:path";

const load = (name) => import(resolve(
  process.argv[2], "node_modules/@anthropic-ai/sandbox-runtime/dist/sandbox", `${name}.js`));
const MODULES = [
  "sandbox-config", "domain-pattern", "parent-proxy", "network-rules", "resolved-address-guard",
];

// The order of these steps is that of filterNetworkRequest(), which the package does not export.
async function allows(tool, network, [name, port, address]) {
  const host = tool.canonicalizeHost(name);
  const listed = (entries) =>
    entries.some((each) => tool.matchesDomainPatternWithPort(host, port, each));
  const byRules = await tool.judgeConnection(network, host, port, "read");
  const guard = tool.createResolvedAddressGuard({ ...network, localAddresses: () => [] });

  return !listed(network.deniedDomains) && typeof byRules !== "string"
    && (listed(network.allowedDomains) || byRules === true) && guard.permits(host, address, port);
}

async function main() {
  const tool = Object.assign({}, ...await Promise.all(MODULES.map(load)));
  const answers = [];

  for (const { network, targets } of JSON.parse(readFileSync(0, "utf8"))) {
    const { data } = tool.NetworkConfigSchema.safeParse({ deniedDomains: [], ...network });
    answers.push(data ? await Promise.all(targets.map((each) => allows(tool, data, each))) : null);
  }
  console.log(JSON.stringify(answers));
}

main();

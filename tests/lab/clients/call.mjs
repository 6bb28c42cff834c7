// call.mjs URL fetch|http2: sends a GET and a POST with the key in API_KEY, and prints each status.
import {once} from "node:events";
import {connect} from "node:http2";

const [url, library] = process.argv.slice(2);
const headers = {authorization: `Bearer ${process.env.API_KEY}`};
const session = library === "http2" && connect(url);

async function send(method, body) {
  if (!session) {
    return (await fetch(url, {method, headers, body})).status;
  }
  const stream = session.request({...headers, ":method": method, ":path": new URL(url).pathname});
  const [response] = await once(stream.end(body), "response");
  return response[":status"];
}

async function main() {
  console.log(String(await send("GET")));
  console.log(String(await send("POST", "data")));
  process.exit(0);
}

main();

// grpc.mjs URL: a two-way gRPC stream. Each line of input is a message. It prints each message that
// comes back, and then the trailers.
import {connect} from "node:http2";
import {createInterface} from "node:readline";

const url = new URL(process.argv[2]);
const session = connect(url);
const call = session.request({
  ":method": "POST", ":path": url.pathname, "content-type": "application/grpc", te: "trailers",
  authorization: `Bearer ${process.env.API_KEY}`,
});

let pending = Buffer.alloc(0);
call.on("data", data => {
  pending = Buffer.concat([pending, data]);
  while (pending.length >= 5 && pending.length >= 5 + pending.readUInt32BE(1)) {
    const end = 5 + pending.readUInt32BE(1);
    console.log(pending.toString("utf8", 5, end));
    pending = pending.subarray(end);
  }
});
call.on("response", ({":status": status}) => {
  if (status !== 200) {
    console.log(`HTTP ${status}`);
    process.exit(1);
  }
});
call.on("trailers", trailers => console.log(trailers["grpc-status"], trailers["grpc-message"]));
call.on("close", () => session.close());

createInterface(process.stdin).on("close", () => call.end()).on("line", line => {
  const prefix = Buffer.alloc(5);
  prefix.writeUInt32BE(Buffer.byteLength(line), 1);
  call.write(Buffer.concat([prefix, Buffer.from(line)]));
});

// An HTTP/2 server that prints its port, and answers each request with its body.
// Under /leaving it says goodbye first. Under /pausing it waits for a line of input halfway.
const server = require("node:http2").createServer();
const input = require("node:readline").createInterface({ input: process.stdin });

server.on("stream", (stream, headers) => {
  const chunks = [];
  stream.on("error", () => {});
  stream.on("data", (chunk) => chunks.push(chunk));
  stream.on("end", () => {
    if (stream.destroyed) return;
    const body = Buffer.concat(chunks);
    const finish = () => stream.end(body.subarray(body.length / 2));
    if (headers[":path"] === "/leaving") stream.session.close();
    stream.respond({ ":status": 200 });
    stream.write(body.subarray(0, body.length / 2));
    if (headers[":path"] !== "/pausing") return finish();
    input.once("line", finish);
    console.log("paused");
  });
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));

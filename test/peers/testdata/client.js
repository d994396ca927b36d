// An HTTP/2 client that posts its input to a URL, and prints the answer.
const url = new URL(process.argv[2]);
const session = require("node:http2").connect(url.origin);
const stream = session.request({ ":method": "POST", ":path": url.pathname });

stream.end(require("node:fs").readFileSync(0));
stream.pipe(process.stdout);
stream.on("close", () => session.close());

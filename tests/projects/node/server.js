// A dev server that guards itself as the usual ones do: it listens on localhost alone, takes a form
// only from its own origin, and keeps the session in a cookie.
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { greet } from "greet";

const page = `<!DOCTYPE html><h1></h1><form method="post"><input name="name"></form>
<script type="module">
  import { greet } from "/greet.js";
  const name = await (await fetch("/name")).text();
  if (name) Object.assign(document.querySelector("h1"), { textContent: greet(name), className: "greeted" });
</script>`;

createServer(async (request, response) => {
  const { host, origin, cookie = "" } = request.headers;
  if (request.method === "POST") {
    if (new URL(origin).host !== host) return response.writeHead(403).end("another origin");
    const name = encodeURIComponent(new URLSearchParams(await text(request)).get("name"));
    const session = `name=${name}; HttpOnly; SameSite=Strict`;
    return response.writeHead(303, { location: `http://${host}/`, "set-cookie": session }).end();
  }
  const [type, body] = {
    "/greet.js": ["text/javascript", readFileSync("node_modules/greet/index.js")],
    "/name": ["text/plain", decodeURIComponent(cookie.replace("name=", ""))],
  }[request.url] ?? ["text/html", page];
  response.writeHead(200, { "content-type": type }).end(body);
}).listen(5173, "localhost", () => console.log(greet("developer")));

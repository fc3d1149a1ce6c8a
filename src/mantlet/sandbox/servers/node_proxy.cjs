// Loaded into Node before a sandboxed server. It sends `fetch` and `https` through the egress
// proxy in the versions that ignore NODE_USE_ENV_PROXY, where they would reach nothing.
"use strict";

if (process.env.HTTPS_PROXY && !process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) {
  const [http, https, net, tls] = ["http", "https", "net", "tls"].map((name) => require(name));
  const proxy = new URL(process.env.HTTPS_PROXY);
  const login = Buffer.from(`${proxy.username}:${proxy.password}`).toString("base64");

  // `secure` holds the options for TLS, if it is wanted.
  const tunnel = (host, port, secure, done) => {
    const path = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
    const headers = { host: path, "proxy-authorization": `Basic ${login}` };
    const asking = { host: proxy.hostname, port: proxy.port, method: "CONNECT", path, headers };
    const request = http.request({ ...asking, agent: false });
    request.on("error", done).end();
    request.on("connect", ({ statusCode }, socket) => {
      if (statusCode !== 200) {
        socket.destroy();
        return done(new Error(`Mantlet's egress proxy answered ${statusCode} for ${path}`));
      }
      if (!secure) return done(null, socket);
      const servername = secure.servername || (net.isIP(host) ? undefined : host);
      const secured = tls.connect({ ...secure, host, servername, socket }).once("error", done);
      secured.once("secureConnect", () => done(null, secured.off("error", done)));
    });
  };

  https.globalAgent.createConnection = (options, done) => {
    tunnel(options.host, options.port, options, done);
  };

  if (globalThis.Headers) {
    new Headers(); // loads the library behind `fetch`, which then publishes its dispatcher
    const key = Symbol.for("undici.globalDispatcher.1");
    const connect = ({ hostname, port, protocol }, done) => {
      const isSecure = protocol === "https:";
      tunnel(hostname, port || (isSecure ? 443 : 80), isSecure && {}, done);
    };
    if (globalThis[key]) globalThis[key] = new globalThis[key].constructor({ connect });
  }
}

// An OpenID provider on loopback that gives one workload JWT access tokens for any resource.
// Usage: node provider.mjs PORT FOLDER, where FOLDER holds node_modules; CLIENT_SECRET is set.
import { generateKeyPairSync } from "node:crypto";
import { createRequire } from "node:module";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

const [port, folder] = process.argv.slice(2);
const library = createRequire(join(folder, "package.json")).resolve("oidc-provider");
const { default: Provider } = await import(pathToFileURL(library));
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  clients: [
    {
      client_id: "sales-workload",
      client_secret: process.env.CLIENT_SECRET,
      grant_types: ["client_credentials"],
      redirect_uris: [],
      response_types: [],
    },
  ],
  features: {
    clientCredentials: { enabled: true },
    devInteractions: { enabled: false },
    dPoP: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_context, audience) => ({
        audience,
        scope: "tools:inspect",
        accessTokenFormat: "jwt",
      }),
    },
  },
  extraTokenClaims: () => ({ groups: ["sales"] }),
  ttl: { ClientCredentials: 600 },
});
provider.listen(Number(port), "127.0.0.1");

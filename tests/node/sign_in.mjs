// An OpenID provider on loopback at which people sign in, with rotating refresh tokens.
// Usage: node sign_in.mjs PORT FOLDER, where FOLDER holds node_modules; SECONDS and CLIENTS are set,
// and TEAMS, which lists the teams of each account.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { createRequire } from "node:module";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

const [port, folder] = process.argv.slice(2);
const library = createRequire(join(folder, "package.json")).resolve("oidc-provider");
const { default: Provider } = await import(pathToFileURL(library));
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: [randomUUID()] },
  clients: JSON.parse(process.env.CLIENTS),
  features: {
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_context, audience) => ({
        audience,
        scope: "notes",
        accessTokenFormat: "jwt",
      }),
    },
  },
  extraTokenClaims: (_context, token) => ({ groups: JSON.parse(process.env.TEAMS)[token.accountId] }),
  rotateRefreshToken: true,
  ttl: { AccessToken: Number(process.env.SECONDS) },
});
provider.on("grant.success", (context) => console.error(`granted ${context.oidc.params.grant_type}`));
provider.on("grant.error", (_context, error) => console.error(`denied ${error.error_detail}`));
provider.on("grant.revoked", () => console.error("revoked"));
provider.listen(Number(port), "127.0.0.1");

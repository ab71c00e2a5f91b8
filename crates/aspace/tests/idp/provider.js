// An identity provider on loopback: `node provider.js serve PORT SECONDS` prints its address, and issues tokens that
// last SECONDS under a fresh key. `node provider.js token ISSUER SCOPE...` prints one for the peer in ASPACE_PEER.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { argv, env, stdout } from "node:process";

const secret = "for-tests";
const operations = ["space-write", "space-take", "key-holder"];

async function serve(port, seconds) {
  const { default: Provider } = await import("oidc-provider");
  const server = createServer().listen(Number(port), "127.0.0.1");
  await once(server, "listening");
  const issuer = `http://127.0.0.1:${server.address().port}`;
  const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
  const scope = operations.map((operation) => `aspace:${operation}`).join(" ");
  const provider = new Provider(issuer, {
    jwks: { keys: [{ ...key, kid: randomUUID() }] },
    clients: [
      { client_id: "fleet", client_secret: secret, grant_types: ["client_credentials"], redirect_uris: [], response_types: [] },
    ],
    ttl: { ClientCredentials: Number(seconds) },
    extraTokenClaims: (context) => ({ agentspaces_peer: context.get("peer") }),
    features: {
      devInteractions: { enabled: false },
      clientCredentials: { enabled: true },
      resourceIndicators: {
        defaultResource: () => "urn:fleet",
        getResourceServerInfo: () => ({ audience: "fleet", scope, accessTokenFormat: "jwt" }),
      },
    },
  });
  server.on("request", provider.callback());
  stdout.write(`${JSON.stringify(issuer)}\n`);
}

async function token(issuer, ...scopes) {
  const scope = scopes.map((operation) => `aspace:${operation}`).join(" ");
  const answer = await globalThis.fetch(`${issuer}/token`, {
    method: "POST",
    headers: { authorization: `Basic ${globalThis.btoa(`fleet:${secret}`)}`, peer: env.ASPACE_PEER },
    body: new globalThis.URLSearchParams({ grant_type: "client_credentials", scope }),
  });
  stdout.write((await answer.json()).access_token);
}

await { serve, token }[argv[2]](...argv.slice(3));

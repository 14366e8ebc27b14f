// The certified `oidc-provider`, with a few clients and a login page at which a test types the claims that it wants.
// Under /test it also signs tokens with its key, in place of a CI platform.

const crypto = require("node:crypto");
const fs = require("node:fs");
const http = require("node:http");
const { pathToFileURL } = require("node:url");

const { PORT, REDIRECT_URI, CLIENT_SECRET, CLAIMS_IN } = process.env;
const issuer = `http://127.0.0.1:${PORT}`;
const newKey = () => crypto.generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;

// The key outlives a restart, unless the test removes the file.
if (!fs.existsSync("key.json")) {
  fs.writeFileSync("key.json", JSON.stringify({ ...newKey().export({ format: "jwk" }), kid: crypto.randomUUID() }));
}
const jwk = JSON.parse(fs.readFileSync("key.json"));
const key = crypto.createPrivateKey({ key: jwk, format: "jwk" });

function mint({ header, claims, signer = "own" }) {
  const now = Math.floor(Date.now() / 1000);
  const parts = [{ alg: "RS256", kid: jwk.kid, ...header }, { iss: issuer, iat: now, exp: now + 300, ...claims }];
  const text = parts.map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
  const publicKey = crypto.createPublicKey(key).export({ type: "spki", format: "pem" });
  const signers = {
    own: () => crypto.sign("sha256", Buffer.from(text), key),
    stranger: () => crypto.sign("sha256", Buffer.from(text), newKey()),
    hmac: () => crypto.createHmac("sha256", publicKey).update(text).digest(),
    nobody: () => Buffer.alloc(0),
  };
  return `${text}.${signers[signer]().toString("base64url")}`;
}

import(pathToFileURL(require.resolve("oidc-provider"))).then(({ default: Provider }) => {
  const accounts = new Map();
  const client = { client_secret: CLIENT_SECRET, redirect_uris: [REDIRECT_URI] };
  const provider = new Provider(issuer, {
    // As Keycloak does, it lists scopes that the narrower clients are refused.
    clients: [
      { ...client, client_id: "kvplan" },
      { ...client, client_id: "without-groups", scope: "openid email profile" },
      { ...client, client_id: "without-email", scope: "openid" },
    ],
    scopes: ["openid", "email", "profile", "groups"],
    jwks: { keys: [jwk] },
    pkce: { required: () => true },
    claims: { email: ["email", "email_verified"], profile: ["preferred_username"], groups: ["groups"] },
    conformIdTokenClaims: CLAIMS_IN === "userinfo",
    features: { devInteractions: { enabled: false }, userinfo: { enabled: CLAIMS_IN === "userinfo" } },
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ ...accounts.get(sub), sub }) }),
  });

  async function interact(request, response, claims) {
    if (!claims) {
      response.setHeader("content-type", "text/html");
      return response.end("<!doctype html><form><input id=claims name=claims><button id=go>Go</button></form>");
    }
    const { params } = await provider.interactionDetails(request, response);
    const accountId = crypto.randomUUID();
    accounts.set(accountId, JSON.parse(claims));
    const grant = new provider.Grant({ accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
  }

  let keyFetches = 0;
  const standard = provider.callback();
  const answer = (request, response) => {
    const { pathname, searchParams: query } = new URL(request.url, issuer);
    if (pathname === "/jwks") keyFetches += 1;
    if (pathname === "/test/fetches") return response.end(`${keyFetches}`);
    if (pathname === "/test/mint") return response.end(mint(JSON.parse(query.get("order"))));
    if (pathname === "/test/actions" && request.headers.authorization === "Bearer runner") {
      const claims = { sub: "repo:acme/infra:pull_request", repository: "acme/infra", aud: query.get("audience") };
      return response.end(JSON.stringify({ value: mint({ claims }) }));
    }
    if (pathname.startsWith("/interaction/")) return interact(request, response, query.get("claims"));
    standard(request, response);
  };
  http.createServer(answer).listen(PORT, "127.0.0.1");
});

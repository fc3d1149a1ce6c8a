// The official TypeScript clients, as they come, calling until their input ends.
// node clients.mjs PACKAGES URL TOKEN_FILE. Each line of output is [client, event, detail].
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";

const [packages, url, tokenFile] = process.argv.slice(2);
const require = createRequire(`${packages}/`);
const types = require("@modelcontextprotocol/sdk/types.js");
const versions = {
  "typescript-1": {
    ...require("@modelcontextprotocol/sdk/client/index.js"),
    ...require("@modelcontextprotocol/sdk/client/streamableHttp.js"),
    question: types.ElicitRequestSchema,
    change: types.ToolListChangedNotificationSchema,
  },
  "typescript-2": {
    ...require("@modelcontextprotocol/client"),
    question: "elicitation/create",
    change: "notifications/tools/list_changed",
  },
};

let isDone = false;
process.stdin.on("end", () => (isDone = true)).resume();

function withToken(target, init) {
  const headers = new Headers(init?.headers);
  headers.set("authorization", `Bearer ${readFileSync(tokenFile, "utf8")}`);
  return fetch(target, { ...init, headers });
}

async function work([name, sdk]) {
  const say = (event, detail = "") => console.log(JSON.stringify([name, event, detail]));
  const client = new sdk.Client({ name, version: "1" }, { capabilities: { elicitation: {} } });
  client.setRequestHandler(sdk.question, () => ({ action: "accept", content: { name } }));
  client.setNotificationHandler(sdk.change, async () => {
    const { tools } = await client.listTools();
    if (tools.some((tool) => tool.name === "added__echo")) say("heard");
  });
  const transport = new sdk.StreamableHTTPClientTransport(new URL(url), { fetch: withToken });
  await client.connect(transport);
  while (!isDone) {
    for (const [tool, args] of [["one__echo", { name }], ["one__question", {}], ["two__question", {}]]) {
      try {
        const result = await client.callTool({ name: tool, arguments: args });
        const isRight = !result.isError && result.content[0].text.includes(name);
        say(isRight ? "passed" : "failed", JSON.stringify(result));
      } catch (error) {
        say("failed", String(error));
      }
      await sleep(50);
    }
  }
  await transport.terminateSession();
  await client.close();
}

await Promise.all(Object.entries(versions).map(work));
process.exit(0);

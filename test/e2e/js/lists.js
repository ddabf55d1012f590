// Prints how many entries each list has for both generations of the official TypeScript client, or "refused": node lists.js URL
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { Client as OldClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport as OldTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const url = new URL(process.argv[2]), info = { name: "lists", version: "1" };
const old = new OldClient(info), legacy = new Client(info), modern = new Client(info, { versionNegotiation: { mode: "auto" } });
await old.connect(new OldTransport(url));
await legacy.connect(new StreamableHTTPClientTransport(url));
await modern.connect(new StreamableHTTPClientTransport(url));
for (const client of [old, legacy, modern]) {
  const counts = await Promise.allSettled([
    client.listTools().then((list) => list.tools.length),
    client.listPrompts().then((list) => list.prompts.length),
    client.listResources().then((list) => list.resources.length),
  ]);
  console.log(counts.map((count) => (count.status === "fulfilled" ? count.value : "refused")).join(" "));
  await client.close();
}

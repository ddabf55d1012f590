// A host of MCP Apps, made of the official client and AppBridge, for a browser: ?url=ENDPOINT&revision=REVISION
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { AppBridge, getToolUiResourceUri, PostMessageTransport, RESOURCE_MIME_TYPE } from "@modelcontextprotocol/ext-apps/app-bridge";

const query = new URLSearchParams(location.search), info = { name: "apps-host", version: "1" };
const client = new Client(info, {
  capabilities: { extensions: { "io.modelcontextprotocol/ui": { mimeTypes: [RESOURCE_MIME_TYPE] } } },
  versionNegotiation: { mode: (query.get("revision") ?? "") >= "2026-07-28" ? "auto" : "legacy" },
});

/** @param {unknown} text */
const say = (text) => document.body.append(Object.assign(document.createElement("p"), { textContent: String(text) }));

/**
 * Calls a tool, and shows its page in a frame with the tool's name as its id. The frame has this origin, so that a test can look inside.
 * @param {import("@modelcontextprotocol/client").Tool} tool
 * @param {string} uri
 */
async function show(tool, uri) {
  const [result, { contents: [page] }] = await Promise.all([client.callTool({ name: tool.name, arguments: {} }), client.readResource({ uri })]);
  if (page?.mimeType !== RESOURCE_MIME_TYPE || page.uri !== uri || !("text" in page)) throw new Error(`${uri} is no page`);
  const frame = Object.assign(document.createElement("iframe"), { id: tool.name, width: "500", height: "500" });
  const inside = /** @type {Window} */ (document.body.appendChild(frame).contentWindow);
  const bridge = new AppBridge(client, info, { serverTools: {}, serverResources: {} });
  bridge.oninitialized = async () => {
    await bridge.sendToolInput({ arguments: {} });
    await bridge.sendToolResult(result);
    say(`showing ${tool.name}`);
  };
  await bridge.connect(new PostMessageTransport(inside, inside));
  frame.srcdoc = page.text;
}

try {
  await client.connect(new StreamableHTTPClientTransport(new URL(query.get("url") ?? "")));
  for (const tool of (await client.listTools()).tools) {
    const uri = getToolUiResourceUri(tool);
    if (uri) await show(tool, uri);
  }
} catch (error) {
  say(error);
}

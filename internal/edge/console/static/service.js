import { get, poll, post } from "./api.js";
import { callTable } from "./calls.js";
import { h, update } from "./dom.js";
import { plots } from "./plots.js";
import { address, badge, card, clock, empty, messageOf, plural, problem, table } from "./widgets.js";

/** @type {Page} */
export function service(params, signal) {
  const name = params.get("name") ?? "", path = `services/${encodeURIComponent(name)}`;
  const summary = h("span", { class: "row grow" }), outcome = h("div", { role: "status", hidden: true }), body = h("div", { class: "stack" });

  /** @param {string} label @param {string} question @param {string} done */
  function action(label, question, done) {
    const button = h("button", { type: "button", hidden: true }, label);
    button.addEventListener("click", async () => {
      if (!confirm(question)) return;
      button.disabled = true;
      const problems = await post(`${path}/${label.toLowerCase()}`).then((answer) => answer.problems, (error) => [messageOf(error)]);
      update(outcome, problems ? problem(problems.join("\n")) : `${done} at ${clock(new Date().toISOString())}.`);
      button.disabled = outcome.hidden = false;
      refresh();
    });
    return button;
  }
  const restart = action("Restart", `Restart ${name}? It loses what it keeps in memory.`, "Restarted");
  const forget = action("Forget", `Unlist ${name} until a worker for it comes back?`, "Forgotten");

  /** @type {Logs | undefined} */
  let forbidden; // Asking again would put a refusal into the audit log every two seconds.
  /** @param {AbortSignal} signal @returns {Promise<Logs> | Logs} */
  const readLog = (signal) => forbidden ?? get(`${path}/logs`, { lines: "50" }, signal).catch((error) => {
    const none = { lines: [], problems: [messageOf(error)] };
    if (error.status === 403) forbidden = none;
    return none;
  });

  const refresh = poll(signal, async (signal) => {
    /** @type {[Status, Series, Call[], Logs]} */
    const [status, series, calls, logs] = await Promise.all([
      get("status", {}, signal), get("traffic", { service: name }, signal), get("calls", { service: name, limit: "10" }, signal),
      readLog(signal),
    ]);
    const found = status.services.find((service) => service.name === name);
    restart.hidden = !found?.workers || Boolean(found.fleet);
    forget.hidden = !found || found.workers > 0;
    update(summary, found && facts(found));
    update(body, !found ? empty("There is no such service.") : [
      found.why && card("", problem(found.why)),
      plots(series, found.traffic),
      card("Instances", table(found.instances, [
        ["Worker", "name", (instance) => instance.process ?? instance.id],
        ["State", "", (instance) => badge(instance.state)],
        ["Capacity", "number", (instance) => instance.capacity ?? "–"],
        ["Processes", "number", ({ processes }) => (processes ? `${processes.open}/${processes.max}` : "–")],
        ["Evicted", "number", ({ processes }) => processes?.evicted ?? "–"],
        ["Note", "wide", (instance) => instance.why],
      ], "It has no instance.")),
      found.faults && card("Faults in its lists", found.faults.map((fault) => h("p", {}, fault))),
      card("Latest calls", callTable(calls), calls.length > 0 && h("a", { href: address("calls", { service: name }) }, "All calls")),
      card("Log, newest first", logs.problems?.map((text) => h("p", { class: "muted" }, text)), logs.lines.length > 0 && h("pre", { tabindex: 0 },
        logs.lines.toReversed().map((line) => h("div", { class: line.level !== "INFO" && "bad" },
          h("span", { class: "muted" }, `${clock(line.time)} ${line.process} `), line.text)))),
    ]);
  });
  return [h("div", { class: "row" }, h("h1", {}, name), summary, restart, forget), outcome, body];
}

/** @param {Service} service */
function facts({ name, state, server, isolation, tools, prompts, resources, devices }) {
  const counts = Object.entries({ tool: tools, prompt: prompts, resource: resources }).filter(([, count]) => count > 0);
  return [
    badge(state),
    h("span", { class: "muted" }, [server, isolation && `isolation: ${isolation}`].filter(Boolean).join(" · ")),
    h("a", { href: address("catalog", { service: name }) }, counts.map(([noun, count]) => plural(count, noun)).join(", ") || "no tools"),
    devices && h("a", { href: address("devices", { kind: name }) }, plural(devices.total, "device")),
  ];
}

// One entity: why it waits, if it does, and its state, mailbox, timers and lock.

import { get, path, poll } from "./api.js";
import { card, empty, h, notice, pill, show, table } from "./dom.js";
import { activeKeys, finder, isUnreachable, linkTo } from "./finder.js";
import { code, counted, duration, time, value, visible } from "./format.js";

export function entityView(app, query, signal) {
  const types = Object.keys(app.entities);
  if (types.length === 0) return empty(`${app.name} declares no entity type.`);
  const type = query.get("type") ?? types[0];
  const key = query.get("key") ?? "";
  return h("div.stack", finder("entities", types, type, key, "Key"), key ? details(type, key, signal) : activeKeys("entities", type, signal));
}

function details(type, key, signal) {
  if (isUnreachable(key)) return notice("warn", "A browser cannot ask for this key. Use streamshard state get.");
  const [heading, why, state, side] = [h("div.row"), h("div.stack"), h("div", empty("Loading…")), h("div.stack")];
  const url = path`v1/entities/${type}/${key}`;
  const attempt = (request) => get(request).catch((error) => ({ error: error.message, type: error.type }));
  let home = {};
  poll(signal, 10_000, async () => (home = await attempt(path`v1/cluster/homes/${type}/${key}`)));
  poll(signal, 1000, async () => show(state, await attempt(`${url}?timeout=10`), stored));
  poll(signal, 1000, async () => {
    const status = await attempt(`${url}/status?timeout=5`);
    show(heading, [summary(status), home], ([badge]) => [
      h("h2.heading", h("span.muted", `${type} `), h("bdi", visible(key))),
      pill(...badge),
      "shard" in home && h("span.muted.push", `Shard ${home.shard}`, home.region && [" on ", code(home.region)]),
    ]);
    show(why, status, reason);
    show(side, status, () => !status.error && [lock(status), mailbox(status), timers(status)]);
  });
  return [heading, why, h("div.columns", card("State", state), side)];
}

function stored(answer) {
  if (answer.type === "NoSuchEntity") return empty("It has no stored state.");
  return answer.error ? notice("bad", visible(answer.error)) : value(answer.state);
}

function summary(status) {
  if (status.error) return ["bad", "no answer"];
  if (status.locked_by) return ["warn", "locked"];
  if (status.mailbox) return ["warn", "waiting"];
  if (status.active) return ["good", "in memory"];
  return ["idle", status.exists ? "stored" : "does not exist"];
}

const holder = ({ locked_by }) => linkTo("workflows", locked_by.workflow, locked_by.id);

function reason(status) {
  if (status.error) return notice("bad", visible(status.error));
  if (!status.mailbox) return null;
  const causes = [
    status.locked_by && [" It is locked by ", holder(status), "."],
    status.failures > 0 && ` The first has failed ${counted(status.failures, "time")}.`,
    status.waiting && ` Cause: ${visible(status.waiting)}`,
  ].filter(Boolean);
  const waiting = h("b", `${counted(status.mailbox, "message is", "messages are")} waiting.`);
  return notice("warn", waiting, causes.length ? causes : " The first is still running.");
}

const lock = (status) => card("Lock", status.locked_by ? h("p", "Held by ", holder(status)) : h("p.muted", "Not locked."));

function mailbox({ mailbox, messages }) {
  const rows = messages.map((each) => [code(each.operation ?? "?"), code(each.id), time(each.timestamp_ms)]);
  return card(
    "Mailbox",
    mailbox ? table(["Operation", "Message id", "Sent"], rows) : h("p.muted", "Empty."),
    mailbox > rows.length && empty(`And ${counted(mailbox - rows.length, "more message")}.`),
  );
}

function timers({ timers }) {
  const rows = timers.map((each) => [code(each.name), time(each.due_ms), each.every_ms ? `every ${duration(each.every_ms)}` : "no"]);
  return card("Timers", rows.length ? table(["Name", "Due", "Repeats"], rows) : h("p.muted", "No named timers."));
}

// One entity: why it waits, if it does, and its state, mailbox, timers and lock.

import { link, subject } from "./address.js";
import { path } from "./api.js";
import { collectionCard, windowsCard } from "./contents.js";
import { card, empty, h, notice, pill, remark, table } from "./dom.js";
import { finder, obstacle } from "./finder.js";
import { code, counted, duration, time, visible, whole } from "./format.js";
import { value } from "./json.js";
import { shown, watch } from "./watch.js";

const KEYS_SHOWN = 150;

export function entityView({ app, cluster }, query) {
  const types = Object.keys(app.entities);
  if (types.length === 0) return empty(`${app.name} declares no entity type.`);
  const { type = types[0], key } = query;
  const content = obstacle(types, type, key, "streamshard state get") || (key ? details(app, cluster, { ...query, type }) : activeKeys(app, type, query));
  return [finder("entities", types, type, key, "Key"), h("div.stack", { key: `${type} ${key}` }, content)];
}

function activeKeys(app, type, query) {
  const first = Math.max(Number.parseInt(query.from) || 0, 0);
  return card(
    "In memory",
    shown(watch("v1/cluster/keys", { everyMs: 5000 }), ({ keys, silent, partial }) => {
      const all = Object.hasOwn(keys, type) ? keys[type] : [];
      const page = all.slice(first, first + KEYS_SHOWN);
      const isPartial = silent.length > 0 || partial.includes(type);
      return [
        silent.length > 0 && notice("warn", `These regions listed no keys: ${silent.join(", ")}.`),
        h("div.keys.row", page.map((key) => h("span", { key }, link("entities", { type, key }, code(key))))),
        h(
          "p.pager",
          h("span", page.length ? `${whole(first + 1)} to ${whole(first + page.length)} of ${isPartial ? "at least " : ""}${whole(all.length)}.` : "None is listed."),
          first > 0 && link("entities", { type, from: Math.max(first - KEYS_SHOWN, 0) }, "Previous"),
          all.length > first + KEYS_SHOWN && h("span.next", link("entities", { type, from: first + KEYS_SHOWN }, "Next")),
        ),
        remark("Any key can be looked up. ", h("code", `streamshard state list ${app.name} ${type}`), " lists all that are stored."),
      ];
    }),
  );
}

function details(app, cluster, query) {
  const { type, key } = query;
  const url = path`v1/entities/${type}/${key}`;
  const home = watch(path`v1/cluster/homes/${type}/${key}`).data;
  const shard = cluster.data?.shards.find((each) => each.role === home?.role && each.shard === home?.shard);
  const title = (badge) =>
    h(
      "div.title.row",
      h("h2.heading", h("span.muted", `${type} `), code(key)),
      badge && pill(...badge),
      h(
        "span.links.push",
        home && link("shards", { shard: home.shard, role: home.role || null }, `Shard ${home.shard}`, shard && `, ${shard.state}, lag ${whole(shard.lag)}`),
        link("dead-letters", { type, key }, "Its dead letters"),
      ),
    );
  if (app.windowed.includes(type)) return [title(), windowsCard(url, query)];
  const state = watch(`${url}?timeout=10`, { everyMs: 1000 });
  const status = watch(`${url}/status?timeout=5`, { everyMs: 1000 });
  const stored = state.error?.type === "NoSuchEntity" ? empty("It has no stored state.") : shown(state, (answer) => value(answer, "state"));
  const collections = app.collections[type].map((name) => collectionCard(url, query, name, state.data?.state[name]?.length));
  return [
    title(status.isStale ? ["bad", "no answer"] : status.data && summary(status.data)),
    h("div.why.stack", status.data && !status.isStale && reason(app, status.data)),
    h(
      "div.columns",
      h("div.stack", card("State", stored), collections),
      h("div.stack", shown(status, (found) => [lock(app, found), mailbox(found), timers(found)])),
    ),
  ];
}

function summary(status) {
  if (status.locked_by) return ["warn", "locked"];
  if (status.mailbox) return ["warn", "waiting"];
  if (status.active) return ["good", "in memory"];
  return ["idle", status.exists ? "stored" : "does not exist"];
}

const holder = (app, { locked_by }) => subject(app, locked_by.workflow, locked_by.id);

function reason(app, status) {
  if (!status.mailbox) return null;
  const causes = [
    status.locked_by && [" It is locked by ", holder(app, status), "."],
    status.failures > 0 && ` The first has failed ${counted(status.failures, "time")}.`,
    status.waiting && ` Cause: ${visible(status.waiting)}`,
  ].filter(Boolean);
  const waiting = h("b", `${counted(status.mailbox, "message is", "messages are")} waiting.`);
  return notice("warn", waiting, causes.length ? causes : " The first is still running.");
}

const lock = (app, status) => card("Lock", status.locked_by ? h("p", "Held by ", holder(app, status)) : h("p.muted", "Not locked."));

function mailbox({ mailbox, messages }) {
  const rows = messages.map((each) => [each.id, code(each.operation ?? "?"), code(each.id), time(each.timestamp_ms)]);
  return card(
    "Mailbox",
    mailbox ? table(["Operation", "Message id", "Sent"], rows) : h("p.muted", "Empty."),
    mailbox > rows.length && remark(`The first ${rows.length} of ${whole(mailbox)}.`),
  );
}

function timers({ timers, timer_count }) {
  const repeats = (each) => (each.cron ? [h("code", each.cron), ` ${each.tz}`] : each.every_ms ? `every ${duration(each.every_ms)}` : "no");
  const rows = timers.map((each) => [each.name, code(each.name), [time(each.due_ms), each.is_event && " by the watermark"], repeats(each)]);
  return card(
    "Timers",
    rows.length ? table(["Name", "Due", "Repeats"], rows) : h("p.muted", "No named timers."),
    timer_count > rows.length && remark(`The soonest ${rows.length} of ${whole(timer_count)}.`),
  );
}

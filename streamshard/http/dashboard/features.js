// The watermark, mirrors and sinks, schedules and limits. Each card is there only if the app has the thing.

import { card, h, pill, remark, table } from "./dom.js";
import { UNKNOWN, amount, code, duration, time, visible, whole } from "./format.js";

// The app's own names come too, so that one whose shard is down is a row of dashes and not a gap.
function withDeclared(reported, names) {
  const known = new Set(reported.map((each) => each.name));
  return [...reported, ...names.filter((name) => !known.has(name)).map((name) => ({ name, isUnknown: true }))];
}

export function watermarkCard(app, { watermark, silent }) {
  if (!watermark) return app.uses_event_time && card("Watermark", remark("It is unknown, since no region that keeps it answers."));
  const partitions = (names) => names.map((name, index) => [index > 0 && ", ", code(name)]);
  const facts = [
    ["Time", watermark.time ? [time(watermark.time), h("span.muted", `, ${duration(watermark.lag_ms)} behind the clock`)] : "It has not started."],
    ["Held back by", visible(watermark.held_by)],
    ["Late records", [amount(watermark.late_records, silent.length > 0), h("span.muted", " since the regions started")]],
    watermark.idle.length > 0 && ["Idle", partitions(watermark.idle)],
    watermark.ahead.length > 0 && ["Waiting for slower ones", partitions(watermark.ahead)],
  ];
  return card("Watermark", h("dl.facts", facts.filter(Boolean).map(([name, fact]) => [h("dt", name), h("dd", fact)])));
}

export function tablesCard(app, { tables }) {
  const state = (each) => (each.problem ? pill("bad", "failing") : each.isUnknown || each.is_partial ? pill("idle", "unknown") : pill("good", "writing"));
  const rows = withDeclared(tables.map((each) => ({ ...each, name: each.table })), app.tables).map((each) => [
    `${each.name} ${each.topic}`,
    code(each.name),
    each.isUnknown ? UNKNOWN : [`${each.kind} of `, code(each.topic)],
    state(each),
    amount(each.lag, each.isUnknown || each.is_partial),
  ]);
  return rows.length > 0 && card("Mirrors and sinks", table(["Table", "Kind", "State", "Lag#"], rows));
}

export function schedulesCard(app, { schedules }, nowMs) {
  const moment = (each, ms) => (each.isUnknown ? UNKNOWN : ms === null ? "never" : time(ms));
  const rows = withDeclared(schedules, app.schedules).map((each) => [
    each.name,
    code(each.name),
    each.isUnknown ? UNKNOWN : [h("code", each.cron), h("span.muted", ` ${each.tz}`)],
    moment(each, each.last_ms),
    [moment(each, each.next_ms), each.next_ms && each.next_ms < nowMs - 5000 ? [" ", pill("warn", "overdue")] : null],
  ]);
  return rows.length > 0 && card("Schedules", table(["Name", "When", "Last run", "Next run"], rows));
}

export function limitsCard(app, { limits }) {
  const rows = withDeclared(limits, app.limits).map((each) => [
    each.name,
    code(each.name),
    [each.rate && `${whole(each.rate)} in ${duration(each.per_ms)}`, each.concurrency && `${whole(each.concurrency)} at once`].filter(Boolean).join(", ") || UNKNOWN,
    whole(each.held),
    whole(each.waiting),
    whole(each.granted),
  ]);
  return rows.length > 0 && card("Limits", table(["Name", "Allows", "Held#", "Waiting#", "Granted#"], rows));
}

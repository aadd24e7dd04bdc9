// The busiest keys and the costliest operations. Regions measure only while this view is open.

import { subject } from "./address.js";
import { card, empty, h, notice, remark, table } from "./dom.js";
import { UNKNOWN, code, compact, counted } from "./format.js";
import { shown, watch } from "./watch.js";

const SECONDS = 2;
const ROWS = 25;

export function busiestView({ app }) {
  return shown(watch(`v1/top?seconds=${SECONDS}&limit=${ROWS}`, { everyMs: 1000 * SECONDS + 500 }), ({ seconds, keys, operations, regions, silent }) => {
    if (regions.length === 0) return notice("bad", "No region answers, so nothing was measured.");
    const load = (each) => [compact(each.messages / seconds), `${((100 * each.busy_s) / seconds).toFixed(1)}%`];
    const list = (title, columns, rows) =>
      card(title, rows.length ? table(columns, rows) : empty("No message ran."), rows.length >= ROWS && remark(`These are the top ${ROWS}.`));
    const keyRow = (each) => [`${each.type} ${each.key}`, subject(app, each.type, each.key), ...load(each)];
    const operationRow = (each) => [
      `${each.type} ${each.operation}`,
      [`${each.type} `, code(each.operation)],
      ...load(each),
      each.messages ? compact((1000 * each.busy_s) / each.messages) : UNKNOWN,
    ];
    return [
      silent.length > 0 && notice("bad", `This leaves out what did not answer: ${silent.join(", ")}.`),
      h(
        "div.columns",
        list("Busiest keys", ["Key", "Messages a second#", "Busy#"], keys.map(keyRow)),
        list("Costliest operations", ["Operation", "Messages a second#", "Busy#", "ms each#"], operations.map(operationRow)),
      ),
      remark(`Over ${seconds} s, in ${counted(regions.length, "region")}. Busy is the share of that time spent in the operation's code.`),
    ];
  });
}

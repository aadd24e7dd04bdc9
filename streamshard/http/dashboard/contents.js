// What an entity holds beside its fields, a page at a time: its collections, or its open windows.

import { link } from "./address.js";
import { path, withQuery } from "./api.js";
import { card, h, table } from "./dom.js";
import { counted, time } from "./format.js";
import { exact, line } from "./json.js";
import { shown, watch } from "./watch.js";

const ROWS = 20;

// The address holds the place in one collection. The others show their first pages.
export function collectionCard(url, query, name, length) {
  const own = query.items === name ? query : {};
  const to = (place, text) => h("span", { key: text }, link("entities", { type: query.type, key: query.key, items: name, ...place }, text));
  const place = { start: own.start, stop: own.stop, reverse: own.reverse };
  const page = watch(withQuery(url + path`/items/${name}`, { ...place, limit: ROWS, timeout: 10 }), { everyMs: 2000 });
  const bound = (next, side) => (!Object.hasOwn(next, side) ? null : typeof next[side] === "string" ? next[side] : exact(next, side));
  return card(
    [h("h2", name), h("span.muted", length != null && counted(length, "item"))],
    shown(page, ({ items, next }) => [
      items.length ? table(["Key", "Value"], items.map((each) => [exact(each, "key"), line(each, "key"), line(each, "value")])) : h("p.muted", "No items."),
      h(
        "p.pager",
        (own.reverse || own.start != null) && to({}, "From the first"),
        (own.reverse ? own.stop != null : next) && to({ reverse: true }, "From the last"),
        next && to({ start: bound(next, "start"), stop: bound(next, "stop"), reverse: own.reverse }, "Next"),
      ),
    ]),
  );
}

export function windowsCard(url, { type, key, start }) {
  const page = watch(withQuery(`${url}/windows`, { start, limit: ROWS, timeout: 10 }), { everyMs: 2000 });
  const row = (each) => [each.start, time(each.start), time(each.end), line(each, "state")];
  return card(
    ["Open windows", h("span.muted", page.data && counted(page.data.total, "window"))],
    shown(page, ({ windows, next }) => [
      windows.length ? table(["Start", "End", "State"], windows.map(row)) : h("p.muted", "None is open."),
      h("p.pager", start && link("entities", { type, key }, "From the first"), next && h("span.next", link("entities", { type, key, ...next }, "Next"))),
    ]),
  );
}

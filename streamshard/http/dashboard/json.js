// Users' values, exactly as the server wrote them. JSON.parse would round a 64-bit balance, turn 1.0 into 1,
// and sort the keys that look like numbers.

import { h } from "./dom.js";
import { counted, visible } from "./format.js";

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{}]|[^\s,:[\]{}"]+/g;
const ITEMS_SHOWN = 20;
const FIELDS_SHOWN = 200;
const CHARACTERS_SHOWN = 400;
const LINE_CHARACTERS = 160;

const sources = new WeakMap();
const drawn = new WeakMap();

// A source is a scalar's text, or `{isList, entries}`, in which each entry is a name's text and a source.
export function parse(text) {
  const tokens = text.match(TOKEN);
  let next = 0;
  function read() {
    const token = tokens[next++];
    if (token !== "[" && token !== "{") return [JSON.parse(token), token];
    const [isList, entries, members] = [token === "[", [], []];
    while (tokens[next] !== (isList ? "]" : "}")) {
      const name = isList ? null : tokens[next++];
      const [member, source] = read();
      entries.push([name, source]);
      members.push(isList ? member : [JSON.parse(name), member]);
    }
    next++;
    const value = isList ? members : Object.fromEntries(members);
    sources.set(value, { isList, entries });
    return [value, sources.get(value)];
  }
  return read()[0];
}

const sourceOf = (owner, name) => sources.get(owner).entries.find(([each]) => each === `"${name}"`)?.[1] ?? "null";

function textOf(source) {
  if (typeof source === "string") return source;
  const members = source.entries.map(([name, each]) => (name ? `${name}: ` : "") + textOf(each)).join(", ");
  return source.isList ? `[${members}]` : `{${members}}`;
}

// A member of a parsed object, as JSON on one line.
export const exact = (owner, name) => textOf(sourceOf(owner, name));

// The same as an element. What is too long opens on demand.
export const line = (owner, name) => h("code.exact", folded(visible(exact(owner, name)), LINE_CHARACTERS));

// The same as a block. Each list and string is folded by itself, so that a long field does not hide the next.
export function value(owner, name) {
  const source = sourceOf(owner, name);
  const block = drawn.get(source) ?? h("pre.value", draw(source, "\n"));
  if (typeof source !== "string") drawn.set(source, block);
  return block;
}

const more = (summary, text) => h("details.more", h("summary", summary), text);

function folded(text, limit) {
  if (text.length <= 1.2 * limit) return text;
  const cut = limit - Number(text.codePointAt(limit - 1) > 0xffff);
  return [text.slice(0, cut), more(counted(text.length - cut, "more character"), text.slice(cut))];
}

function draw(source, margin) {
  if (typeof source === "string") return h(source[0] === '"' ? "span.string" : "span.scalar", folded(visible(source), CHARACTERS_SHOWN));
  const { isList, entries } = source;
  const isFlat = isList && entries.every(([, each]) => typeof each === "string" && each.length < 24);
  const inner = `${margin}  `;
  const gap = (index) => (isFlat ? (index ? ", " : "") : index ? `,${inner}` : inner);
  const limit = margin === "\n" && !isList ? FIELDS_SHOWN : ITEMS_SHOWN;
  const shown = entries.slice(0, limit).map(([name, each], index) => [gap(index), name && [h("span.name", visible(name)), ": "], draw(each, inner)]);
  const rest = entries.slice(limit).map(([name, each]) => gap(1) + visible((name ? `${name}: ` : "") + textOf(each)));
  return [
    isList ? "[" : "{",
    shown,
    rest.length > 0 && more(counted(rest.length, "more item"), rest.join("")),
    entries.length > 0 && !isFlat && margin,
    isList ? "]" : "}",
  ];
}

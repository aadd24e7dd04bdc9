// Numbers, times, keys and values as text.

import { h } from "./dom.js";

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const INVISIBLE = /[\p{Cc}\u200b\u2028-\u202e\u2066-\u2069\ufeff]/gu;
const MOST_VALUES = 5000;

export const whole = (number) => Math.round(number).toLocaleString("en");

export const compact = (number) => COMPACT.format(number);

export const counted = (number, noun, plural = `${noun}s`) => `${whole(number)} ${number === 1 ? noun : plural}`;

export const sum = (items, read) => items.reduce((total, item) => total + (read(item) ?? 0), 0);

// Characters that would hide, or reorder the text around them, are spelled out.
export const visible = (text) =>
  text.replace(INVISIBLE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);

export const code = (text) => h("code", h("bdi", visible(text)));

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  const units = [["s", 1e3, 90], ["min", 6e4, 90], ["h", 36e5, 48], ["days", 864e5, Infinity]];
  const [unit, size] = units.find(([, size, limit]) => ms / size < limit);
  return `${Number((ms / size).toFixed(ms / size < 10 ? 1 : 0))} ${unit}`;
}

export function time(ms) {
  const at = new Date(Number(ms));
  if (Number.isNaN(at.getTime())) return h("time", "-");
  const isToday = at.toDateString() === new Date().toDateString();
  const text = at.toLocaleString(undefined, {
    dateStyle: isToday ? undefined : "medium",
    timeStyle: "medium",
    hourCycle: "h23",
  });
  return h("time", { datetime: at.toISOString(), title: at.toISOString() }, text);
}

export function value(data) {
  const budget = { left: MOST_VALUES };
  const parts = tokens(data, "\n", budget);
  return h("pre.value", parts, budget.left < 0 && h("p.muted", `Only the first ${whole(MOST_VALUES)} values are shown.`));
}

export const line = (data) => h("span", tokens(data, "", { left: 200 })).textContent;

function tokens(data, margin, budget) {
  if (typeof data === "string") return h("span.string", visible(JSON.stringify(data)));
  if (data === null || typeof data !== "object") return h("span.scalar", String(data));
  const isList = Array.isArray(data);
  const inner = margin && `${margin}  `;
  const parts = [];
  for (const [name, item] of Object.entries(data)) {
    parts.push(parts.length ? `,${inner || " "}` : inner);
    if (--budget.left < 0) {
      parts.push("…");
      break;
    }
    if (!isList) parts.push(h("span.name", visible(JSON.stringify(name))), ": ");
    parts.push(tokens(item, inner, budget));
  }
  return [isList ? "[" : "{", parts, parts.length ? margin : "", isList ? "]" : "}"];
}

// Numbers, times and keys as text.

import { h } from "./dom.js";

export const UNKNOWN = "–";

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const ZONE = new Intl.DateTimeFormat("en", { timeZoneName: "short" });
const INVISIBLE = /(?! )[\p{Cc}\p{Z}\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]/gu;

export const whole = (number) => (number == null ? UNKNOWN : Math.round(number).toLocaleString("en"));

export const compact = (number) => (number == null ? UNKNOWN : COMPACT.format(number));

export const counted = (number, noun, plural = `${noun}s`) => `${whole(number)} ${number === 1 ? noun : plural}`;

export const sum = (items, read) => items.reduce((total, item) => total + (read(item) ?? 0), 0);

// A count of which a part may be missing. "At least 0" says nothing.
export const amount = (known, isPartial) => (!isPartial ? whole(known) : known ? [h("small", "at least "), whole(known)] : UNKNOWN);

// `read` gives null for an item that is unknown.
export const total = (items, read) => amount(sum(items, read), items.length === 0 || items.some((item) => read(item) == null));

// Characters that would hide, pass for a space, or reorder the text around them, are spelled out.
export const visible = (text) =>
  text.replace(INVISIBLE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);

export const lines = (text) => text.trimEnd().split(/\r?\n/).map(visible).join("\n");

// A key or a name. Each of its spaces has a mark, and is still a space when it is copied.
export const code = (text) =>
  h("code", h("bdi", visible(text).split(/( )/).map((part) => (part === " " ? h("span.space", part) : part))));

export function duration(ms) {
  if (ms < 1000) return `${Math.round(Math.max(ms, 0))} ms`;
  const units = [["s", 1e3, 90], ["min", 6e4, 90], ["h", 36e5, 48], ["days", 864e5, Infinity]];
  const [unit, size] = units.find(([, size, limit]) => ms / size < limit);
  return `${Number((ms / size).toFixed(ms / size < 10 ? 1 : 0)).toLocaleString("en")} ${unit}`;
}

// In the browser's zone, which is named. It takes milliseconds, or RFC 3339 text.
export function time(moment) {
  const at = new Date(moment ?? NaN);
  if (Number.isNaN(at.getTime())) return UNKNOWN;
  const two = (...numbers) => numbers.map((number) => String(number).padStart(2, "0"));
  const isToday = at.toDateString() === new Date().toDateString();
  const day = isToday ? "" : `${two(at.getFullYear(), at.getMonth() + 1, at.getDate()).join("-")} `;
  const zone = ZONE.formatToParts(at).find((part) => part.type === "timeZoneName").value;
  const text = `${day}${two(at.getHours(), at.getMinutes(), at.getSeconds()).join(":")}\u00a0${zone}`;
  return h("time", { datetime: at.toISOString(), title: at.toISOString() }, text);
}

export const shardName = ({ shard, role }) => (role ? `${shard} (${role})` : String(shard));

// Finding an entity or a workflow: a form, and links.

import { get, poll } from "./api.js";
import { card, empty, h, show } from "./dom.js";
import { code, whole } from "./format.js";

const MOST_KEYS = 150;

export const addressOf = (view, type, key) => `#/${view}?${new URLSearchParams(key ? { type, key } : { type })}`;

export const linkTo = (view, type, key) => h("a", { href: addressOf(view, type, key) }, `${type} `, code(key));

export function finder(view, types, type, key, label) {
  const go = (to) => (location.hash = addressOf(view, select.value, to));
  const options = types.map((name) => h("option", { selected: name === type && "" }, name));
  const select = h("select", { "aria-label": "Type", change: () => go("") }, options);
  const input = h("input", { "aria-label": label, placeholder: label, value: key, spellcheck: "false" });
  const submit = (event) => {
    event.preventDefault();
    go(input.value);
  };
  return h("form.card.row", { submit }, select, input, h("button.primary", "Look up"));
}

export function activeKeys(view, type, signal) {
  const list = h("div.keys");
  const links = (keys) => [
    h("div.row", keys.slice(0, MOST_KEYS).map((key) => h("a", { href: addressOf(view, type, key) }, code(key)))),
    keys.length > MOST_KEYS && empty(`These are the first ${whole(MOST_KEYS)}.`),
    keys.length === 0 && empty("None is in memory just now. Any key can still be looked up."),
  ];
  poll(signal, 5000, async () => {
    try {
      const { keys } = await get("v1/cluster/keys");
      show(list, Object.hasOwn(keys, type) ? keys[type] : [], links);
    } catch (error) {
      show(list, error.message, empty);
    }
  });
  return card("In memory", list);
}

// A browser takes these two for steps in a path, however they are encoded.
export const isUnreachable = (key) => key === "." || key === "..";

// Finding an entity or a workflow by its key.

import { go, typedIn } from "./address.js";
import { field, h, notice, select } from "./dom.js";

export function finder(view, types, type, key, label) {
  const submit = (event) => {
    event.preventDefault();
    go(view, typedIn(event.target));
  };
  const choices = [...new Set([...types, type])].map((name) => [name, name]);
  return h(
    "form.card.row.fields",
    { submit },
    field("Type", select("type", choices, type, (event) => go(view, { type: event.target.value }))),
    field(label, h("input", { name: "key", value: key ?? "", spellcheck: "false", autocapitalize: "off" })),
    h("button.primary", "Look up"),
  );
}

// Why this page cannot show it, if it cannot.
export function obstacle(types, type, key, command) {
  if (!types.includes(type)) return notice("bad", "This app has no such type. Choose one above.");
  // A browser takes these two for steps in a path, however they are encoded.
  return (key === "." || key === "..") && notice("warn", "A browser cannot ask for this key. Use ", h("code", command), ".");
}

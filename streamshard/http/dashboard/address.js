// What the page shows is all in its address, so that a link and Back bring it back.

import { withQuery } from "./api.js";
import { h } from "./dom.js";
import { code, visible } from "./format.js";

export function here() {
  const address = location.hash.replace(/^#\/?/, "");
  const [view] = address.split("?");
  return { view, query: Object.fromEntries(new URLSearchParams(address.slice(view.length))) };
}

export const addressOf = (view, query = {}) => withQuery(`#/${view}`, query);

export const go = (view, query) => (location.hash = addressOf(view, query));

export const link = (view, query, ...children) => h("a", { href: addressOf(view, query) }, children);

// What is in a form's fields now, submitted or not. An empty one is null.
export const typedIn = (form) => Object.fromEntries([...new FormData(form)].map(([name, text]) => [name, text || null]));

// An entity or a workflow, as a link if this app has that type.
export function subject(app, type, key) {
  const view = app.workflows.includes(type) ? "workflows" : Object.hasOwn(app.entities, type) && "entities";
  const label = [visible(type), key != null && [" ", code(key)]];
  return view && key ? link(view, { type, key }, label) : h("span", label);
}

// The only way that the page builds elements. A string child is always a text node.

export function h(description, attributes, ...children) {
  const [tag, ...classes] = description.split(".");
  const element = ["svg", "path"].includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  if (attributes?.constructor !== Object) {
    children.unshift(attributes);
    attributes = {};
  }
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

const shown = new WeakMap();

// Leaves the element alone while its data is the same, so that a selection or an open detail survives.
export function show(element, data, build) {
  const signature = JSON.stringify(data, (_, value) => (typeof value === "bigint" ? `${value}n` : value));
  if (shown.get(element) === signature) return;
  shown.set(element, signature);
  fill(element, build(data));
}

export const card = (title, ...children) =>
  h("section.card", h("div.title.row", typeof title === "string" ? h("h2", title) : title), children);

export const pill = (tone, text) => h(`span.pill.${tone}`, text);

export const notice = (tone, ...children) => h(`p.notice.${tone}`, children);

export const empty = (text) => h("p.empty", text);

export const table = (names, rows) =>
  h(
    "table",
    h("thead", h("tr", names.map((name) => h("th", name)))),
    h("tbody", rows.map((cells) => h("tr", cells.map((cell) => h("td", cell))))),
  );

// The only way that the page builds elements. A string child is always a text node.
//
// A view describes what it wants, and `patch` changes only what differs. So a refresh keeps the selection,
// the focus, the scroll position, what was typed, and which details are open.

const SVG = new Set(["svg", "path"]);
const described = new WeakMap();

class Description {
  constructor(tag, attributes, children) {
    Object.assign(this, { tag, attributes, children });
  }
}

// The attribute `key` tells siblings apart when they move. A function is the listener of that event.
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".").filter(Boolean);
  if (attributes?.constructor !== Object) [attributes, children] = [{}, [attributes, ...children]];
  return new Description(tag, { class: classes.join(" ") || null, ...attributes }, flat(children));
}

const flat = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Description ? child : String(child)));

const kindOf = (child) =>
  child instanceof Description ? `${child.tag} ${child.attributes.key ?? child.attributes.class?.split(" ")[0]}` : "text";

export function patch(parent, ...children) {
  const inUse = [document.activeElement, getSelection().anchorNode];
  patchChildren(parent, flat(children), (node) => inUse.some((each) => node.contains(each)));
}

function patchChildren(parent, children, isInUse) {
  const spare = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    const kind = kindOf(described.get(node));
    if (!spare.get(kind)?.push(node)) spare.set(kind, [node]);
  }
  const nodes = children.map((child) => update(spare.get(kindOf(child))?.pop() ?? create(child), child, isInUse));
  for (const node of [...spare.values()].flat()) node.remove();
  let cursor = parent.firstChild;
  for (const node of nodes) {
    // Moving a node would take its focus and its selection, so the others go around it.
    if (node === cursor || (node.parentNode === parent && isInUse(node))) cursor = node.nextSibling;
    else parent.insertBefore(node, cursor);
  }
}

function create(child) {
  if (typeof child === "string") return document.createTextNode(child);
  return SVG.has(child.tag) ? document.createElementNS("http://www.w3.org/2000/svg", child.tag) : document.createElement(child.tag);
}

function update(node, child, isInUse) {
  const before = described.get(node);
  if (before === child) return node;
  described.set(node, child);
  if (typeof child === "string") {
    node.data = child;
    return node;
  }
  for (const name of Object.keys({ ...before?.attributes, ...child.attributes })) {
    const [old, value] = [before?.attributes[name], child.attributes[name]];
    if (name === "key" || old === value) continue;
    if (typeof (value ?? old) === "function") node[`on${name}`] = value ?? null;
    else if (name === "style") Object.assign(node.style, value);
    else if (value === false || value == null) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? "" : value);
  }
  patchChildren(node, child.children, isInUse);
  return node;
}

// A card is known by its first title, or by its name if the title changes.
export const card = (title, ...children) => {
  const [name, ...beside] = [title].flat();
  const heading = typeof name === "string" ? h("h2", name) : name;
  return h("section.card", { key: heading.attributes.key ?? heading.children[0] }, h("div.title.row", heading, beside), children);
};

export const pill = (tone, text) => h(`span.pill.${tone}`, text);

export const notice = (tone, ...children) => h(`p.notice.${tone}`, children);

export const empty = (...text) => h("p.empty", text);

export const remark = (...text) => h("p.remark", text);

// It is never `disabled`, which would drop the focus.
export const button = (selector, text, click, { isOff = false, label = null } = {}) =>
  h(`button.${selector}`, { type: "button", key: "button", "aria-label": label, "aria-disabled": isOff && "true", click: () => isOff || click() }, text);

export const field = (label, control) => h("label.field", h("span", label), control);

export const select = (name, choices, chosen, change) =>
  h("select", { name, change }, choices.map(([value, text]) => h("option", { key: value, value, selected: value === chosen }, text)));

// A column whose name ends in # holds numbers. Each row is its key, and then its cells.
export function table(columns, rows) {
  const names = columns.map((name) => name.replace(/#$/, ""));
  const tag = (name, index) => (columns[index].endsWith("#") ? `${name}.number` : name);
  const cell = (content, index) => h(tag("td", index), { "data-label": names[index] }, content);
  return h(
    "table",
    h("thead", h("tr", names.map((name, index) => h(tag("th", index), { scope: "col" }, name)))),
    h("tbody", rows.map(([key, ...cells]) => h("tr", { key }, cells.map(cell)))),
  );
}

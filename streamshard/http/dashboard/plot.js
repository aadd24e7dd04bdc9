// One figure over the last minutes. The history is the page's own, from when it was opened.

import { fill, h } from "./dom.js";
import { compact, duration } from "./format.js";

const WIDTH = 600;
const HEIGHT = 100;
const SHORTEST_MS = 30_000;
const LONGEST_MS = 300_000;
const GAP_MS = 10_000;

export class Plot {
  #points = [];
  #pointer = null;

  constructor(title, unit, tone, format) {
    this.format = format;
    this.unit = unit;
    this.reading = h("span.reading", "–");
    this.caption = h("span.unit", unit);
    this.ceiling = h("p.ceiling", "\u00a0");
    this.since = h("span");
    this.paths = { area: h("path.area"), line: h("path.line"), cursor: h("path.cursor") };
    const svg = h(
      "svg",
      {
        viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": `${title} over time`,
        pointermove: (event) => this.#point(event.offsetX / svg.clientWidth),
        pointerleave: () => this.#point(null),
      },
      h("path.grid", { d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${WIDTH}`).join("") }),
      Object.values(this.paths),
    );
    const axis = h("p.axis", this.since, h("span", "now"));
    this.element = h(`section.card.plot.${tone}`, h("h2", title), h("p", this.reading, this.caption), this.ceiling, svg, axis);
  }

  // A value of null is unknown, and leaves a gap.
  add(atMs, value) {
    this.#points = [...this.#points.filter((point) => point.atMs >= atMs - LONGEST_MS), { atMs, value }];
    this.#draw();
  }

  #point(share) {
    this.#pointer = share;
    if (this.#points.length) this.#draw();
  }

  #draw() {
    const points = this.#points;
    const last = points.at(-1);
    const spanMs = Math.max(SHORTEST_MS, last.atMs - points[0].atMs);
    const ceiling = roundUp(Math.max(1, ...points.map((point) => point.value ?? 0)));
    const x = (point) => (WIDTH * (1 - (last.atMs - point.atMs) / spanMs)).toFixed(1);
    const y = (point) => (HEIGHT * (1 - point.value / ceiling)).toFixed(1);
    const runs = unbroken(points);
    const lines = runs.map((run) => `M${run.map((point) => `${x(point)} ${y(point)}`).join("L")}h0`);
    const distance = (point) => Math.abs(x(point) - this.#pointer * WIDTH);
    const chosen = this.#pointer === null ? last : points.reduce((a, b) => (distance(a) <= distance(b) ? a : b));
    this.paths.line.setAttribute("d", lines.join(""));
    this.paths.area.setAttribute("d", runs.map((run, index) => `${lines[index]}V${HEIGHT}H${x(run[0])}Z`).join(""));
    this.paths.cursor.setAttribute("d", this.#pointer === null ? "" : `M${x(chosen)} 0V${HEIGHT}`);
    fill(this.reading, chosen.value === null ? "–" : this.format(chosen.value));
    fill(this.caption, this.unit, chosen !== last && `, ${duration(last.atMs - chosen.atMs)} ago`);
    fill(this.ceiling, compact(ceiling));
    fill(this.since, `${duration(spanMs)} ago`);
  }
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.5, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value);
}

function unbroken(points) {
  const runs = [];
  points.forEach((point, index) => {
    const before = points[index - 1];
    if (point.value === null) return;
    if (before?.value == null || point.atMs - before.atMs > GAP_MS) runs.push([]);
    runs.at(-1).push(point);
  });
  return runs;
}

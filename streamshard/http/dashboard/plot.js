// Three figures over the last minutes. The history is the page's own, from when it was opened.

import { h } from "./dom.js";
import { UNKNOWN, compact, duration, sum, whole } from "./format.js";
import { isAlive } from "./health.js";
import { redraw } from "./watch.js";

const WIDTH = 600;
const HEIGHT = 100;
const SHORTEST_MS = 30_000;
const LONGEST_MS = 300_000;
const GAP_MS = 5000;

const series = (title, unit, tone, format) => ({ title, unit, tone, format, points: [], pointer: null });
const throughput = series("Throughput", "messages a second", "accent", (rate) => (rate < 10 ? compact(rate) : whole(rate)));
const lag = series("Lag", "offsets behind", "warn", whole);
const commit = series("Commit time", "ms on average", "good", (ms) => (ms < 100 ? ms.toFixed(1) : whole(ms)));

let reports = new Map();

const messages = (report) => report.counters.messages ?? 0;

export function record({ regions, shards, at_ms: atMs }) {
  const latest = new Map(regions.filter(isAlive).map((region) => [`${region.name}/${region.pid}`, region.report]));
  // Counters start again with their process, so each region is compared only with itself.
  const pairs = [...latest]
    .map(([id, report]) => [report, reports.get(id)])
    .filter(([now, then]) => then && now.at_ms > then.at_ms && messages(now) >= messages(then));
  const grown = (read) => sum(pairs, ([now, then]) => read(now) - read(then));
  const rate = sum(pairs, ([now, then]) => (1000 * (messages(now) - messages(then))) / (now.at_ms - then.at_ms));
  const commits = grown((report) => sum(report.commit_counts, Number));
  // A value of null is unknown, and leaves a gap.
  const add = (plot, value, isPartial) => {
    const point = { atMs, value: isPartial && !value ? null : value, isPartial };
    plot.points = [...plot.points.filter((each) => each.atMs >= atMs - LONGEST_MS), point];
  };
  add(throughput, rate, pairs.length < Math.max(1, regions.filter((region) => region.state !== "gone").length));
  add(lag, sum(shards, (shard) => shard.lag), shards.some((shard) => shard.lag === null));
  add(commit, commits > 0 ? (1000 * grown((report) => report.commit_total_s)) / commits : null, false);
  reports = latest;
}

export const plots = (nowMs, isStale) => h("div.plots", [throughput, lag, commit].map((each) => plot(each, nowMs, isStale)));

function plot(figure, nowMs, isStale) {
  const { title, unit, tone, format, pointer } = figure;
  const points = isStale || figure.points.length === 0 ? [...figure.points, { atMs: nowMs, value: null }] : figure.points;
  const last = points.at(-1);
  const spanMs = Math.max(SHORTEST_MS, last.atMs - points[0].atMs);
  const ceiling = roundUp(Math.max(1, ...points.map((point) => point.value ?? 0)));
  const x = (point) => (WIDTH * (1 - (last.atMs - point.atMs) / spanMs)).toFixed(1);
  const y = (point) => (HEIGHT * (1 - point.value / ceiling)).toFixed(1);
  const runs = unbroken(points);
  const lines = runs.map((run) => `M${run.map((point) => `${x(point)} ${y(point)}`).join("L")}h0`);
  const distance = (point) => Math.abs(x(point) - pointer * WIDTH);
  const chosen = pointer === null ? last : points.reduce((a, b) => (distance(a) <= distance(b) ? a : b));
  const pointAt = (share) => {
    figure.pointer = share;
    redraw();
  };
  const svg = h(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title} over time`,
      pointermove: (event) => pointAt(event.offsetX / event.currentTarget.clientWidth),
      pointerleave: () => pointAt(null),
    },
    h("path.grid", { d: [0, HEIGHT / 2, HEIGHT].map((level) => `M0 ${level}H${WIDTH}`).join("") }),
    h("path.area", { d: runs.map((run, index) => `${lines[index]}V${HEIGHT}H${x(run[0])}Z`).join("") }),
    h("path.line", { d: lines.join("") }),
    h("path.cursor", { d: pointer === null ? "" : `M${x(chosen)} 0V${HEIGHT}` }),
  );
  return h(
    `section.plot.card.${tone}`,
    h("h2", title),
    h(
      "p",
      h("span.reading", chosen.value === null ? UNKNOWN : [chosen.isPartial && h("small", "at least "), format(chosen.value)]),
      h("span.unit", unit, chosen !== last && `, ${duration(last.atMs - chosen.atMs)} ago`),
    ),
    h("p.ceiling", runs.length ? compact(ceiling) : "\u00a0"),
    svg,
    h("p.axis", h("span", `${duration(spanMs)} ago`), h("span", "now")),
  );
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

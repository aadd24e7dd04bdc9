// The cluster at a glance: what is wrong, the plots, the totals, the map and the events.

import { h, notice, show } from "./dom.js";
import { Events } from "./events.js";
import { code, compact, counted, sum, visible, whole } from "./format.js";
import { ShardMap } from "./map.js";
import { Plot } from "./plot.js";

const MOST_PROBLEMS = 5;

export class Overview {
  #throughput = new Plot("Throughput", "messages a second", "accent", (rate) => (rate < 10 ? compact(rate) : whole(rate)));
  #lag = new Plot("Lag", "offsets behind", "warn", whole);
  #commit = new Plot("Commit time", "ms on average", "good", (ms) => (ms < 100 ? ms.toFixed(1) : whole(ms)));
  #problems = h("div.stack");
  #totals = h("dl.card.totals");
  #map = new ShardMap();
  #events = new Events();
  #reports = new Map();

  element = h(
    "div.stack",
    this.#problems,
    h("div.plots", this.#throughput.element, this.#lag.element, this.#commit.element),
    this.#totals,
    h("div.cluster", this.#map.element, this.#events.element),
  );

  update(status) {
    this.#plot(status);
    show(this.#problems, problems(status), (found) =>
      found.map(([tone, name, text]) => notice(tone, name && [code(name), " "], visible(text))),
    );
    show(this.#totals, totals(status), (rows) =>
      rows.map(([name, text, tone]) => h("div", h("dt", name), h(tone ? `dd.${tone}` : "dd", text))),
    );
    this.#map.update(status);
    this.#events.update(status);
  }

  fail(error) {
    show(this.#problems, error.message, (text) => notice("bad", `${text} What is shown may be out of date.`));
  }

  #plot(status) {
    const answered = status.regions.filter((region) => region.report);
    const reports = new Map(answered.map((region) => [`${region.name}/${region.pid}`, region.report]));
    // Counters start again with their process, so each region is compared only with itself.
    const pairs = [...reports]
      .map(([id, report]) => [report, this.#reports.get(id)])
      .filter(([now, then]) => then && now.at_ms > then.at_ms && messages(now) >= messages(then));
    const grown = (read) => sum(pairs, ([now, then]) => read(now) - read(then));
    const rate = sum(pairs, ([now, then]) => (1000 * (messages(now) - messages(then))) / (now.at_ms - then.at_ms));
    const commits = grown((report) => sum(report.commit_counts, Number));
    const hasLag = status.shards.some((shard) => shard.lag !== null);
    this.#throughput.add(status.at_ms, pairs.length ? rate : null);
    this.#lag.add(status.at_ms, hasLag ? sum(status.shards, (shard) => shard.lag) : null);
    this.#commit.add(status.at_ms, commits > 0 ? (1000 * grown((report) => report.commit_total_s)) / commits : null);
    this.#reports = reports;
  }
}

const messages = (report) => report.counters.messages ?? 0;

const isAlive = (region) => region.report !== null;

export function verdict(status) {
  const down = status.shards.filter((shard) => shard.state !== "running");
  if (!status.regions.some(isAlive)) return ["bad", "No region answers"];
  if (down.length === 0) return problems(status).length ? ["warn", "Needs attention"] : ["good", "Healthy"];
  const isFailing = down.some((shard) => ["backoff", "unknown"].includes(shard.state));
  return isFailing ? ["bad", `${counted(down.length, "shard")} down`] : ["busy", `${counted(down.length, "shard")} not running`];
}

function problems({ regions, shards }) {
  const found = [
    ...regions.filter((region) => region.state === "silent").map((region) => ["bad", region.name, "does not answer."]),
    ...regions.filter((region) => region.report?.problem).map((region) => ["warn", region.name, region.report.problem]),
    ...shards
      .filter((shard) => shard.problem)
      .map((shard) => [shard.state === "backoff" ? "bad" : "warn", null, `Shard ${shard.shard}: ${shard.problem}`]),
  ];
  const more = found.length - MOST_PROBLEMS;
  return more > 1 ? [...found.slice(0, MOST_PROBLEMS), ["warn", null, `And ${more} more. Each shard's tile has its own.`]] : found;
}

function totals({ regions, shards }) {
  const running = shards.filter((shard) => shard.state === "running").length;
  const total = (read) => whole(sum(shards, read));
  const letters = sum(shards, (shard) => shard.dead_letters);
  return [
    ["Regions", whole(regions.filter(isAlive).length)],
    ["Shards running", `${whole(running)} of ${whole(shards.length)}`, running < shards.length && "warn"],
    ["Keys stored", total((shard) => shard.entities)],
    ["In memory", total((shard) => shard.active)],
    ["Timers", total((shard) => shard.counts.$timers)],
    ["Parked messages", total((shard) => shard.counts.$mail)],
    ["Dead letters ever", whole(letters), letters > 0 && "bad"],
  ];
}

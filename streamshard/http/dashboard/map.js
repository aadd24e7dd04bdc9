// Shards on their regions. In a handoff, a shard's tile is seen to travel.

import { addressOf, link } from "./address.js";
import { card, h, pill, remark } from "./dom.js";
import { compact, counted, shardName, visible, whole } from "./format.js";
import { SHARD_TONES } from "./health.js";

const DENSE_FROM = 49;
const LAGGARDS_SHOWN = 3;
const BEHIND_FROM = 100;
const REGION_TONES = { ready: "good", starting: "busy", silent: "bad", gone: "idle" };
const LEGEND = { good: "running", busy: "restoring", warn: "behind, or handing off", bad: "down" };

const placeOf = (shard) => ({ shard: shard.shard, role: shard.role || null });

export function shardMap({ regions, shards, proxies }) {
  const homeless = Map.groupBy(shards.filter((shard) => shard.home === null), (shard) => shard.role);
  const behind = shards.filter((shard) => shard.lag > 0).sort((a, b) => b.lag - a.lag);
  // Under load every shard has some lag. Those stand out that have a tenth of the worst.
  const behindFrom = Math.max(BEHIND_FROM, (behind[0]?.lag ?? 0) / 10);
  const row = (key, description, hosted, copies = []) =>
    h("div.region", { key }, h("div", description), h("div.tiles", hosted.map((shard) => tile(shard, behindFrom)), copies.map(standby)));
  const laggard = (shard, index) => [index > 0 && ", ", link("shards", placeOf(shard), `shard ${shardName(shard)}`), ` by ${whole(shard.lag)}`];
  return card(
    ["Shards", h("div.legend.push", Object.entries(LEGEND).map(([tone, text]) => h(`span.${tone}`, text)))],
    h(
      `div.regions${shards.length >= DENSE_FROM ? ".dense" : ""}`,
      regions.map((region) =>
        row(region.name, describe(region), shards.filter((shard) => shard.home === region.name), shards.filter((shard) => shard.standbys.includes(region.name))),
      ),
      [...homeless].map(([role, own]) =>
        row(`no region ${role}`, [h("h3", "No region"), h("p.small.muted", role && `role ${role} · `, "messages wait in Kafka")], own),
      ),
    ),
    h("p.laggards.remark", behind.length ? ["Furthest behind: ", behind.slice(0, LAGGARDS_SHOWN).map(laggard), ". "] : null, link("shards", {}, "All shards, by lag")),
    proxies.length > 0 && remark(`Proxies: ${proxies.map((proxy) => visible(proxy.http ?? proxy.host)).join(", ")}`),
  );
}

function tile(shard, behindFrom) {
  const id = `${shard.role}/${shard.shard}`;
  const share = shard.state === "restoring" && shard.to_restore ? shard.restored / shard.to_restore : 0;
  const isRunning = shard.state === "running";
  const title = [`Shard ${shardName(shard)}`, shard.state, `lag ${whole(shard.lag)}`, shard.problem].filter(Boolean).join(", ");
  return h(
    `a.tile.${isRunning && shard.lag >= behindFrom ? "warn" : SHARD_TONES[shard.state]}`,
    // The keyboard reaches shards through their table, and not through a hundred tiles.
    { key: id, "data-shard": id, "data-home": shard.home ?? "", title, tabindex: -1, href: addressOf("shards", placeOf(shard)) },
    h("b", shard.shard),
    h("span", isRunning ? `${compact(shard.entities)} ${shard.entities === 1 ? "key" : "keys"}` : shard.state),
    h("span", share ? `${Math.floor(100 * share)}%` : `lag ${compact(shard.lag)}`),
    h("i", { style: { width: `${100 * share}%` } }),
  );
}

const standby = (shard) => h("div.tile.standby.idle", h("b", shard.shard), h("span", "standby"));

function describe(region) {
  const facts = [region.role && `role ${region.role}`, region.report && `${compact(region.report.active)} active`];
  return [
    h("div.row", h("h3", visible(region.name)), pill(REGION_TONES[region.state], region.state)),
    h("p.small.muted", [counted(region.shards.length, "shard"), ...facts].filter(Boolean).join(" · ")),
    region.host && h("p.small.muted", `${visible(region.http ?? region.host)} · pid ${region.pid}`),
  ];
}

export function animateHandoffs(page, change) {
  const tiles = () => [...page.querySelectorAll("[data-shard]")];
  const before = new Map(tiles().map((each) => [each.dataset.shard, [each.dataset.home, each.getBoundingClientRect()]]));
  change();
  if (matchMedia("(prefers-reduced-motion: reduce)").matches) return;
  for (const each of tiles()) {
    const [home, from] = before.get(each.dataset.shard) ?? [each.dataset.home];
    if (home === each.dataset.home) continue;
    const to = each.getBoundingClientRect();
    const start = { transform: `translate(${from.left - to.left}px, ${from.top - to.top}px)`, zIndex: 1 };
    each.animate([start, { transform: "none", zIndex: 1 }], { duration: 700, easing: "ease-in-out" });
  }
}

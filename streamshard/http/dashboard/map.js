// Shards on their regions. A shard keeps its tile, so that in a handoff it is seen to travel.

import { card, fill, h, pill } from "./dom.js";
import { compact, counted, visible } from "./format.js";

const DENSE_FROM = 97;
const SHARD_TONES = { running: "good", fencing: "busy", restoring: "busy", "handing off": "warn", backoff: "bad" };
const REGION_TONES = { ready: "good", starting: "busy", silent: "bad", gone: "idle" };
const LEGEND = { good: "running", busy: "restoring", warn: "handing off", bad: "failed" };

export class ShardMap {
  #tiles = new Map();
  #rows = new Map();
  #regions = h("div.regions");
  #proxies = h("p.small.muted");

  element = card(
    [h("h2", "Shards"), h("div.legend.push", Object.entries(LEGEND).map(([tone, text]) => h(`span.${tone}`, text)))],
    this.#regions,
  );

  update(status) {
    const before = new Map([...this.#tiles.values()].map((tile) => [tile, [tile.parentNode, tile.getBoundingClientRect()]]));
    const homes = [...status.regions, ...(status.shards.some((shard) => shard.home === null) ? [null] : [])];
    const rows = new Map(homes.map((region) => [region?.name, this.#row(region, status.shards)]));
    const proxies = status.proxies.map((proxy) => visible(proxy.http ?? proxy.host)).join(", ");
    this.#rows = rows;
    this.#regions.classList.toggle("dense", status.shards.length >= DENSE_FROM);
    arrange(this.#regions, [...rows.values(), ...(proxies ? [fill(this.#proxies, `Proxies: ${proxies}`)] : [])]);
    for (const [tile, [parent, place]] of before) {
      if (tile.parentNode !== parent && place.width) travel(tile, place);
    }
  }

  #row(region, shards) {
    const row = this.#rows.get(region?.name) ?? h("div.region", h("div"), h("div.tiles"));
    const hosted = shards.filter((shard) => shard.home === (region?.name ?? null));
    const copies = shards.filter((shard) => shard.standbys.includes(region?.name));
    fill(row.firstChild, region ? describe(region) : [h("h3", "No region"), h("p.small.muted", "Messages wait in Kafka.")]);
    arrange(row.lastChild, [
      ...hosted.map((shard) => this.#tile(shard)),
      ...copies.map((shard) => h("div.tile.standby.idle", h("b", String(shard.shard)), h("span", "standby"))),
    ]);
    return row;
  }

  #tile(shard) {
    const id = `${shard.role}/${shard.shard}`;
    if (!this.#tiles.has(id)) this.#tiles.set(id, h("div", h("b", String(shard.shard)), h("span"), h("span"), h("i")));
    const tile = this.#tiles.get(id);
    const [, first, second, bar] = tile.children;
    const share = shard.state === "restoring" && shard.to_restore ? shard.restored / shard.to_restore : 0;
    const lag = shard.lag === null ? "\u00a0" : `lag ${compact(shard.lag)}`;
    tile.className = `tile ${SHARD_TONES[shard.state] ?? "idle"}`;
    tile.title = [`Shard ${shard.shard}`, shard.role && `role ${shard.role}`, shard.state, `epoch ${shard.epoch}`, shard.problem]
      .filter(Boolean)
      .join(", ");
    fill(first, shard.state === "running" ? `${compact(shard.entities)} ${shard.entities === 1 ? "key" : "keys"}` : shard.state);
    fill(second, share ? `${Math.floor(100 * share)}%` : lag);
    bar.style.width = `${100 * share}%`;
    return tile;
  }
}

function describe(region) {
  const facts = [region.role && `role ${region.role}`, region.report && `${compact(region.report.active)} active`];
  return [
    h("div.row", h("h3", visible(region.name)), pill(REGION_TONES[region.state], region.state)),
    h("p.small.muted", [counted(region.shards.length, "shard"), ...facts].filter(Boolean).join(" · ")),
    region.host && h("p.small.muted", `${visible(region.http ?? region.host)} · pid ${region.pid}`),
  ];
}

// Reinserting an element would cut its transitions short.
function arrange(parent, children) {
  const isSame = parent.children.length === children.length && children.every((child, i) => parent.children[i] === child);
  if (!isSame) parent.replaceChildren(...children);
}

function travel(tile, from) {
  if (matchMedia("(prefers-reduced-motion: reduce)").matches) return;
  const to = tile.getBoundingClientRect();
  const start = { transform: `translate(${from.left - to.left}px, ${from.top - to.top}px)`, zIndex: 1 };
  tile.animate([start, { transform: "none", zIndex: 1 }], { duration: 700, easing: "ease-in-out" });
}

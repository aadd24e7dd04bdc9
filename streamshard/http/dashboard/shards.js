// Every shard as a row, with the one that is furthest behind first.

import { go, link, typedIn } from "./address.js";
import { card, empty, field, h, pill, select, table } from "./dom.js";
import { UNKNOWN, code, counted, shardName, visible, whole } from "./format.js";
import { SHARD_TONES, countOf } from "./health.js";

const FIGURES = new Map([
  ["lag", ["Lag", (shard) => shard.lag]],
  ["keys", ["Keys", (shard) => shard.entities]],
  ["active", ["In memory", (shard) => shard.active]],
  ["timers", ["Timers", countOf("$timers")]],
  ["parked", ["Parked", countOf("$mail")]],
  ["letters", ["Dead letters ever", (shard) => shard.dead_letters]],
]);

export function shardsView({ cluster }, query) {
  if (!cluster.data) return empty(cluster.isStale ? "No shard is known." : "Loading…");
  const { shards, regions } = cluster.data;
  const order = query.order ?? "lag";
  const read = FIGURES.get(order)?.[1] ?? (() => 0);
  // What is unknown may be the worst.
  const rank = (shard) => read(shard) ?? Number.MAX_VALUE;
  const chosen = shards
    .filter((shard) => query.shard === undefined || (String(shard.shard) === query.shard && shard.role === (query.role ?? "")))
    .filter((shard) => query.region === undefined || shard.home === query.region)
    .sort((a, b) => rank(b) - rank(a));
  const change = (event) => go("shards", typedIn(event.target.form));
  const names = new Set([...regions.map((region) => region.name), query.region].filter(Boolean));
  const form = h(
    "form.card.row.fields",
    field("Order", select("order", [...[...FIGURES].map(([name, [label]]) => [name, label]), ["number", "Number"]], order, change)),
    field("Region", select("region", [["", "Any"], ...[...names].map((name) => [name, name])], query.region ?? "", change)),
  );
  const isNarrowed = chosen.length < shards.length;
  const title = h("h2", { key: "shards" }, isNarrowed && `${whole(chosen.length)} of `, counted(shards.length, "shard"));
  const columns = ["Shard", "State", "Region", ...[...FIGURES.values()].map(([label]) => `${label}#`), "Epoch#"];
  return [
    form,
    h(
      `div.shards${cluster.isStale ? ".stale" : ""}`,
      card([title, isNarrowed && h("span.push", link("shards", {}, "Show all"))], chosen.length ? table(columns, chosen.map(row)) : empty("No shard matches.")),
    ),
  ];
}

function row(shard) {
  const progress = shard.state === "restoring" && shard.to_restore ? ` ${Math.floor((100 * shard.restored) / shard.to_restore)}%` : "";
  return [
    `${shard.role}/${shard.shard}`,
    h("b", shardName(shard)),
    [pill(SHARD_TONES[shard.state], shard.state + progress), shard.problem && h("p.small.muted", visible(shard.problem))],
    [shard.home ? code(shard.home) : UNKNOWN, shard.standbys.length > 0 && h("span.small.muted", ` and ${counted(shard.standbys.length, "standby")}`)],
    ...[...FIGURES.values()].map(([, read]) => whole(read(shard))),
    whole(shard.epoch),
  ];
}

// The cluster at a glance: what is wrong, the plots, the totals, the map and the events.

import { link } from "./address.js";
import { h, notice } from "./dom.js";
import { eventsCard } from "./events.js";
import { limitsCard, schedulesCard, tablesCard, watermarkCard } from "./features.js";
import { UNKNOWN, counted, sum, total, whole } from "./format.js";
import { countOf, isAlive, problems } from "./health.js";
import { shardMap } from "./map.js";
import { pauseNotices, typesCard } from "./pauses.js";
import { plots } from "./plot.js";

const PROBLEMS_SHOWN = 4;

export function overview({ app, cluster, now }) {
  const status = cluster.data;
  const features = status && [watermarkCard(app, status), tablesCard(app, status), schedulesCard(app, status, now), limitsCard(app, status)];
  return h(
    `div.stack${cluster.isStale ? ".stale" : ""}`,
    h("div.notices.stack", status && [pauseNotices(status), problemList(problems(status))]),
    plots(now, cluster.isStale),
    h("dl.totals.card", totals(status).map(([name, figure, tone]) => h("div", h("dt", name), h(`dd.${tone || ""}`, figure)))),
    status && [
      h("div.cluster", shardMap(status), eventsCard(status)),
      h("div.columns", typesCard(app, status), features.some(Boolean) && h("div.stack", features)),
    ],
  );
}

function problemList(found) {
  const [first, rest] = [found.slice(0, PROBLEMS_SHOWN), found.slice(PROBLEMS_SHOWN)].map((part) => part.map((each) => notice(...each)));
  return [first, rest.length > 0 && h("details", h("summary", counted(rest.length, "more problem")), h("div.stack", rest))];
}

function totals(status) {
  const shards = status?.shards ?? [];
  const running = shards.filter((shard) => shard.state === "running").length;
  const letters = (shard) => shard.dead_letters;
  return [
    ["Regions", status ? whole(status.regions.filter(isAlive).length) : UNKNOWN],
    ["Shards running", status ? `${whole(running)} of ${whole(shards.length)}` : UNKNOWN, running < shards.length && "warn"],
    ["Keys stored", total(shards, (shard) => shard.entities)],
    ["In memory", total(shards, (shard) => shard.active)],
    ["Timers", total(shards, countOf("$timers"))],
    ["Parked messages", total(shards, countOf("$mail"))],
    ["Dead letters ever", link("dead-letters", {}, total(shards, letters)), sum(shards, letters) > 0 && "bad"],
  ];
}

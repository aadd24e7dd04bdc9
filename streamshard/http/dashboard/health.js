// What is wrong with the cluster, in a word and in full.

import { link } from "./address.js";
import { h } from "./dom.js";
import { code, counted, shardName, sum, visible } from "./format.js";

export const SHARD_TONES = { running: "good", fencing: "busy", restoring: "busy", "handing off": "warn", backoff: "bad", unknown: "bad", unallocated: "bad" };

export const isAlive = (region) => region.report !== null;

// One of a shard's `counts`, which only a running shard tells.
export const countOf = (name) => (shard) => (shard.active === null ? null : Object.hasOwn(shard.counts, name) ? shard.counts[name] : 0);

export function verdict(status) {
  const idle = status.shards.filter((shard) => shard.state !== "running");
  const down = idle.filter((shard) => SHARD_TONES[shard.state] === "bad");
  if (!status.regions.some(isAlive)) return ["bad", "No region answers"];
  if (down.length > 0) return ["bad", `${counted(down.length, "shard")} down`];
  if (idle.length > 0) return ["busy", `${counted(idle.length, "shard")} not running`];
  if (status.paused.length > 0) return ["warn", status.paused.some((hold) => hold.name === "") ? "Paused" : "Partly paused"];
  return problems(status).length ? ["warn", "Needs attention"] : ["good", "Healthy"];
}

// Each is a tone, and then what to say. Shards that have the same problem are named together.
export function problems({ regions, shards, tables, roles_without_region }) {
  const byProblem = Map.groupBy(shards.filter((shard) => shard.problem), (shard) => shard.problem);
  const runs = (read, text, state) => {
    const count = sum(shards, read);
    const floor = shards.some((shard) => read(shard) === null) ? "At least " : "";
    return count > 0 ? [["warn", link("workflows", { state }, floor, text(count)), "."]] : [];
  };
  return [
    ...roles_without_region.map((role) => [
      "bad",
      h("b", role ? `The role ${role} has no region.` : "The default role has no region."),
      " Its messages wait in Kafka. Start one with ",
      h("code", `streamshard run${role && ` --role ${role}`}`),
      ".",
    ]),
    ...regions.filter((region) => region.state === "silent").map((region) => ["bad", code(region.name), " does not answer."]),
    ...regions.filter((region) => region.report?.problem).map((region) => ["warn", code(region.name), `: ${visible(region.report.problem)}`]),
    ...tables.filter((table) => table.problem).map((table) => ["warn", `The ${table.kind} `, code(table.table), `: ${visible(table.problem)}`]),
    ...[...byProblem].map(([problem, own]) => [
      own.some((shard) => shard.state === "backoff") ? "bad" : "warn",
      `${own.length > 1 ? "Shards" : "Shard"} ${own.map(shardName).join(", ")}: ${visible(problem)}`,
    ]),
    ...runs((shard) => shard.kept_workflows, (n) => `${counted(n, "failed run is", "failed runs are")} kept for a retry`, "kept"),
    ...runs((shard) => shard.suspended_workflows, (n) => `${counted(n, "run is", "runs are")} suspended`, "suspended"),
  ];
}

// Where each host is now.

import { badge, h, matches, notice, search, show, table } from "./dom.js";
import { count, isOver, plural, ranges } from "./format.js";
import { stack } from "./incidents.js";

const SHOWN = 200;
const SHOWN_GROUPS = 8;
const COLUMNS = {
  main_thread_waiting: "Waiting",
  tpu_duty_cycle: "Duty cycle",
  tpu_tensorcore_utilization: "TensorCore",
  hbm_utilization: "HBM",
  gpu_utilization: "GPU",
  vram_utilization: "VRAM",
  host_cpu_utilization: "CPU",
  host_memory_utilization: "Memory",
};

function group({ hosts, state, ...place }) {
  const ranks = ranges(hosts.map((host) => host.rank).filter((rank) => rank != null));
  const who = ranks ? `${hosts.length > 1 ? "Ranks" : "Rank"} ${ranks.replace(/^(.{80}[^,]*),.*/, "$1, …")}` : plural(hosts.length, "host");
  return h("div.card", h("div.title", h("h3", who), badge(state)), stack(place));
}

function unavailable(run) {
  const reasons = new Map(run.hosts.filter((host) => host.attempt === run.attempt).flatMap((host) => Object.entries(host.unavailable)));
  return reasons.size > 0 && [h("h2", "Unavailable metrics"), h("div.card", table(["Metric", "Why"], [...reasons]))];
}

export function hosts(view, element) {
  let run, ranks, groups;
  const body = h("div", h("p.loading", "Loading hosts…"));
  element.append(h("div.toolbar", search(view, "Search hosts", draw)), body);

  function draw() {
    if (!ranks) return;
    const found = ranks.filter((each) => matches(view, `rank ${each.rank}`, each.pod, each.node, each.state, each.location));
    const metrics = Object.keys(COLUMNS).filter((name) => ranks.some((each) => name in each.metrics));
    const rows = found.sort((a, b) => b.blamed - a.blamed).slice(0, SHOWN).map((each) => [
      each.rank,
      [each.pod, " ", each.blamed && badge("Culprit")],
      each.node,
      badge(each.state),
      count(each.step),
      ...metrics.map((name) => (Number.isFinite(each.metrics[name]) ? `${Math.round(each.metrics[name])}%` : null)),
      each.location && h("code", { title: each.location }, each.location.replace(/^\S*\//, "")),
    ]);
    const stacks = groups.filter((each) => each.stack.length);
    const none = ranks.length ? "No host matches. Clear the search." : `No hosts yet. \`mldiag doctor ${view.context.flags}\` checks the install.`;
    show(body,
      h("div.card", rows.length ? table(["Rank", "Pod", "Node", "State", "Step", ...metrics.map((name) => COLUMNS[name]), "At"], rows) : notice(none)),
      found.length > SHOWN && notice(`These are ${SHOWN} of ${count(found.length)}, culprits first. Search for others.`),
      stacks.length > 0 && [h("h2", isOver(run) ? "Last stacks, the rarest first" : "Stacks, the rarest first"), stacks.slice(0, SHOWN_GROUPS).map(group)],
      stacks.length > SHOWN_GROUPS && notice(`\`mldiag stacks ${run.name} ${view.context.flags}\` has all ${count(stacks.length)}.`),
      unavailable(run));
  }

  return async (latest) => {
    run = latest;
    [ranks, { groups }] = await Promise.all(["ranks", "stacks"].map((part) => view.api(["runs", run.name, part])));
    draw();
  };
}

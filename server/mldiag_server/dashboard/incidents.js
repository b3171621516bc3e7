// An incident in plain words, with its culprit's stack.

import { h, prose, spelled, tone } from "./dom.js";
import { ago, duration, moment, unix } from "./format.js";

const AROUND = 3; // frames shown on each side of the user's own
const SHOWN_CULPRITS = 3;

/** Innermost first, with the user's own line marked, and the user's other frames stronger than the rest. */
export function stack({ stack: frames, owners, location }) {
  if (!frames.length && !location) return null;
  const all = frames.length ? frames : [location];
  const at = Math.max(0, all.indexOf(location));
  const own = new Set(frames.filter((_, index) => owners[index] === "u"));
  const item = (frame) => (frame === location ? h("li.here", h("mark", frame)) : h(own.has(frame) ? "li.own" : "li", frame));
  const list = (some) => h("ol.stack", some.map(item));
  const near = all.slice(Math.max(0, at - AROUND), at + AROUND + 1);
  return [list(near), near.length < all.length && h("details", h("summary", `All ${all.length} frames`), list(all))];
}

function culprit({ pod, node, rank, ...place }) {
  return h("div.culprit",
    h("div",
      h("span.label", "Culprit"),
      h("strong", rank == null ? pod : `Rank ${rank}`),
      h("span.muted", [rank != null && `pod ${pod}`, node && `node ${node}`].filter(Boolean).join(" · "))),
    stack(place));
}

/** Its whole message at once, and the traceback on request. */
function exception({ type, message, traceback }) {
  return [
    h("pre.exception", message ? `${type}: ${message}` : type),
    traceback && h("details", h("summary", "Traceback"), h("pre.exception", traceback)),
  ];
}

export function incident(view, run, each) {
  const last = each.count > 1 ? each.occurrences.at(-1) : each;
  const again = each.count > 1 ? `; ${each.count} times, the last ${ago(last.started)} in attempt ${last.attempt}` : "";
  const when = each.resolved
    ? `${moment(unix(each.started))}, over after ${duration(unix(each.resolved) - unix(last.started))}`
    : `began ${ago(each.started)}`;
  const stored = run.profiles.some((profile) => profile.session === each.capture && profile.hosts.succeeded);
  const more = each.culprits.slice(SHOWN_CULPRITS);
  return h(`article.card.incident.${each.resolved ? "plain" : tone(each.kind)}`,
    h("div",
      h("div.title", h("h2", spelled(each.kind)), h("span.muted", `${when}, attempt ${each.attempt}${again}`)),
      h("p.summary", each.summary),
      each.exception && exception(each.exception),
      h("p", h("strong", "Next: "), prose(each.advice)),
      each.evidence.length > 0 && h("details", h("summary", "Evidence"), h("ul", each.evidence.map((line) => h("li", line)))),
      stored && h("p", h("a", { href: view.link(["runs", run.name, "xprof", each.capture]), target: "_blank" }, "Open its profile in XProf"))),
    h("div",
      each.culprits.slice(0, SHOWN_CULPRITS).map(culprit),
      more.length > 0 && h("details", h("summary", `${more.length} more`), more.map(culprit)),
      !each.culprits.length && h("p.muted", "The evidence names no single host.")));
}

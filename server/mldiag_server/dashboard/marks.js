// Restarts, incidents and captures, placed on a chart.

import { spelled } from "./dom.js";
import { now, unix } from "./format.js";

/** The step that an attempt had reached at a time, as far as these lines show it. */
function stepAt(lines, attempt, time) {
  const line = lines.find((each) => each.attempt === attempt);
  return line?.x[Math.max(0, line.time.findLastIndex((each) => each <= time))];
}

export function marksOf(run, axis, lines, origin) {
  const events = [
    ...run.attempts.slice(1).map((each) => ({ kind: "restart", text: `Attempt ${each.number}`, attempt: each.number, start: unix(each.started) })),
    ...run.incidents.flatMap((incident) => (incident.count > 1 ? incident.occurrences : [incident]).map((each, index, all) => ({
      kind: "trouble", text: spelled(incident.kind), attempt: each.attempt, start: unix(each.started),
      end: each.resolved ? unix(each.resolved) : all[index + 1] ? unix(all[index + 1].started) : now(),
    }))),
    ...run.profiles.map((each) => ({ kind: "capture", text: `Capture ${each.session}`, attempt: each.attempt, start: unix(each.started) })),
  ];
  const place = (event, time) => time && (axis === "time" ? time - origin : stepAt(lines, event.attempt, time));
  return events
    .map((event) => ({ ...event, start: place(event, event.start), end: place(event, event.end) }))
    .filter((mark) => mark.start != null);
}

export function drawMarks(plot, marks, nonFinite, themed) {
  const { ctx, bbox: { left, top, width, height } } = plot;
  const unit = devicePixelRatio;
  const across = (x) => plot.valToPos(x, "x", true);
  ctx.save();
  ctx.beginPath();
  ctx.rect(left - 4 * unit, 0, width + 8 * unit, top + height);
  ctx.clip();
  ctx.lineWidth = unit;
  for (const { kind, start, end } of marks) {
    const [x, colour] = [across(start), themed(kind)];
    ctx.fillStyle = `${colour}1c`;
    if (end != null) ctx.fillRect(x, top, Math.min(across(end), left + width) - x, height);
    ctx.strokeStyle = ctx.fillStyle = colour;
    ctx.setLineDash({ restart: [5 * unit, 3 * unit], capture: [unit, 2 * unit] }[kind] ?? []);
    ctx.stroke(new Path2D(`M${x} ${top}v${height}`));
    ctx.fill(new Path2D(`M${x} ${top}l${-4 * unit} ${-6 * unit}h${8 * unit}z`));
  }
  ctx.setLineDash([]);
  ctx.strokeStyle = themed("trouble");
  ctx.lineWidth = 1.5 * unit;
  const arm = 3 * unit;
  for (const x of nonFinite.map(across)) {
    ctx.stroke(new Path2D(`M${x - arm} ${top + arm}l${2 * arm} ${2 * arm}m0 ${-2 * arm}l${-2 * arm} ${2 * arm}`));
  }
  ctx.restore();
}

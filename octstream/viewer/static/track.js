// The slider that goes through the slices, and the track under it.

import { $, colour, onNextFrame, say, surface } from "./page.js";

let [states, spoiled, drawn] = ["", [], ""];
const redraw = onNextFrame(draw);
new ResizeObserver(redraw).observe($("track"));

/** [reason, first, last] for each run of spoiled slices: by the verdict or, until there is one, by the slices' own flags. */
export function spoiledRuns(volume, rows) {
  const judged = Object.entries(volume?.flagged ?? {}).flatMap(([reason, runs]) => runs.map((run) => [reason, ...run]));
  const seen = rows.entries().flatMap(([index, { flags, damaged }]) =>
    [...(volume?.verdict ? [] : flags), ...(damaged ? ["damaged"] : [])].map((reason) => [reason, index, index]));
  return [...judged, ...seen];
}

export function showTrack(volume, index, runs) {
  [states, spoiled] = [volume?.states ?? "", runs];
  const count = states.length;
  Object.assign($("slice"), { disabled: !count, max: Math.max(count - 1, 0), value: index ?? 0 });
  say($("position"), count ? `Slice ${index} (0–${count - 1})` : "");
  $("position").style.width = `${10 + 2 * String(count).length}ch`; // or the slider would move as digits come
  if (drawn !== (drawn = `${states} ${runs}`)) redraw();
}

/** Gaps and faults go on top and are at least a pixel wide, so that one lost frame in 10,000 shows. */
function draw() {
  const { context, width, height } = surface($("track"));
  const step = width / states.length;
  const band = (first, count, fill, top, tall) => {
    context.fillStyle = fill;
    context.fillRect(first * step, top * height, Math.max(count * step, 1.5), tall * height);
  };
  for (const [runs, name] of [[/2+/g, "done"], [/1+/g, "quiet"], [/0+/g, "line"]]) {
    const fill = colour(name);
    for (const { index, 0: run } of states.matchAll(runs)) band(index, run.length, fill, 0.3, 0.4);
  }
  for (const [name, isDoubt] of [["warn", true], ["bad", false]]) {
    const fill = colour(name);
    for (const [reason, first, last] of spoiled) {
      if ((reason === "uncertain") !== isDoubt) continue;
      const parts = reason === "missing" ? [[0, 0.25], [0.75, 0.25]] : [isDoubt ? [0.15, 0.7] : [0, 1]];
      for (const part of parts) band(first, last - first + 1, fill, ...part);
    }
  }
}

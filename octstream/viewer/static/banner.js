// What the operator must know first: the verdict, or that the scan is going on, has stalled, or is not recorded.

import { $, ENHANCED, RAW, clamp, counted, dated, element, grouped, holding, refill, say, sentence, setup, tally } from "./page.js";
import { remark } from "./shelf.js";

const STALLED_S = 3;
const MOST_RUNS = 6;
const SIGNAL_DB = [-5, 20]; // the ends of the gauge

/** `silent` is the whole seconds since the last frame, while more are awaited. */
export const isStalled = ({ silent }) => silent >= STALLED_S;

function head(tone, heading, detail = "") {
  $("banner").hidden = false;
  $("banner").dataset.tone = tone;
  say($("verdict"), heading);
  say($("detail"), detail);
}

export function showBanner(volume, onPick) {
  $("gauges").hidden = $("previous").hidden = true;
  $("banner").hidden = !volume;
  const { flagged = {}, warnings = [] } = volume ?? {};
  showReasons(flagged, warnings, onPick);
  if (!volume) return;
  const { states, state, sealed, expected, verdict, silent } = volume;
  const [enhanced, held] = [tally(states, ENHANCED), tally(states, ENHANCED) + tally(states, RAW)];
  const frames = expected ? `${grouped(held)} of ${counted(expected, "frame")}` : counted(held, "frame");
  const come = `${frames} ${held === 1 ? "has" : "have"} come.`;
  if (state !== "open") {
    if (verdict) head(verdict, setup.verdicts[verdict], verdict === "good" ? "It was taken well. That says nothing of the eye’s health." : "");
    else head("", "No verdict", `This ${state} scan was stored before octstream gave verdicts. Look through it yourself.`);
  } else if (!volume.in_hand) head("review", "Not finished", `${come} A daemon on its folder finishes it.`);
  else if (sealed) head("busy", "Enhancing", `${grouped(enhanced)} of ${counted(held, "slice")}. The verdict follows.`);
  else if (isStalled(volume)) head("review", "The scan has stalled", `${come} None for ${silent} s: check the scanner.`);
  else head("busy", "Scanning", come);
}

function showReasons(flagged, warnings, onPick) {
  refill($("reasons"), [flagged, warnings], () => [
    ...Object.entries(flagged).map(([reason, runs]) => {
      const [wrong, advice] = setup.reasons[reason] ?? [reason, ""];
      const links = runs.slice(0, MOST_RUNS).flatMap(([first, last]) => {
        const link = element("button", first === last ? first : `${first}–${last}`);
        link.onclick = () => onPick((first + last) >> 1);
        return [" ", link];
      });
      const slices = runs.length > 1 || runs[0]?.[0] !== runs[0]?.[1] ? " in slices" : runs.length ? " in slice" : ".";
      const more = runs.length > MOST_RUNS ? " and more." : "";
      return holding("li", element("b", wrong), slices, ...links, more, " ", element("span", advice));
    }),
    ...warnings.map((warning) => element("li", sentence(warning), "warn")),
  ]);
}

/** `last` is the newest recorded volume, whose verdict must not be missed because aiming has begun again. */
export function showAiming(aim, last, onPick) {
  const { signal_db: signal, retina_row: row, depth, flags } = aim;
  const hasStopped = isStalled(aim);
  if (hasStopped) head("", "Aiming has stopped", "This was its last frame. None of it was recorded.");
  else head("aim", "Aiming: not recorded");
  $("gauges").hidden = hasStopped;
  const share = (value) => `${Math.round(100 * clamp(value, 0, 1))}%`;
  $("signal-bar").style.setProperty("--share", share((signal - SIGNAL_DB[0]) / (SIGNAL_DB[1] - SIGNAL_DB[0])));
  $("height-bar").style.setProperty("--share", row === null ? "-100%" : share(row / depth));
  const toneFor = (...faults) => (faults.some((fault) => flags.includes(fault)) ? "review" : "aim");
  $("signal-bar").dataset.tone = toneFor("weak_signal", "blink");
  $("height-bar").dataset.tone = toneFor("cut_off");
  say($("signal"), signal === null ? "unknown" : `${signal.toFixed(0)} dB`);
  say($("height"), row === null ? "not found" : `${share(row / depth)} down`);
  showReasons({}, [], null);
  $("previous").hidden = !last;
  if (!last) return;
  const [tone, words] = remark(last);
  refill($("previous"), [last.uid, words], () => {
    const mark = element("span", words, "mark");
    mark.dataset.tone = tone;
    return [`Last scan, ${dated(last.created).slice(11, 16)} `, mark];
  });
  $("previous").onclick = () => onPick(last);
}

// Words and figures: the daemon's state, the volume's facts, and the track under the slice slider.

import { volumeUrl } from "./daemon.js";
import { $, ABSENT, ENHANCED, RAW, colour, counted, element, grouped, say, surface, title } from "./page.js";

function light(kind, text, alarm = "") {
  $("link").dataset.light = kind;
  say($("link"), text);
  say($("alarm"), alarm);
  $("alarm").hidden = !alarm;
}

export function showStatus(status) {
  document.body.classList.remove("lost");
  const figures = { ...status, received: status.received_fps, enhanced: status.enhanced_fps };
  for (const id of ["received", "enhanced", "backlog", "missing", "refused"]) say($(id), grouped(figures[id]));
  say($("free"), status.free_bytes < 1e10 ? (status.free_bytes / 1e9).toFixed(1) : grouped(status.free_bytes / 1e9));
  const warnings = { missing: status.missing > 0, refused: status.refused > 0, free: status.disk_low };
  for (const [id, isOn] of Object.entries(warnings)) $(id).classList.toggle("warn", isOn);
  if (status.problem === "starting") light("idle", "Starting");
  else if (status.problem === "stopping") light("idle", "Stopping");
  else if (status.problem) light("bad", "Fault", `Scans are at risk: ${status.problem}.`);
  else if (status.received_fps) light("busy", "Receiving");
  else light(status.backlog ? "busy" : "good", status.backlog ? "Catching up" : "Ready");
}

export function showLost(error) {
  document.body.classList.add("lost");
  if (error.status === 401) {
    light("bad", "Not signed in", `The daemon asks for its token. Open ${location.origin}/?token=TOKEN`);
  } else {
    light("bad", "No connection", "The daemon does not answer, so what is shown is not current. Trying again…");
  }
}

export function showVolume(volume, index, downloads) {
  const count = volume?.states.length ?? 0;
  say($("name"), volume ? title(volume) : "No volume");
  $("name").title = volume?.path ?? "";
  say($("facts"), volume ? facts(volume).join(" · ") : "");
  Object.assign($("slice"), { disabled: !count, max: Math.max(count - 1, 0), value: index ?? 0 });
  say($("position"), count ? `Slice ${index} (0–${count - 1})` : "");
  $("position").style.width = `${10 + 2 * String(count).length}ch`; // or the slider would move as digits come
  $("download").disabled = !volume || volume.state === "open";
  $("download").title = volume?.state === "open" ? "Once the volume is finished" : "";
  // An open menu keeps the volume that it was opened on, whatever the scanner does meanwhile.
  if (volume && !$("downloads").matches(":popover-open") && $("files").dataset.path !== volume.path) {
    $("files").dataset.path = volume.path;
    say($("downloads").firstElementChild, `Download ${title(volume).slice(0, 40)}`);
    $("files").replaceChildren(...Object.entries(downloads).map(([name, label]) => link(volume.path, name, label)));
  }
  drawTrack(volume?.states ?? "");
}

function facts({ states, state, sealed, depth, width, dtype, upsample, method }) {
  const tally = (digit, within = states) => within.length - within.replaceAll(digit, "").length;
  const reached = sealed ? states.length : Math.max(states.lastIndexOf(RAW), states.lastIndexOf(ENHANCED));
  const [missing, raw] = [tally(ABSENT, states.slice(0, reached)), tally(RAW)];
  return [
    state === "open" ? (sealed ? "Enhancing" : "Scanning") : state === "complete" ? "Complete" : "Incomplete",
    counted(states.length, "slice"),
    missing && `${grouped(missing)} missing`,
    raw && sealed && `${grouped(raw)} raw only`,
    `${depth} × ${width} ${dtype}`,
    upsample > 1 && `${upsample}× upsampled`,
    method.toUpperCase(),
  ].filter(Boolean);
}

function link(path, name, label) {
  const anchor = Object.assign(element("a", label), { href: `${volumeUrl(path)}/download/${name}`, download: "" });
  anchor.append(element("span", name, "quiet"));
  anchor.onclick = () => $("downloads").hidePopover();
  const item = element("li");
  item.append(anchor);
  return item;
}

let drawn = "";

/** Gaps go on top and are at least a pixel wide, so that one lost frame in 10,000 shows. */
function drawTrack(states) {
  if (drawn === (drawn = `${$("track").clientWidth} ${states}`)) return;
  const { context, width, height } = surface($("track"));
  const step = width / states.length;
  for (const [runs, fill] of [[/2+/g, "#2f7f8c"], [/1+/g, colour("warn")], [/0+/g, colour("raised")]]) {
    context.fillStyle = fill;
    for (const { index, 0: run } of states.matchAll(runs)) {
      context.fillRect(index * step, 0, Math.max(run.length * step, 1.5), height);
    }
  }
}

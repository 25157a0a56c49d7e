// The top bar, which is about the daemon, and the heading, which is about the volume.

import { isStalled } from "./banner.js";
import { $, ABSENT, RAW, counted, dated, grouped, say, setup, tally, title } from "./page.js";

function light(tone, text, alarm = "") {
  $("link").dataset.tone = tone;
  say($("link"), text);
  say($("alarm"), alarm);
  $("alarm").hidden = !alarm;
}

/** The light is never green: that is for a verdict to be. */
export function showStatus({ status, latest, aim }) {
  document.body.classList.remove("lost");
  $("figures").hidden = $("live").hidden = !status;
  if (!status) return light("", `The folder “${setup.folder}”, read only`);
  const figures = { ...status, received: status.received_fps, enhanced: status.enhanced_fps, missing: latest?.missing ?? 0 };
  for (const id of ["received", "enhanced", "backlog", "missing", "refused"]) say($(id), grouped(figures[id]));
  say($("free"), status.free_bytes < 1e10 ? (status.free_bytes / 1e9).toFixed(1) : grouped(status.free_bytes / 1e9));
  const warnings = { missing: figures.missing > 0, refused: status.refused > 0, free: status.disk_low };
  for (const [id, isOn] of Object.entries(warnings)) $(id).classList.toggle("warn", isOn);
  if (status.problem === "starting") light("", "Starting");
  else if (status.problem === "stopping") light("", "Stopping");
  else if (status.problem) light("repeat", "Fault", `Scans are at risk: ${status.problem}.`);
  else if (aim && !isStalled(aim)) light("aim", "Aiming, not recorded");
  else if (latest && isStalled(latest)) light("review", `Stalled after ${counted(latest.held, "frame")}`);
  else if (status.received_fps || Number.isFinite(latest?.silent)) light("busy", "Receiving");
  else light(status.backlog ? "busy" : "", status.backlog ? "Catching up" : "Ready");
}

export function showLost(error) {
  document.body.classList.add("lost");
  if (error.status === 401) {
    light("repeat", "Not signed in", "You are no longer signed in. Reload this page, and give the token again.");
  } else if (error.status) {
    light("repeat", "Refused", `What is shown is not current: ${error.message}`);
  } else {
    light("repeat", "No connection", "octstream does not answer, so what is shown is not current. Trying again…");
  }
}

/** Of a volume, of an aiming stream, or of an entry of the list whose volume is still on its way. */
export function showHeading(volume) {
  const when = volume?.path ? dated(volume.created) : "not recorded";
  say($("name"), volume ? title(volume, 160) : "No volume");
  $("name").title = volume?.path ?? "";
  say($("eye"), { OD: "OD, right", OS: "OS, left" }[volume?.eye] ?? "");
  say($("facts"), volume ? [volume.created && when, ...(volume.width ? facts(volume) : [])].filter(Boolean).join(" · ") : "");
  const tab = [...(volume ? [title(volume, 48), when] : []), "octstream"].filter(Boolean).join(" · ");
  if (document.title !== tab) document.title = tab;
}

function facts({ states, sealed, depth, width, dtype, upsample, method, pattern, segmenter }) {
  return [
    states && counted(states.length, "slice"),
    sealed && tally(states, ABSENT) && `${grouped(tally(states, ABSENT))} missing`,
    sealed && tally(states, RAW) && `${grouped(tally(states, RAW))} raw only`,
    pattern !== "raster" && pattern,
    `${depth} × ${width} ${dtype}`,
    upsample > 1 && `${upsample}× upsampled`,
    method?.toUpperCase(),
    segmenter && segmenter !== "built-in" && `layers by ${segmenter}`,
  ];
}

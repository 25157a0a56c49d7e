// What is being looked at, and the three loops that keep it current. Each rests so that the scan keeps the cores.

import { Loop, getArrays, getJson, volumeUrl } from "./daemon.js";
import { Maps } from "./maps.js";
import { $, ENHANCED, RAW, clamp, identity, isPressed, turned } from "./page.js";
import { showLost, showStatus, showVolume } from "./readouts.js";
import { Shelf } from "./shelf.js";
import { Stage } from "./stage.js";

const LIVE_MS = 66;
const IDLE_MS = 400;
const RETRY_MS = 1000;
const ROWS_MS = 200;
const BEHIND = 20; // slices of backlog, beyond which the page asks half as often
const SHELF_MS = 15000; // for stores that were copied in or deleted
const LIST_MS = 700;
const LIST_MS_PER_VOLUME = 2;
const SLICE_BYTES_PER_MS = 25e3; // so that large frames come less often
const ROW_BYTES_PER_MS = 45e3;

let setup = null; // null until the daemon has answered, and again once it is lost
let picked = fromAddress(); // {path, index}, with a null index for the middle; or null to follow the scanner
let volume = null;
let index = null;
let shown = ""; // all that the slice on the stage depends on
let newest = "";
let activeAt = -Infinity;
let isBusy = false;
let restraint = 1;
let census = "";
let rowsDue = 0;
let listDue = 0;
let addressTimer;

const stage = new Stage();
const maps = new Maps(goTo);
const shelf = new Shelf((path) => pick({ path, index: path === volume?.path ? index : null }));

const viewing = new Loop(look, (error) => {
  [setup, shown, census] = [null, "", ""];
  showLost(error);
  return RETRY_MS;
});

const mapping = new Loop(async () => {
  const read = await maps.fill();
  rowsDue = performance.now() + (read && isBusy ? restraint * Math.max(ROWS_MS, read / ROW_BYTES_PER_MS) : 0);
  return read === null ? Infinity : rowsDue - performance.now();
}, () => RETRY_MS);

const listing = new Loop(async () => {
  await shelf.load();
  listDue = performance.now() + LIST_MS + shelf.size * LIST_MS_PER_VOLUME;
  return Math.max(SHELF_MS, listDue - performance.now());
}, () => SHELF_MS);

async function look() {
  const [began, asked] = [performance.now(), picked];
  if (!setup) {
    setup = await getJson("api/viewer");
    maps.setUp(setup);
  }
  const view = await getJson(asked ? `api/view?path=${encodeURIComponent(asked.path)}` : "api/view");
  const { status } = view;
  showStatus(status);
  if (newest !== (newest = JSON.stringify(view.newest))) activeAt = began;
  isBusy = began - activeAt < 1000 || status.enhanced_fps > 0;
  restraint = status.backlog > BEHIND ? 2 : 1;
  const now = [view.newest?.path, status.open, status.complete, status.incomplete].join();
  if (now !== census && began >= listDue) {
    census = now;
    listing.wake();
  }
  if (asked?.path !== picked?.path) return 0; // another volume was picked meanwhile

  if (identity(view.volume) !== identity(volume)) stage.greys.refit();
  volume = view.volume;
  const last = Math.max(volume?.states.length - 1, 0);
  index = volume && Math.min((picked ?? view.newest).index ?? middle(volume.states), last);
  if (picked && volume) picked.index = index;
  present();
  let bytes = 0;
  if (volume) bytes = await fetchSlice(picked ? "" : newest);
  else explainAbsence(view.fault);
  const period = Math.max(isBusy && !picked ? LIVE_MS : IDLE_MS, bytes / SLICE_BYTES_PER_MS);
  return restraint * period - (performance.now() - began);
}

function present() {
  showVolume(volume, index, setup?.downloads ?? {});
  shelf.select(picked?.path ?? volume?.path);
  $("live").setAttribute("aria-pressed", !picked);
  if (maps.show(volume, index) && performance.now() >= rowsDue) mapping.wake();
}

async function fetchSlice(stamp) {
  const [of, at] = [volume, index];
  const key = [identity(of), of.state, at, of.states[at], stamp].join();
  if (key === shown) return 0;
  shown = key;
  try {
    const slice = await getArrays(`${volumeUrl(of.path)}/slices/${at}${stage.greys.wantsFit ? "?fit=1" : ""}`);
    if (stage.greys.consider(slice)) {
      shown = "";
      return fetchSlice(stamp);
    }
    if (slice.raw) stage.show(of, slice);
    else stage.explain(`Slice ${at} ${of.sealed ? "is missing" : "has not come"}`, "The daemon has no frame for it.");
    $("stage").dataset.showing = `${of.path} ${at}`;
    return slice.bytes;
  } catch (error) {
    if (!error.status || error.status === 401) throw error;
    stage.explain(`Slice ${at} cannot be read`, error.message);
    return 0;
  }
}

function explainAbsence(fault) {
  shown = "";
  if (fault) return stage.explain("This volume cannot be shown", fault);
  const hint = shelf.size ? "Or pick a past volume." : "No scanner at hand? “octstream demo” simulates one.";
  stage.explain("Waiting for a scan", `B-scans from ${setup.source} will appear here.\n${hint}`);
}

/** The slice nearest the middle that has something to show. */
function middle(states) {
  const half = states.length >> 1;
  const found = [ENHANCED, RAW].flatMap((digit) => [states.indexOf(digit, half), states.lastIndexOf(digit, half)]);
  return found.filter((at) => at >= 0).sort((one, other) => Math.abs(one - half) - Math.abs(other - half))[0] ?? half;
}

function pick(place) {
  picked = place;
  if (place && place.path === volume?.path && place.index !== null) index = place.index;
  present();
  viewing.wake();
  clearTimeout(addressTimer); // browsers limit how often the address may change
  addressTimer = setTimeout(() => {
    const fields = picked && new URLSearchParams({ volume: picked.path, slice: picked.index ?? "" });
    history.replaceState(null, "", fields ? `#${fields}` : location.pathname);
  }, 300);
}

function fromAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const slice = Number.parseInt(fields.get("slice"), 10);
  return fields.get("volume") ? { path: fields.get("volume"), index: slice >= 0 ? slice : null } : null;
}

function goTo(slice) {
  if (!volume || (picked && picked.path !== volume.path)) return;
  pick({ path: volume.path, index: clamp(slice, 0, volume.states.length - 1) });
}

function toggle(id) {
  $(id).setAttribute("aria-pressed", !isPressed(id));
  stage.redraw();
}

$("live").onclick = () => (picked ? pick(null) : goTo(index));
$("overlay").onclick = () => toggle("overlay");
$("proportion").onclick = () => toggle("proportion");
$("reset").onclick = () => {
  stage.reset();
  shown = "";
  viewing.wake();
};
$("slice").oninput = () => goTo($("slice").valueAsNumber);
$("slice").onpointerdown = () => goTo(index); // or the scanner would pull the handle away
addEventListener("hashchange", () => pick(fromAddress()));

let wheel = 0;
for (const id of ["scrubber", "enface", "thickness"]) {
  $(id).addEventListener("wheel", (event) => {
    event.preventDefault();
    wheel += clamp(turned(event) / 40, -1, 1);
    if (Math.abs(wheel) >= 1) goTo(index + Math.trunc(wheel));
    wheel %= 1;
  }, { passive: false });
}

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const MOVES = {
  ArrowLeft: () => goTo(index - 1),
  ArrowRight: () => goTo(index + 1),
  ArrowUp: () => shelf.step(-1),
  ArrowDown: () => shelf.step(1),
  PageUp: () => goTo(index - 10),
  PageDown: () => goTo(index + 10),
  Home: () => goTo(0),
  End: () => goTo(Infinity),
};
const COMMANDS = {
  l: () => $("live").click(),
  o: () => $("overlay").click(),
  t: () => $("proportion").click(),
  0: () => $("reset").click(),
  ",": () => stage.moveDivider(-0.05),
  ".": () => stage.moveDivider(0.05),
  "+": () => stage.zoom(0.5),
  "=": () => stage.zoom(0.5),
  "-": () => stage.zoom(-0.5),
  "/": () => $("filter").focus(),
  "?": () => $("keys").togglePopover(),
};

function actionFor({ key, target, shiftKey }) {
  if (target.matches("#filter, select")) return key === "Escape" ? () => target.blur() : null;
  if (shiftKey && key in ARROWS) return () => stage.pan(...ARROWS[key].map((way) => 60 * way));
  if (target.id === "divider") {
    const share = { ArrowLeft: -0.05, ArrowRight: 0.05, Home: -1, End: 1 }[key];
    if (share) return () => stage.moveDivider(share);
  }
  return COMMANDS[key.toLowerCase()] ?? (target.matches("label input") ? null : MOVES[key]);
}

addEventListener("keydown", (event) => {
  const action = !(event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) && actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
});

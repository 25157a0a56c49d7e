// What is being looked at, and the loops that keep it current. Each rests so that the scan keeps the cores.

import { fromAddress, toAddress } from "./address.js";
import { isStalled, showAiming, showBanner } from "./banner.js";
import { offerDownloads } from "./downloads.js";
import { bindKeys } from "./keys.js";
import { Maps, ascanStep } from "./maps.js";
import { Numbers } from "./numbers.js";
import { $, ENHANCED, RAW, clamp, isPressed, onToggle, setup } from "./page.js";
import { Loop, getArrays, getJson, volumeUrl } from "./requests.js";
import { DAMAGED_RETRY_MS } from "./rows.js";
import { Section } from "./section.js";
import { Shelf } from "./shelf.js";
import { Stage } from "./stage.js";
import { showHeading, showLost, showStatus } from "./status.js";
import { showTrack, spoiledRuns } from "./track.js";

const LIVE_MS = 66;
const IDLE_MS = 400;
const RETRY_MS = 1500;
const ROWS_MS = 200;
const BEHIND = 20; // slices of backlog, beyond which the page asks half as often
const SHELF_MS = 10000; // for stores that were copied in or deleted
const LIST_MS = 700;
const LIST_MS_PER_VOLUME = 1;
const SLICE_BYTES_PER_MS = 25e3; // so that large frames come less often
const ROW_BYTES_PER_MS = 45e3;

let isSetUp = false; // until the server has answered, and again once it is lost
let picked = fromAddress(); // {path, uid, index}, or null to follow the scanner
let volume = null;
let aim = null; // the stream that is not recorded, while it is what is shown
let index = null;
let ascan = null; // the cursor's, once it has been set
let shown = ""; // all that the slice on the stage depends on
let retryAt = Infinity;
let newest = "";
let activeAt = -Infinity;
let isBusy = false;
let patience = 1;
let census = "";
let mapped = "";
let rowsDue = 0;
let listDue = 0;

const stage = new Stage((column) => goTo({ ascan: column }));
const numbers = new Numbers(cursor, () => maps.redraw());
const maps = new Maps(numbers, goTo, present);
const section = new Section(stage, (slice) => goTo({ index: slice }));
const shelf = new Shelf(pickVolume);

const viewing = new Loop(look, (error) => {
  [isSetUp, shown, census] = [false, "", ""];
  showLost(error);
  return RETRY_MS;
});

const mapping = new Loop(async () => {
  const reads = await Promise.all([maps.rows.thickness, maps.rows.enface, section.rows].map((rows) => rows.fill()));
  const read = reads.reduce((sum, each) => sum + each, 0);
  rowsDue = performance.now() + (read && isBusy ? patience * Math.max(ROWS_MS, read / ROW_BYTES_PER_MS) : 0);
  showTrack(volume, index, spoiled());
  return reads.every((each) => each === null) ? DAMAGED_RETRY_MS : rowsDue - performance.now();
}, () => RETRY_MS);

const listing = new Loop(async () => {
  const isFirst = !shelf.size;
  await shelf.load();
  if (isFirst) viewing.wake();
  listDue = performance.now() + LIST_MS + shelf.size * LIST_MS_PER_VOLUME;
  return Math.max(SHELF_MS, listDue - performance.now());
}, () => RETRY_MS);

async function look() {
  const began = performance.now();
  if (!isSetUp) {
    Object.assign(setup, await getJson("api/viewer"));
    maps.setUp();
    isSetUp = true;
  }
  if (!picked && !setup.source && shelf.size) pickVolume(shelf.volumes[0], false);
  const asked = picked && { ...picked };
  const fields = asked && { path: asked.path, uid: asked.uid ?? "" };
  const view = await getJson(`api/view?${new URLSearchParams(fields ?? {})}`);
  showStatus(view);
  pace(view, began);
  if (asked?.path !== picked?.path || asked?.uid !== picked?.uid) return 0; // another volume was picked meanwhile

  switchTo(view.volume, picked ? null : view.aim);
  if (volume) index = Math.min((picked ?? view.latest).index ?? middle(volume.states), Math.max(volume.states.length - 1, 0));
  if (picked && volume) {
    const place = { path: volume.path, uid: volume.uid, index }; // an address may lack the identity, and a store may move
    if (JSON.stringify(place) !== JSON.stringify(picked)) toAddress((picked = place), false);
  }
  present();
  let bytes = 0;
  if (volume || aim) bytes = await fetchSlice(picked ? view.masks : newest + view.masks);
  else explainAbsence(view.fault);
  const period = Math.max(isBusy && !picked ? LIVE_MS : IDLE_MS, bytes / SLICE_BYTES_PER_MS);
  return patience * period - (performance.now() - began);
}

/** Note how busy the daemon is, and have the volumes listed again if that may show something new. */
function pace({ status, latest, aim: aimed, volume: viewed }, now) {
  if (newest !== (newest = `${latest?.stamp} ${aimed?.stamp}`)) activeAt = now;
  isBusy = Boolean(status) && (now - activeAt < 1000 || status.enhanced_fps > 0);
  patience = status?.backlog > BEHIND ? 2 : 1;
  const isListed = !viewed || shelf.volumes?.some((each) => ["uid", "path", "state"].every((key) => each[key] === viewed[key]));
  const counts = [latest?.uid, status?.open, status?.complete, status?.incomplete, isListed, picked && !viewed].join();
  if (counts !== census && now >= listDue) {
    census = counts;
    listing.wake();
  }
}

/** Whatever was on the stage goes before another name comes. */
function switchTo(nextVolume, nextAim) {
  if ((nextAim ?? nextVolume)?.uid !== (aim ?? volume)?.uid) {
    [shown, index, ascan] = ["", null, null];
    stage.greys.forget();
    stage.explain("", "Loading…");
  }
  [volume, aim] = [nextAim ? null : nextVolume, nextAim];
}

function cursor() {
  return { index, ascan: ascan ?? (volume?.width ?? 0) >> 1, isSet: ascan !== null };
}

function spoiled() {
  return spoiledRuns(volume, maps.rows.enface);
}

function present() {
  const listed = picked && shelf.volumes?.find((each) => (each.uid ?? "") === (picked.uid ?? "") && each.path === picked.path);
  document.body.classList.toggle("aiming", Boolean(aim));
  $("live").setAttribute("aria-pressed", !picked);
  $("stage").classList.toggle("behind", aim ? isStalled(aim) : Boolean(picked) && $("stage").dataset.showing !== `${volume?.path} ${index}`);
  shelf.select(volume ?? picked);
  showHeading(aim ?? volume ?? listed);
  if (!isSetUp) return;
  if (aim) showAiming(aim, shelf.volumes?.find((each) => each.state), pickVolume);
  else showBanner(volume, (slice) => goTo({ index: slice }));
  offerDownloads(volume);
  numbers.show(volume);
  maps.show(volume, cursor());
  section.show(volume, cursor());
  stage.mark(volume && (ascan !== null || isPressed("sectioned")) ? cursor().ascan : null);
  showTrack(volume, index, spoiled());
  const choices = [...document.querySelectorAll("aside select, aside input")].map((input) => input.value);
  const wanted = JSON.stringify([volume?.uid, volume?.state, volume?.states, volume?.silent, cursor(), choices, isPressed("sectioned")]);
  if (performance.now() >= rowsDue && mapped !== (mapped = wanted)) mapping.wake();
}

async function fetchSlice(stamp) {
  const [of, at] = [aim ?? volume, index];
  const key = [of.uid, of.state, at, of.states?.[at], stamp].join();
  if (key === shown && performance.now() < retryAt) return 0;
  [shown, retryAt] = [key, Infinity];
  const isWanted = () => of.uid === (aim ?? volume)?.uid;
  const fetched = (fit) => getArrays(of.states ? volumeUrl(of, `slices/${at}`, fit) : `api/aim?${new URLSearchParams(fit)}`);
  try {
    let slice = await fetched(stage.greys.wantsFit ? { fit: 1 } : {});
    if (isWanted() && !stage.greys.consider(slice)) stage.greys.consider((slice = await fetched({ fit: 1 })));
    if (!isWanted() || (slice.aim && slice.aim.uid !== of.uid)) return 0;
    if (slice.damaged.length || slice.window?.settled === false) retryAt = performance.now() + RETRY_MS;
    const judged = spoiled().filter(([reason, first, last]) => first <= at && at <= last && reason in setup.reasons);
    if (slice.raw || slice.enhanced) stage.show(slice.aim ?? of, slice, of.verdict ? judged.map(([reason]) => reason) : slice.flags);
    else if (slice.damaged.length) stage.explain(`Slice ${at} is damaged`, "The disk does not hold what was written. Restore the store from a copy.");
    else stage.explain(`Slice ${at} ${of.sealed ? "is missing" : "has not come"}`, "No frame was received for it.");
    $("stage").dataset.showing = aim ? "aim" : `${of.path} ${at}`;
    $("stage").classList.toggle("behind", aim ? isStalled(aim) : Boolean(picked) && at !== index);
    return slice.bytes;
  } catch (error) {
    if (!error.status || error.status === 401) throw error;
    if (isWanted()) stage.explain(`${aim ? "The frame" : `Slice ${at}`} cannot be read`, `${error.message}\nTrying again…`);
    retryAt = performance.now() + RETRY_MS;
    return 0;
  }
}

function explainAbsence(fault) {
  if (fault) return stage.explain("This volume cannot be shown", fault);
  if (!setup.source) return shelf.volumes && stage.explain("No scans here", `${setup.folder} and its folders hold no octstream store.`);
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
  if (place && (place.path !== volume?.path || (place.uid && place.uid !== volume.uid))) switchTo(null, null);
  picked = place;
  if (volume && place && place.index !== null) index = Math.min(place.index, volume.states.length - 1);
  present();
  viewing.wake();
}

function pickVolume({ path, uid }, isStep = true) {
  const place = { path, uid, index: uid && uid === volume?.uid ? index : null };
  toAddress(place, isStep && (uid !== picked?.uid || path !== picked.path));
  pick(place);
}

/** Hold the volume, and move the cursor to this slice, this A-scan, or both. */
function goTo(to) {
  if (!volume) return;
  if ("ascan" in to) ascan = clamp(to.ascan, 0, volume.width - 1);
  const place = { path: volume.path, uid: volume.uid, index: clamp(to.index ?? index, 0, volume.states.length - 1) };
  toAddress(place, !picked);
  pick(place);
}

$("live").onclick = () => {
  if (!picked || !setup.source) return goTo({});
  toAddress(null, true);
  pick(null);
};
$("reset").onclick = () => {
  stage.reset();
  shown = "";
  viewing.wake();
};
onToggle($("sectioned"), present);
$("slice").oninput = () => goTo({ index: $("slice").valueAsNumber });
$("slice").onpointerdown = () => goTo({}); // or the scanner would pull the handle away
addEventListener("popstate", () => pick(fromAddress()));

bindKeys({
  stage,
  shelf,
  moveBy: (slices) => goTo({ index: index + slices }),
  moveAlong: (way) => volume && goTo({ ascan: cursor().ascan + way * Math.max(ascanStep(volume), Math.round(volume.width / 100)) }),
  nextSpoiled: () => {
    const firsts = spoiled().map(([, first]) => first).sort((one, other) => one - other);
    if (firsts.length) goTo({ index: firsts.find((first) => first > index) ?? firsts[0] });
  },
});

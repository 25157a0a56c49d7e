// The keyboard's shortcuts, and the wheel over the slider and the maps.

import { ARROWS, turned } from "./gestures.js";
import { $, clamp } from "./page.js";

const press = (id) => () => $(id)?.click();

export function bindKeys({ stage, shelf, moveBy, moveAlong, nextSpoiled }) {
  const moves = {
    ArrowLeft: () => moveBy(-1),
    ArrowRight: () => moveBy(1),
    ArrowUp: () => shelf.step(-1),
    ArrowDown: () => shelf.step(1),
    PageUp: () => moveBy(-10),
    PageDown: () => moveBy(10),
    Home: () => moveBy(-Infinity),
    End: () => moveBy(Infinity),
  };
  const commands = {
    l: press("live"), o: press("overlay"), f: press("fluid"), t: press("proportion"), s: press("sectioned"),
    c: press("caliper"), g: press("gridded"), m: press("tabulate"), 0: press("reset"),
    n: nextSpoiled,
    "[": () => moveAlong(-1),
    "]": () => moveAlong(1),
    ",": () => stage.moveDivider(-0.05),
    ".": () => stage.moveDivider(0.05),
    "+": () => stage.zoom(0.5),
    "=": () => stage.zoom(0.5),
    "-": () => stage.zoom(-0.5),
    "/": () => $("filter").focus(),
    "?": () => $("keys").togglePopover(),
  };

  function actionFor({ key, target, shiftKey }) {
    if (target.matches("input:not([type=range])")) return key === "Escape" ? () => target.blur() : null;
    if (target.matches("select") && isStepping) return null;
    if (shiftKey && key in ARROWS) return () => stage.pan(...ARROWS[key].map((way) => 60 * way));
    if (target.id === "divider") {
      const share = { ArrowLeft: -0.05, ArrowRight: 0.05, Home: -1, End: 1 }[key];
      if (share) return () => stage.moveDivider(share);
    }
    return commands[key.toLowerCase()] ?? (target.matches("label input") ? null : moves[key]);
  }

  // A menu keeps only ↑ and ↓, and those only while they are how it is being used.
  let isStepping = false;
  addEventListener("pointerdown", () => (isStepping = false));
  addEventListener("change", ({ target }) => target.matches("select") && !isStepping && target.blur());
  addEventListener("keydown", (event) => {
    isStepping = ["ArrowUp", "ArrowDown"].includes(event.key);
    const isTaken = event.defaultPrevented || event.metaKey || ((event.ctrlKey || event.altKey) && !"[]".includes(event.key));
    const action = !isTaken && actionFor(event); // many keyboards need Alt or AltGr for a bracket
    if (!action) return;
    event.preventDefault();
    action();
  });

  let wheel = 0;
  for (const id of ["scrubber", "enface", "thickness", "section"]) {
    $(id).addEventListener("wheel", (event) => {
      event.preventDefault();
      wheel += clamp(turned(event) / 40, -1, 1);
      if (Math.abs(wheel) >= 1) moveBy(Math.trunc(wheel));
      wheel %= 1;
    }, { passive: false });
  }
}

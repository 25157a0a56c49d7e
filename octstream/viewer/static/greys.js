// From pixels of any type to grey, through a display window that stays put while slices go by.

import { clamp, opaque, paint } from "./page.js";

const TOLERANCE = 0.15; // of the window's width: a new volume that fits this well keeps the old window
const BURNT = 0.03; // share of pixels above white that asks for a new window
const REFIT_MS = 1000;

export class Greys {
  brightness = 0; // −0.5 to 0.5 of the window
  contrast = 0; // −1 to 1
  #window = null;
  #wanted = "near"; // "near" keeps a window that is close to the new one, and "exact" does not
  #fitted = -Infinity;

  get wantsFit() {
    return Boolean(this.#wanted);
  }

  refit(how = "near") {
    this.#wanted = how;
  }

  /** Take the window that came with a slice, or see whether the slice needs one. Returns true if it does. */
  consider({ window: fresh, raw }) {
    const old = this.#window;
    if (fresh) {
      const scale = fresh.log ? Math.log : Number;
      const slack = TOLERANCE * (scale(fresh.high) - scale(fresh.low));
      const isNear = (end) => Math.abs(scale(old[end]) - scale(fresh[end])) < slack;
      const keep = this.#wanted === "near" && old?.log === fresh.log && isNear("low") && isNear("high");
      if (!keep) this.#window = fresh;
      this.#wanted = fresh.settled ? null : "near";
      this.#fitted = performance.now();
    } else if (raw && old && !this.#wanted && performance.now() - this.#fitted > REFIT_MS) {
      // The window may have come from a blink. It is only ever found too dark, so it cannot swing to and fro.
      let [burnt, seen] = [0, 0];
      for (let n = 0; n < raw.values.length; n += 97, seen++) burnt += raw.values[n] > old.high;
      if (burnt > BURNT * seen) return Boolean((this.#wanted = "near"));
    }
    return false;
  }

  draw(canvas, { values, rows, columns }) {
    const { low, high, log } = this.#window ?? { low: 0, high: 255, log: false };
    const [black, white] = log ? [Math.log(low), Math.log(high)] : [low, high];
    const gain = (255 * 4 ** this.contrast) / (white - black);
    const middle = (black + white) / 2 - this.brightness * (white - black);
    const grey = (value) => {
      const level = clamp(((log ? Math.log(value) : value) - middle) * gain + 128, 0, 255) | 0; // NaN is black
      return opaque(level, level, level);
    };
    paint(canvas, columns, rows, (pixels) => {
      if (values.BYTES_PER_ELEMENT > 2) {
        for (let n = 0; n < pixels.length; n++) pixels[n] = grey(values[n]);
        return;
      }
      const codes = new values.constructor(256 ** values.BYTES_PER_ELEMENT).map((_, code) => code);
      const table = new Uint32Array(codes.length).map((_, code) => grey(codes[code]));
      for (let n = 0; n < pixels.length; n++) pixels[n] = table[values[n] & (table.length - 1)];
    });
  }
}

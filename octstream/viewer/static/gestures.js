// Mouse, pen and fingers. A finger that goes up or down scrolls the page, and so must change nothing.

const SLOP = 10; // pixels that a pointer may stray in a tap

export const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** A wheel's turn in pixels. Some browsers count lines. */
export const turned = (event) => (event.deltaY || event.deltaX) * (event.deltaMode ? 33 : 1);

export function within(node, { clientX, clientY }) {
  const { left, top } = node.getBoundingClientRect();
  return [clientX - left, clientY - top];
}

const apart = ([x, y], [otherX, otherY]) => Math.hypot(x - otherX, y - otherY);
const midway = (one, other) => one.map((value, axis) => (value + other[axis]) / 2);

/**
 * Calls tap(point), drag(point, previous, start) and pinch(factor, middle, previous middle),
 * with points in the pixels of `frame`.
 */
export function onGestures(node, { tap, drag, pinch }, frame = node) {
  const points = new Map();
  let start, gesture;
  node.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    node.setPointerCapture(event.pointerId);
    points.set(event.pointerId, within(frame, event));
    [start, gesture] = [within(frame, event), points.size > 1 ? "pinch" : "tap"];
  });
  node.addEventListener("pointermove", (event) => {
    if (!points.has(event.pointerId)) return;
    const [previous, point] = [points.get(event.pointerId), within(frame, event)];
    if (gesture === "tap") {
      const isFinger = event.pointerType === "touch";
      const mayScroll = isFinger && getComputedStyle(node).touchAction !== "none";
      const isSideways = Math.abs(point[0] - start[0]) > Math.abs(point[1] - start[1]);
      if (apart(start, point) < (isFinger ? SLOP : 3) || (mayScroll && !isSideways)) return;
      gesture = "drag";
    }
    points.set(event.pointerId, point);
    const other = [...points.values()].find((each) => each !== point);
    if (gesture === "drag") drag?.(point, previous, start);
    else if (other) pinch?.(apart(point, other) / apart(previous, other) || 1, midway(point, other), midway(previous, other));
  });
  for (const type of ["pointerup", "pointercancel"]) {
    node.addEventListener(type, (event) => {
      if (points.delete(event.pointerId) && gesture === "tap" && type === "pointerup") tap?.(start);
    });
  }
  // Or the browser would take two fingers for a scroll of its own.
  if (pinch) node.addEventListener("touchmove", (event) => points.size > 1 && event.preventDefault(), { passive: false });
}

/** Calls `move` with the direction of an arrow key that is pressed on `node`, ten times as long with Shift. */
export function onArrows(node, move) {
  node.addEventListener("keydown", (event) => {
    if (!(event.key in ARROWS) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    move(ARROWS[event.key].map((way) => way * (event.shiftKey ? 10 : 1)));
  });
}

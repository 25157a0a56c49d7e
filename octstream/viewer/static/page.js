// What the parts of the page share. Text only ever goes in as text, never as markup.

export const [ABSENT, RAW, ENHANCED] = "012"; // a slice's digit in a volume's `states`

export const $ = (id) => document.getElementById(id);
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const grouped = (number) => Math.round(number).toLocaleString("en");
export const counted = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
export const isPressed = (id) => $(id).getAttribute("aria-pressed") === "true";
export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** The same for as long as a store lasts: a deleted one's path can be given again. */
export const identity = (volume) => volume && `${volume.path} ${volume.created}`;

/** Control characters, and those that turn the text after them around, are shown as marks. */
export function title(volume) {
  return volume.volume.trim().slice(0, 300).replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, "\ufffd") || "(no name)";
}

export function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

/** An unchanged text is left alone, so that it can be selected and is not read aloud again. */
export function say(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Local time, as 2031-04-09 14:05. */
export function dated(created) {
  const time = new Date(created);
  return new Date(time - time.getTimezoneOffset() * 60000).toISOString().slice(0, 16).replace("T", " ");
}

/** A canvas's context, cleared, at the screen's resolution and drawing in CSS pixels. */
export function surface(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const [across, down] = [width, height].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
  const context = canvas.getContext("2d");
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  return { context, width, height };
}

/** Size an off-screen canvas, and let `fill` write its pixels as 0xAABBGGRR. */
export function paint(canvas, columns, rows, fill) {
  const image = new ImageData(columns, rows);
  fill(new Uint32Array(image.data.buffer));
  Object.assign(canvas, { width: columns, height: rows }).getContext("2d").putImageData(image, 0, 0);
}

export const opaque = (red, green, blue) => 0xff000000 | (blue << 16) | (green << 8) | red;

/** `draw`, put off to the next frame of the screen however often it is asked for. */
export function onNextFrame(draw) {
  let asked = false;
  return () => {
    if (asked) return;
    asked = true;
    requestAnimationFrame(() => {
      asked = false;
      draw();
    });
  };
}

/** Call `move` with the event that presses on `node`, and with each that follows until the release. */
export function onDrag(node, move) {
  node.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    node.setPointerCapture(event.pointerId);
    move(event);
  });
  node.addEventListener("pointermove", (event) => node.hasPointerCapture(event.pointerId) && move(event));
}

/** A wheel's turn in pixels. Some browsers count lines. */
export const turned = (event) => (event.deltaY || event.deltaX) * (event.deltaMode ? 33 : 1);

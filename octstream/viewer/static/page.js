// What the parts of the page share. Text only ever goes in as text, never as markup.

export const [ABSENT, RAW, ENHANCED] = "012"; // a slice's digit in a volume's `states`

/** What the server says once: the names of boundaries, layers and reasons, and so on. */
export const setup = {};

export const $ = (id) => document.getElementById(id);
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const grouped = (number) => Math.round(number).toLocaleString("en");
export const counted = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
export const figure = (value) => value.toFixed(Math.abs(value) < 100 ? 1 : 0);
export const tally = (states, digit) => states.length - states.replaceAll(digit, "").length;
export const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (/[.…]$/.test(text) ? "" : ".");
export const isPressed = (id) => $(id).getAttribute("aria-pressed") === "true";
export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** A volume's name, after the folders that it lies in. */
export function fullName({ path, volume }) {
  return [...(path?.split("/").slice(0, -1) ?? []), volume.trim() || "(no name)"].join(" / ");
}

/** A long name loses its middle. Control characters, and those that turn text around, are shown as marks. */
export function title(volume, most = 120) {
  const letters = [...fullName(volume).replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, "\ufffd")];
  return (letters.length > most ? [...letters.slice(0, most / 2), "…", ...letters.slice(-most / 2)] : letters).join("");
}

/** Local time, as 2031-04-09 14:05:33. */
export function dated(created) {
  const time = new Date(created);
  return new Date(time - time.getTimezoneOffset() * 60000).toJSON()?.slice(0, 19).replace("T", " ") ?? "";
}

export function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

export function holding(tag, ...children) {
  const node = element(tag);
  node.append(...children);
  return node;
}

/** An unchanged text is left alone, so that it can be selected and is not read aloud again. */
export function say(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

const contents = new WeakMap();

/** Give `node` the children that `make` returns, unless it has those for the same `facts`: they may be in use. */
export function refill(node, facts, make) {
  const key = JSON.stringify(facts);
  if (contents.get(node) === key) return;
  contents.set(node, key);
  node.replaceChildren(...make());
}

/** Make a button a switch. */
export function onToggle(button, changed) {
  button.onclick = () => {
    const isOn = button.getAttribute("aria-pressed") !== "true";
    button.setAttribute("aria-pressed", isOn);
    changed(isOn);
  };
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

export const rgba = (red, green, blue, alpha = 255) => (alpha << 24) | (blue << 16) | (green << 8) | red;

/** Words with a dark rim, so that they can be read on any picture. */
export function write(context, text, x, y, align = "center", size = 0.92) {
  const { fontSize, fontFamily } = getComputedStyle(document.documentElement);
  context.font = `600 ${size * Number.parseFloat(fontSize)}px ${fontFamily}`;
  Object.assign(context, { textAlign: align, textBaseline: "middle", lineJoin: "round", lineWidth: 3 });
  Object.assign(context, { strokeStyle: "#000c", fillStyle: "#fff" });
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
}

/** A thin line with a dark rim. */
export function trace(context, path, style) {
  for (const [strokeStyle, lineWidth] of [["#0007", 3], [style, 1]]) {
    Object.assign(context, { strokeStyle, lineWidth }).stroke(path);
  }
}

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

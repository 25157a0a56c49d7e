// Requests to the server. The routes are in routes.py, and the binary answers in views.py.

const TIMEOUT_MS = 8000; // for an answer to begin
const BODY_TIMEOUT_MS = 60000;
const TYPES = {
  uint8: Uint8Array, int8: Int8Array, uint16: Uint16Array, int16: Int16Array,
  uint32: Uint32Array, int32: Int32Array, float32: Float32Array, float64: Float64Array,
};

/** A request that failed, with the server's status and words. The status is 0 if it did not answer. */
export class Failure extends Error {
  constructor(status, text) {
    super(text);
    this.status = status;
  }
}

async function get(url, read) {
  const patience = new AbortController();
  let timer = setTimeout(() => patience.abort(), TIMEOUT_MS);
  try {
    const response = await fetch(url, { signal: patience.signal });
    clearTimeout(timer);
    timer = setTimeout(() => patience.abort(), BODY_TIMEOUT_MS);
    if (!response.ok) throw new Failure(response.status, (await response.text()).trim());
    return await read(response);
  } catch (error) {
    throw error instanceof Failure ? error : new Failure(0, error.message);
  } finally {
    clearTimeout(timer);
  }
}

export const getJson = (url) => get(url, (response) => response.json());

/** The header's fields, with each array under its name as {values, rows, columns}. */
export async function getArrays(url) {
  const buffer = await get(url, (response) => response.arrayBuffer());
  const length = new DataView(buffer).getUint32(0, true);
  const answer = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, length)));
  let offset = 4 + length;
  for (const { name, dtype, shape: [rows, columns] } of answer.arrays) {
    offset = Math.ceil(offset / 8) * 8;
    const values = new TYPES[dtype](buffer, offset, rows * columns);
    answer[name] = { values, rows, columns };
    offset += values.byteLength;
  }
  return { ...answer, bytes: buffer.byteLength };
}

/** With the store's identity, so that another store at its path is never taken for it. */
export function volumeUrl({ path, uid }, what, fields = {}) {
  const place = encodeURIComponent(path.replace(/\p{Surrogate}/gu, "?"));
  return `api/volumes/${place}/${what}?${new URLSearchParams({ uid, ...fields })}`;
}

/** Runs `step` again and again while the page can be seen. It returns the milliseconds to rest. */
export class Loop {
  #wake = null;
  #woken = false;

  constructor(step, onError) {
    document.addEventListener("visibilitychange", () => this.wake());
    queueMicrotask(() => this.#run(step, onError));
  }

  wake() {
    this.#woken = true;
    this.#wake?.();
  }

  async #run(step, onError) {
    for (;;) {
      this.#woken = false;
      const rest = document.hidden ? Infinity : await step().catch((error) => {
        if (!(error instanceof Failure)) reportError(error);
        return onError(error);
      });
      if (this.#woken) continue;
      let timer;
      await new Promise((resolve) => {
        this.#wake = resolve;
        if (rest < Infinity) timer = setTimeout(resolve, rest);
      });
      clearTimeout(timer);
    }
  }
}

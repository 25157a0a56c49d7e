// What is held, as the part of the address after "#". Each volume is a step in the browser's history.

let timer;

/** {path, uid, index}, with a null index for the middle; or null to follow the scanner. */
export function fromAddress() {
  clearTimeout(timer);
  const fields = new URLSearchParams(location.hash.slice(1));
  const slice = Number.parseInt(fields.get("slice"), 10);
  return fields.get("volume") ? { path: fields.get("volume"), uid: fields.get("uid"), index: slice >= 0 ? slice : null } : null;
}

export function toAddress(place, isStep) {
  const fields = place && new URLSearchParams({ volume: place.path, uid: place.uid ?? "", slice: place.index ?? "" });
  const address = fields ? `#${fields}` : location.pathname;
  clearTimeout(timer);
  if (isStep) history.pushState(null, "", address);
  else timer = setTimeout(() => history.replaceState(null, "", address), 250); // browsers limit how often it may change
}

// Building elements, and writing numbers.
export const byId = (id) => document.getElementById(id);

// Strings become text nodes, so titles and ids can never be markup.
export function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), typeof properties === "string" ? { className: properties } : properties);
  node.append(...children.filter((child) => child != null));
  return node;
}

// It lies over the page, so that nothing moves under a finger.
export function complain(error, retry) {
  byId("problem").hidden = !error;
  byId("problem-text").textContent = error?.message ?? "";
  Object.assign(byId("retry"), { hidden: !retry, onclick: retry });
}

export const nameOf = (entry) => entry.title ?? String(entry.item ?? entry.arm);
export const count = (value) => value.toLocaleString("en");
export const figure = (value) => (value == null ? "–" : value.toLocaleString("en", { maximumSignificantDigits: 3 }).replace("-", "−"));
export const percent = (share) => (share == null ? "–" : `${share.toLocaleString("en", { style: "percent", maximumSignificantDigits: share > 0.995 ? 3 : 2 })}`);
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function belief(objective, { mean, std }) {
  const worded = objective === "like" ? percent : (value) => value.toFixed(1);
  return `${worded(mean)} ± ${worded(std)}`;
}

// A mark within its interval, on a track from `least` to `most`.
export function track(mean, low, high, least, most) {
  const across = (value) => 100 * Math.min(1, Math.max(0, (value - least) / (most - least || 1)));
  const [band, mark] = [make("i", "band"), make("i", "mark")];
  Object.assign(band.style, { left: `${across(low)}%`, right: `${100 - across(high)}%` });
  mark.style.left = `${across(mean)}%`;
  return make("div", "track", band, mark);
}

export const byId = (id) => document.getElementById(id);

// Strings become text nodes, so titles and ids can never be markup.
export function make(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

export function complain(error) {
  byId("problem").hidden = !error;
  byId("problem").textContent = error?.message ?? "";
}

export async function call(path, body) {
  const headers = { "content-type": "application/json", "x-api-key": sessionStorage.key ?? "" };
  const reply = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
  const key = reply.status === 401 && prompt("This service's API key");
  if (key) {
    sessionStorage.key = key;
    return call(path, body);
  }
  // An id too large for a JavaScript number keeps its digits.
  const exact = (name, value, { source } = {}) => (name === "item" && typeof value === "number" ? source ?? value : value);
  const content = JSON.parse(await reply.text(), exact);
  if (!reply.ok) throw new Error(content.error);
  return content;
}

export const nameOf = (entry) => entry.title ?? String(entry.item);

export const worded = (objective, value) => (objective === "like" ? `${Math.round(100 * value)}%` : value.toFixed(1));

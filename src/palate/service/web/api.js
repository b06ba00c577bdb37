// Calls to the service: its key, its outages and its errors, in words.
import { byId } from "./dom.js";

const KEY = "palate-api-key";
const PATIENCE = 8000; // ms. The service itself gives up on its store after 5 s.
let asking;

export const storedKey = () => sessionStorage.getItem(KEY);

// Requests that are refused together share one question.
function askForKey(wasWrong) {
  asking ??= new Promise((resolve) => {
    byId("key-label").textContent = wasWrong ? "That key is wrong. Give this service's API key." : "This service needs its API key.";
    byId("key-form").hidden = false;
    byId("key").select();
    byId("key-form").onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(KEY, byId("key").value.trim());
      byId("key-form").hidden = true;
      resolve((asking = undefined));
    };
  });
  return asking;
}

// An id too large for a JavaScript number keeps its digits.
const exactIds = (name, value, { source }) => (["item", "arm"].includes(name) && typeof value === "number" ? source : value);

export async function call(path, body) {
  const key = storedKey();
  // A header holds bytes, and the service compares them with the key's UTF-8.
  const bytes = key && String.fromCharCode(...new TextEncoder().encode(key));
  const headers = { "content-type": "application/json", ...(key && { "x-api-key": bytes }) };
  let reply, text;
  try {
    reply = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal: AbortSignal.timeout(PATIENCE) });
    text = await reply.text();
  } catch (error) {
    throw new Error(error.name === "TimeoutError" ? "The service is not answering." : "The service cannot be reached. Is it running?");
  }
  if (reply.status === 401) {
    if (key === storedKey()) await askForKey(Boolean(key));
    return call(path, body);
  }
  const content = reply.headers.get("content-type")?.includes("json") ? JSON.parse(text, exactIds) : undefined;
  if (reply.ok && content) return content;
  const cause = reply.status === 503 && content ? "The service cannot use its store just now."
    : content?.error ? `The service refused that: ${content.error}.` : `The service answered with status ${reply.status}.`;
  throw Object.assign(new Error(cause), { status: reply.status });
}

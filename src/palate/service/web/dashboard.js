import { call } from "./api.js";
import { drawCharts } from "./charts.js";
import { belief, byId, count, counted, figure, make, nameOf, percent, track } from "./dom.js";

const EVERY = 5000; // ms
const FINDINGS_EVERY = 60_000; // since they cost the service far more
const QUIET = 900; // seconds with no decision, after which that is worth saying
const LISTED = 15;
let timer, updatedAt, findingsAt = 0, turns = 0;

const chosenWindow = () => (["#day", "#month"].includes(location.hash) ? location.hash.slice(1) : "hour");
const when = (seconds) => new Date(1000 * seconds).toLocaleString("en-GB", { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });
const interval = ({ low, high }) => (high == null ? "" : `${figure(low)} to ${figure(high)}`);
const note = (text) => make("p", "quiet", text);

function table(headings, rows) {
  const line = (tag, cells) => make("tr", "", ...cells.map((cell) => make(tag, "", cell)));
  return make("table", "", make("thead", "", line("th", headings)), make("tbody", "", ...rows.map((cells) => line("td", cells))));
}

function fill(id, ...children) {
  byId(id).replaceChildren(...children);
  byId(id).parentNode.hidden = false;
}

function warnings(report) {
  const now = Date.now() / 1000;
  const lately = report.periods.slice(report.window === "hour" ? -5 : -2).some(({ failed }) => failed);
  const refit = report.refits[0];
  return [
    report.problem && ["bad", "The store takes no writes, so requests are failing."],
    report.failed && [lately ? "bad" : "warn", `${counted(report.failed, "request")} failed in the last ${report.window}.`],
    report.stale_since && ["warn", `These figures are behind: the store is counted up to ${when(report.stale_since)}.`],
    report.refused > report.decisions / 100 && ["warn", `${counted(report.refused, "request")} had bad input, a wrong key or a late reward.`],
    report.gain?.high < 0 && ["bad", "The policy earns clearly less than the random share."],
    refit?.outcome.startsWith("failed") && ["bad", `The last refit ${refit.outcome}.`],
    report.latest_decision == null ? ["warn", "No decision has been made yet."]
      : now - report.latest_decision > QUIET && ["warn", `No decision has been made since ${when(report.latest_decision)}.`],
    report.decisions >= 1000 && !report.rewarded && ["warn", "No decision has had a reward. Is feedback being sent?"],
  ].filter(Boolean);
}

function drawHealth(found) {
  const lines = found.length ? found : [["good", "Requests are succeeding, and these figures are current."]];
  // A screen reader would read it out again at each poll.
  if (byId("health").textContent === lines.map(([, text]) => text).join("")) return;
  byId("health").replaceChildren(...lines.map(([level, text]) => make("li", level, text)));
}

function learning({ decisions, policy, random, gain }) {
  if (!decisions) return "There were no decisions in this window.";
  if (!policy.decisions) return "Every decision was random, so there is no policy to compare.";
  if (!random.decisions) return "No decision was drawn at random, so there is no control to compare with.";
  if (!gain) return "Too few outcomes are known to compare the policy with the random share.";
  const gap = `${figure(policy.reward)} against ${figure(random.reward)}. The difference is ${figure(gain.mean)} (${interval(gain)}).`;
  const verdict = gain.low > 0 ? "The policy earns clearly more than" : gain.high < 0 ? "The policy earns clearly less than" : "The policy cannot yet be told from";
  return `${verdict} the random share: ${gap}`;
}

function drawTiles(report, status, unit) {
  const { latency_ms: latency } = status;
  const tiles = [
    [unit, figure(report.reward), report.high == null ? "no interval yet" : `95%: ${interval(report)}`],
    ["Decisions", count(report.decisions), `${count(report.random.decisions)} at random`],
    report.arms ? ["Waiting", count(report.waiting), "for a reward"]
      : ["Coverage", percent(Math.min(1, report.shown / report.offered) || 0), `${count(report.shown)} of ${counted(report.offered, "item")}`],
    ["Exploring", percent(report.exploring), "of slots"],
    ["Failed requests", count(report.failed), `and ${count(report.refused)} refused`],
    ["Latency here", latency.p50 == null ? "–" : `${figure(latency.p50)} ms`, latency.p99 == null ? "no requests yet" : `p99 ${figure(latency.p99)} ms`],
  ];
  byId("tiles").replaceChildren(...tiles.map(([name, value, more]) => make("div", "panel", make("span", "quiet", name), make("b", "", value), make("span", "quiet", more))));
}

function drawLeaders({ arms, items, decisions }) {
  const leaders = arms ?? items;
  const values = [0, ...leaders.flatMap(({ reward, low, high }) => [reward, low, high]).filter((value) => value != null)];
  const earned = (one) => make("div", "meter", one.reward == null ? null : track(one.reward, one.low ?? -Infinity, one.high ?? Infinity, Math.min(...values), Math.max(...values)),
    make("span", { className: "score", title: interval(one) }, figure(one.reward)));
  const traffic = (one) => count(one.decisions) + (arms && decisions ? ` (${percent(one.decisions / decisions)})` : "");
  byId("leaders-title").textContent = arms ? "Busiest arms" : "Most liked items";
  fill("leaders", leaders.length
    ? table(arms ? ["Arm", "Decisions", "Reward"] : ["Item", "Shown", "Likes a showing"], leaders.map((one) => [nameOf(one), traffic(one), earned(one)]))
    : note("Nothing was shown in this window."));
}

function drawCold({ new_count: size, new_items: items, objective }) {
  const rows = items.map((entry) => [nameOf(entry), count(entry.answers), belief(objective, entry)]);
  fill("cold", ...(size
    ? [note(`${counted(size, "item")} came after the last fit, or had too little feedback for it.`), table(["Item", "Answers", "For a new user"], rows)]
    : [note("None: the model knows every item on offer.")]));
}

async function drawFindings() {
  if (Date.now() - findingsAt < FINDINGS_EVERY) return;
  findingsAt = Date.now();
  const { arms, winner, segments } = await call("/v1/report/findings");
  const rivals = arms.filter((arm) => arm.chance_best != null).toSorted((a, b) => b.chance_best - a.chance_best).slice(0, 5);
  if (!rivals.length) return fill("findings", note("No outcome is known yet."));
  const chance = (value) => (value > 0.995 ? "over 99%" : value < 0.005 ? "under 1%" : `${Math.round(100 * value)}%`);
  fill("findings", make("p", "", winner == null ? "There is no winner yet." : `${nameOf(rivals[0])} is the winner.`),
    table(["Arm", "If shown to all", "Chance of being best"], rivals.map((arm) => [nameOf(arm), figure(arm.rate), chance(arm.chance_best)])),
    ...segments.slice(0, 5).map((one) => make("p", "", `Where ${one.segment}, ${one.winner} wins.`)),
    note("From all that it has learned, whatever the window."));
}

function draw(report, status) {
  const unit = report.arms ? "Reward a decision" : "Likes a slate";
  byId("figures").hidden = false;
  byId("about").textContent = `Model version ${status.version} · policy ${status.policy.split("(")[0]}`;
  byId("reward-title").textContent = unit;
  byId("learning").textContent = learning(report);
  drawHealth(warnings(report));
  drawTiles(report, status, unit);
  drawCharts(report, unit.toLowerCase());
  drawLeaders(report);
  const refits = report.refits.slice(0, 8).map((one) => [`${when(one.time)}: ${one.outcome}`, String(one.version)]);
  fill("refits", refits.length ? table(["Outcome", "Version"], refits) : note(report.arms ? "None. A bandit learns as it goes." : "None in this window."));
  if (report.arms) drawFindings().catch(() => (findingsAt = 0));
  else drawCold(status);
}

// With the store down there is no report, but the process still knows of its own failures.
function drawOutage(error, status) {
  const failed = status?.buckets.slice(-30).reduce((sum, bucket) => sum + (bucket.failed ?? 0), 0);
  drawHealth([
    ["bad", error.message],
    failed && ["bad", `${counted(failed, "request")} failed on this process in the last five minutes.`],
    updatedAt && ["warn", `These figures are from ${updatedAt.toLocaleTimeString("en-GB")}.`],
  ].filter(Boolean));
}

async function poll() {
  clearTimeout(timer);
  const [turn, name] = [++turns, chosenWindow()];
  for (const link of byId("windows").children) link.ariaCurrent = link.hash === `#${name}`;
  const [report, status] = await Promise.allSettled([call(`/v1/report?window=${name}&k=${LISTED}`), call("/v1/status")]);
  if (turn !== turns) return;
  timer = setTimeout(() => document.hidden || poll(), EVERY);
  const error = report.reason ?? status.reason;
  byId("figures").classList.toggle("stale", Boolean(error));
  if (error) return drawOutage(error, status.value);
  updatedAt = new Date();
  draw(report.value, status.value);
}

onhashchange = poll;
document.onvisibilitychange = () => document.hidden || poll();
poll();
